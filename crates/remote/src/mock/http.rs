//! Just enough HTTP/1.1 for a mock: one request to a connection, with a body of a stated length.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use clotho_core::Interrupt;

/// Listens on loopback until it is dropped.
pub struct Server {
    pub url: String,
    address: SocketAddr,
    stop: Interrupt,
    thread: Option<JoinHandle<()>>,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    /// With percent escapes decoded.
    pub path: String,
    pub token: Option<String>,
    pub range_start: Option<usize>,
    pub body: Vec<u8>,
}

#[derive(Default)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// Sends only so many bytes of the body.
    pub cut: Option<usize>,
    /// Keeps the connection open until the client gives up.
    pub linger: bool,
}

impl Server {
    pub fn start(answer: impl Fn(Request) -> Response + Send + Sync + 'static) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (address, stop, answer) = (listener.local_addr()?, Interrupt::default(), Arc::new(answer));
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !stopped.is_raised()) {
                let answer = Arc::clone(&answer);
                thread::spawn(move || exchange(&stream, &*answer));
            }
        });
        Ok(Self { url: format!("http://{address}"), address, stop, thread: Some(thread) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.raise();
        // A connection wakes the listener, which then sees the flag.
        if let (Ok(_), Some(thread)) = (TcpStream::connect(self.address), self.thread.take()) {
            thread.join().ok();
        }
    }
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, body: body.into(), ..Self::default() }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

fn exchange(mut stream: &TcpStream, answer: &impl Fn(Request) -> Response) -> io::Result<()> {
    let request = read_request(stream)?;
    let wants_body = request.method != "HEAD";
    let Response { status, headers, body, cut, linger } = answer(request);
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n");
    stream.write_all(head.as_bytes())?;
    if wants_body {
        stream.write_all(&body[..cut.unwrap_or(length).min(length)])?;
    }
    if linger {
        io::copy(&mut stream, &mut io::sink())?;
    }
    Ok(())
}

fn read_request(stream: &TcpStream) -> io::Result<Request> {
    let mut request = Request::default();
    let mut reader = BufReader::new(stream);
    while let Some(line) = reader.by_ref().lines().next() {
        match line?.split(' ').collect::<Vec<_>>()[..] {
            [""] => return reader.read_exact(&mut request.body).map(|()| request),
            ["content-length:", length] => request.body = vec![0; length.parse().unwrap_or_default()],
            [method, path, "HTTP/1.1"] => (request.method, request.path) = (method.into(), unescape(path)),
            ["authorization:", "Bearer", token] | ["x-api-key:", token] => request.token = Some(token.into()),
            ["range:", range] => {
                request.range_start = range.trim_matches(|c: char| !c.is_ascii_digit()).parse().ok();
            }
            _ => {}
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

fn unescape(path: &str) -> String {
    let mut pieces = path.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for (hex, rest) in pieces.filter_map(|piece| piece.split_at_checked(2)) {
        bytes.extend(u8::from_str_radix(hex, 16));
        bytes.extend(rest.bytes());
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
