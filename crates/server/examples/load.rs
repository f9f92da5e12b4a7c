//! Both ends of `bench/run serve`: an upstream that answers at once, and the clients that call it.
//!
//!     load upstream
//!     load send HOST:PORT BODY_FILE CONNECTIONS SECONDS
//!
//! They share the processor with the proxy between them, so each keeps to one thread and parses no JSON.

use std::cell::Cell;
use std::convert::Infallible;
use std::error::Error;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{future, stream};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// In a body, the place of the text that makes each request unlike every other.
const SERIAL: &str = "{serial}";
const REPLY: &str = "I looked at the files that you named and found nothing wrong with them, so we are";
/// A client that has not seen this did not get the whole reply.
const LAST_WORD: &str = "finished";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["upstream"] => upstream().await,
        ["send", address, file, connections, seconds] => {
            let time = Duration::try_from_secs_f64(seconds.parse()?)?;
            send(address, &std::fs::read_to_string(file)?, connections.parse()?, time).await
        }
        _ => Err("usage: load upstream | load send HOST:PORT BODY_FILE CONNECTIONS SECONDS".into()),
    }
}

async fn upstream() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    eprintln!("Listening on http://{}", listener.local_addr()?);
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let server = hyper::server::conn::http1::Builder::new();
        tokio::spawn(server.serve_connection(TokioIo::new(socket), service_fn(answer)));
    }
}

async fn answer(request: Request<Incoming>) -> Result<Response<Body>> {
    static ANSWERED: AtomicU64 = AtomicU64::new(0);
    let body = request.collect().await?.to_bytes();
    let body = std::str::from_utf8(&body)?;
    let serial = ANSWERED.fetch_add(1, Ordering::Relaxed);
    let head = format!(r#""id":"chatcmpl-{serial}","created":1,"model":"scripted""#);
    let text = format!("Reply {serial}. {REPLY} {LAST_WORD}");
    let usage = r#""usage":{"prompt_tokens":20,"completion_tokens":20,"total_tokens":40}"#;

    if !body.contains(r#""stream":true"#) && !body.contains(r#""stream": true"#) {
        let message = format!(r#""message":{{"role":"assistant","content":"{text}"}}"#);
        let choices = format!(r#""choices":[{{"index":0,{message},"finish_reason":"stop"}}]"#);
        let reply = format!(r#"{{{head},"object":"chat.completion",{choices},{usage}}}"#);
        return Ok(Response::builder().header(CONTENT_TYPE, "application/json").body(reply.into())?);
    }
    let event = |rest: &str| format!("data: {{{head},\"object\":\"chat.completion.chunk\",{rest}}}\n\n");
    let choice = |fields: &str| event(&format!(r#""choices":[{{"index":0,{fields}}}]"#));
    let mut events = vec![choice(r#""delta":{"role":"assistant"}"#)];
    events
        .extend(text.split_inclusive(' ').map(|word| choice(&format!(r#""delta":{{"content":"{word}"}}"#))));
    events.push(choice(r#""delta":{},"finish_reason":"stop""#));
    events.extend([event(&format!(r#""choices":[],{usage}"#)), "data: [DONE]\n\n".into()]);
    let body = Body::from_stream(stream::iter(events.into_iter().map(Ok::<_, Infallible>)));
    Ok(Response::builder().header(CONTENT_TYPE, "text/event-stream").body(body)?)
}

/// Each connection sends its next request when it has the last byte of a reply. Any failure ends the run.
async fn send(address: &str, template: &str, connections: usize, time: Duration) -> Result<()> {
    let (before, after) = template.split_once(SERIAL).ok_or(format!("the body has no {SERIAL}"))?;
    let serial = Cell::new(jiff::Timestamp::now().as_nanosecond());
    let start = Instant::now();

    let client = async || -> Result<Vec<u128>> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let mut latencies = Vec::new();
        while start.elapsed() < time {
            let body = format!("{before}{}{after}", serial.replace(serial.get() + 1));
            let request = Request::post("/v1/chat/completions")
                .header(HOST, address)
                .header(CONTENT_TYPE, "application/json")
                .header(AUTHORIZATION, "Bearer sk-bench-0123456789abcdefghij")
                .body(Full::new(Bytes::from(body)))?;
            sender.ready().await?;
            let sent = Instant::now();
            let response = sender.send_request(request).await?;
            let (status, reply) = (response.status(), response.collect().await?.to_bytes());
            latencies.push(sent.elapsed().as_micros());
            let reply = std::str::from_utf8(&reply)?;
            if !status.is_success() || !reply.contains(LAST_WORD) {
                return Err(format!("{address} answered {status}: {reply}").into());
            }
        }
        Ok(latencies)
    };
    let latencies = future::try_join_all((0..connections).map(|_| client())).await?.concat();
    println!("{}", json!({"seconds": start.elapsed().as_secs_f64(), "latencies_us": latencies}));
    Ok(())
}
