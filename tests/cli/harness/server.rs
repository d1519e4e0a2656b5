//! `rollbook serve` on a bed's store, and plain HTTP to it.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
};

use serde_json::{Value, json};
use tokio::net::TcpSocket;

use super::{Bed, PATIENCE, Process, Said, Signal, text, until};

pub struct Server<'a> {
    bed: &'a Bed,
    arguments: String,
    process: Option<Process>,
    /// Bound and not listening, so that nothing else gets the port while the server is down.
    _port: TcpSocket,
    pub address: SocketAddr,
    pub url: String,
    /// The token that the server made. It is empty if the server was given `--tokens`.
    pub token: String,
}

impl Bed {
    /// Starts a server with these further arguments, and returns once it listens. Its log is JSON.
    #[track_caller]
    pub fn serve(&self, arguments: &str) -> Server<'_> {
        let port = TcpSocket::new_v4().unwrap();
        port.set_reuseaddr(true).unwrap();
        port.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = port.local_addr().unwrap();
        let arguments = format!("serve --json --listen {address} {arguments}");
        let (url, token) = Default::default();
        let mut server = Server { bed: self, arguments, process: None, _port: port, address, url, token };
        server.restart();
        server
    }
}

impl Server<'_> {
    /// Starts it again on the same port, after `kill -9` if it still runs.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        let process = self.bed.spawn(&self.arguments);
        until("the server to listen", || {
            let said = process.said();
            assert!(!said.stderr.lines().any(|line| line.starts_with("error:")), "{said}");
            said.stdout.ends_with("}\n")
        });
        let started = process.said().json();
        let token = started["token_file"].as_str().map(|file| std::fs::read_to_string(file).unwrap());
        (self.url, self.token) = (text(&started["url"]).into(), token.unwrap_or_default().trim().into());
        self.process = Some(process);
    }

    #[track_caller]
    pub fn kill(&mut self) {
        if let Some(process) = self.process.take() {
            process.kill();
        }
    }

    /// Sends SIGTERM, and asserts a clean exit.
    #[track_caller]
    pub fn stop(&mut self) -> Said {
        self.process().signal(Signal::TERM);
        self.process.take().unwrap().exits(0)
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    /// A client with the server's own token.
    pub fn api(&self) -> Api {
        Api { address: self.address, token: self.token.clone(), headers: BTreeMap::new() }
    }

    /// The arguments of a command that goes through this server.
    pub fn remote(&self, arguments: &str) -> String {
        format!("{arguments} --server {}", self.url)
    }
}

/// A request's body for a definition in one file.
pub fn proposal(id: &str, definition: &str) -> Value {
    json!({"file": "job.yaml", "files": {"job.yaml": definition}, "id": id})
}

#[derive(Clone)]
pub struct Api {
    address: SocketAddr,
    token: String,
    headers: BTreeMap<String, String>,
}

impl Api {
    /// The same client with another token, or with none if this is empty.
    pub fn bearing(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    pub fn with(&self, header: &str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.insert(header.into(), value.into());
        api
    }

    /// Sends a request, and reads nothing. A path with no leading slash is under `/api/v1/`.
    ///
    /// It speaks HTTP/1.0, in which an answer is never chunked and ends with its connection.
    pub fn send(&self, method: &str, path: &str, body: &str) -> io::Result<TcpStream> {
        let mut headers = BTreeMap::from([
            ("Host".to_owned(), self.address.to_string()),
            ("Content-Length".to_owned(), body.len().to_string()),
        ]);
        if !self.token.is_empty() {
            headers.insert("Authorization".into(), format!("Bearer {}", self.token));
        }
        headers.extend(self.headers.clone());
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let base = if path.starts_with('/') { "" } else { "/api/v1/" };
        let mut stream = TcpStream::connect(self.address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(format!("{method} {base}{path} HTTP/1.0\r\n{headers}\r\n{body}").as_bytes())?;
        Ok(stream)
    }

    pub fn call(&self, method: &str, path: &str, body: &str) -> io::Result<Answer> {
        let mut whole = String::new();
        self.send(method, path, body)?.read_to_string(&mut whole)?;
        let (head, body) = whole.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        Ok(Answer { request: format!("{method} {path}"), status, head: head.into(), body: body.into() })
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Answer {
        self.call("GET", path, "").unwrap()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Answer {
        self.call("POST", path, &body.to_string()).unwrap()
    }

    /// The events of a stream as they come, each with its id.
    pub fn events(&self, path: &str) -> impl Iterator<Item = (u64, Value)> + use<> {
        let (stream, mut id, mut data) = (BufReader::new(self.send("GET", path, "").unwrap()), None, None);
        stream.lines().map(Result::unwrap).filter_map(move |line| {
            match line.split_once(": ") {
                Some(("id", text)) => id = text.parse().ok(),
                Some(("data", text)) => data = serde_json::from_str(text).ok(),
                _ => return id.take().zip(data.take()),
            }
            None
        })
    }
}

pub struct Answer {
    request: String,
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Answer {
    /// Asserts the status, and that an error is a problem document. Returns the body.
    #[track_caller]
    pub fn is(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}: {}", self.request, self.body);
        let body: Value = serde_json::from_str(&self.body).unwrap();
        if status >= 400 {
            assert!(self.head.contains("application/problem+json"), "{}", self.head);
            assert_eq!(body["status"], status);
        }
        body
    }
}
