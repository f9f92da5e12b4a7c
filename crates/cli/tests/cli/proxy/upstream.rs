//! A scripted model server on loopback. It writes HTTP by hand, so that it can misbehave.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

pub struct Upstream {
    /// Ends in `/v1`.
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

#[derive(Clone, Debug)]
pub struct Seen {
    /// Such as `GET /props?a=1`.
    pub route: String,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
    /// The port that it came from, which tells connections apart.
    pub port: u16,
}

/// The connection is dropped if a script leaves its reply unfinished.
pub struct Wire<'a> {
    socket: &'a TcpStream,
    finished: bool,
}

impl Upstream {
    pub fn start(script: impl Fn(&Seen, &mut Wire) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let (seen, script) = (Arc::new(Mutex::new(Vec::new())), Arc::new(script));
        let log = Arc::clone(&seen);
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (log, script) = (Arc::clone(&log), Arc::clone(&script));
                thread::spawn(move || -> io::Result<()> {
                    socket.set_nodelay(true)?;
                    let (mut reader, mut wire) =
                        (BufReader::new(&socket), Wire { socket: &socket, finished: true });
                    while std::mem::take(&mut wire.finished) {
                        let request = Seen::read(&mut reader, socket.peer_addr()?.port())?;
                        log.lock().unwrap().push(request.clone());
                        script(&request, &mut wire);
                    }
                    Ok(())
                });
            }
        });
        Self { url, seen }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

impl Seen {
    fn read(reader: &mut impl BufRead, port: u16) -> io::Result<Self> {
        let head = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let head = Vec::from_iter(head);
        let (route, _) =
            head.first().and_then(|line| line.rsplit_once(' ')).ok_or(io::ErrorKind::UnexpectedEof)?;
        let headers = head.iter().filter_map(|line| line.split_once(": "));
        let headers: HashMap<_, _> =
            headers.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body)?;
        Ok(Self { route: route.to_owned(), headers, body, port })
    }
}

impl Wire<'_> {
    pub fn json(&mut self, status: u16, json: Value) {
        self.reply(status, &["content-type: application/json"], &json.to_string());
    }

    pub fn reply(&mut self, status: u16, headers: &[&str], body: &str) {
        let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
        self.raw(&format!("HTTP/1.1 {status} \r\n{headers}content-length: {}\r\n\r\n{body}", body.len()));
        self.finished = true;
    }

    pub fn stream(&mut self) -> &mut Self {
        self.raw("HTTP/1.1 200 \r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    }

    pub fn send(&mut self, text: &str) -> &mut Self {
        self.raw(&format!("{:x}\r\n{text}\r\n", text.len()))
    }

    pub fn end(&mut self) {
        self.send("").finished = true;
    }

    pub fn raw(&mut self, text: &str) -> &mut Self {
        _ = self.socket.write_all(text.as_bytes());
        self
    }

    pub fn wait_for_hang_up(&mut self) {
        _ = self.socket.read(&mut [0]);
    }
}
