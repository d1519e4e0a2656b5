//! An HTTP server on loopback that keeps the requests it gets.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use tokio::net::TcpSocket;

#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `GET /healthz`.
    pub line: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

pub struct Web {
    pub address: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Web {
    /// `answer` gets a request's line and how often that line came before. With `None`, the server hangs up.
    pub fn start(answer: impl Fn(&str, usize) -> Option<(u16, &'static str)> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let web = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = web.requests.clone();
        thread::spawn(move || {
            for mut connection in listener.incoming().flatten() {
                let Ok(request) = read_request(&connection) else { continue };
                let before = requests.lock().unwrap().iter().filter(|old| old.line == request.line).count();
                requests.lock().unwrap().push(request.clone());
                if let Some((status, body)) = answer(&request.line, before) {
                    let head =
                        format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}", body.len());
                    let _ = connection.write_all(format!("{head}\r\n\r\n{body}").as_bytes());
                }
            }
        });
        web
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// Asserts the lines of all requests, joined by commas.
    #[track_caller]
    pub fn saw(&self, lines: &str) {
        assert_eq!(
            self.requests().into_iter().map(|request| request.line).collect::<Vec<_>>().join(", "),
            lines
        );
    }
}

pub fn read_request(connection: impl Read) -> io::Result<Request> {
    let mut reader = BufReader::new(connection);
    let mut head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = head.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    let header =
        |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()));
    let headers: BTreeMap<String, String> = head.filter_map(header).collect();
    let mut body = String::new();
    reader
        .take(headers.get("content-length").map_or(0, |length| length.parse().unwrap()))
        .read_to_string(&mut body)?;
    Ok(Request { line: first.trim_end_matches(" HTTP/1.1").into(), headers, body })
}

/// A loopback port that refuses connections, and that nobody else can take while the socket lives.
pub fn closed_port() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}
