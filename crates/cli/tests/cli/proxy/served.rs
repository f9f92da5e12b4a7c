//! `clotho serve` on a free port, and a client for it.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::{Desk, Outcome};

/// Killed when it is dropped.
pub struct Served {
    /// Such as `http://127.0.0.1:40123`.
    pub url: String,
    child: Child,
    stderr: Option<JoinHandle<String>>,
    client: Client,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Served {
    pub fn start(desk: &Desk, flags: &str) -> Self {
        Self::spawn(&mut desk.command(&format!("serve --port 0 {flags}")))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stderr, mut said) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        let url = loop {
            assert!(stderr.read_line(&mut said).unwrap() > 0, "serve did not start: {said}");
            if let Some((_, url)) = said.split_once("Listening on ") {
                break url.trim().to_owned();
            }
        };
        let stderr = thread::spawn(move || stderr.read_to_string(&mut said).map(|_| said).unwrap());
        let client =
            Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
        Self { url, child, stderr: Some(stderr), client: client.build().unwrap() }
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path))
    }

    pub fn post(&self, path: &str, json: Value) -> Reply {
        Reply::to(self.posting(path, json))
    }

    /// To add headers to, or to read as a stream.
    pub fn posting(&self, path: &str, json: Value) -> RequestBuilder {
        self.request(Method::POST, path).header("content-type", "application/json").body(json.to_string())
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Sends SIGTERM, and waits. The JSON is null unless it was started with `--json`.
    pub fn stop(mut self) -> Outcome {
        self.signal("TERM");
        let stdout = std::io::read_to_string(self.child.stdout.take().unwrap()).unwrap();
        let json = serde_json::from_str(&stdout).unwrap_or_default();
        let status = self.child.wait().unwrap().code().unwrap();
        Outcome { status, json, stderr: self.stderr.take().unwrap().join().unwrap() }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Reply {
    pub fn to(request: RequestBuilder) -> Self {
        let response = request.send().unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, text: response.text().unwrap() }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    /// An error in OpenAI's shape.
    #[track_caller]
    pub fn fails(&self, status: u16, phrase: &str) {
        assert_eq!(self.status, status, "{}", self.text);
        let json: Value = serde_json::from_str(&self.text).unwrap();
        assert!(json["error"]["message"].as_str().unwrap().contains(phrase), "no `{phrase}` in {json}");
    }
}
