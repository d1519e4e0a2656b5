//! A stand-in for InfraKit's plugins.
//!
//! `infrakit-wire.json` holds exchanges with InfraKit's own file and vanilla plugins.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, UnixListener},
};

use crate::bed::*;

pub enum Reply {
    Http(u64, String),
    HangUp,
    Silence,
}

impl Reply {
    pub fn result(result: Value) -> Self {
        Self::Http(200, json!({"jsonrpc": "2.0", "result": result, "id": 1}).to_string())
    }

    pub fn error(message: &str) -> Self {
        Self::Http(
            200,
            json!({"jsonrpc": "2.0", "error": {"code": -32000, "message": message}, "id": 1}).to_string(),
        )
    }
}

fn exchanges() -> Vec<Value> {
    let mut wire: Value = serde_json::from_str(include_str!("infrakit-wire.json")).unwrap();
    serde_json::from_value(wire["exchanges"].take()).unwrap()
}

fn body(exchange: &Value, side: &str) -> Value {
    serde_json::from_str(exchange[side]["body"].as_str().unwrap()).unwrap_or_default()
}

fn reply(exchange: &Value) -> Reply {
    let response = &exchange["response"];
    Reply::Http(response["status"].as_u64().unwrap(), response["body"].as_str().unwrap().into())
}

fn named(name: &str) -> Value {
    exchanges().into_iter().find(|exchange| exchange["name"] == name).unwrap()
}

/// The parameters and the result of a recorded exchange.
pub fn recorded(name: &str) -> (Value, Value) {
    let exchange = named(name);
    (body(&exchange, "request")["params"].take(), body(&exchange, "response")["result"].take())
}

pub fn recorded_reply(name: &str) -> Reply {
    reply(&named(name))
}

#[derive(Clone)]
pub struct Server {
    answer: Arc<dyn Fn(&Value) -> Reply + Send + Sync>,
    calls: Arc<Mutex<Vec<Value>>>,
}

impl Server {
    /// Gives each recorded answer of `plugin` once, and only to the very request that was recorded.
    pub fn replaying(plugin: &'static str) -> Self {
        let left = Mutex::new(exchanges());
        Self::answering(plugin, move |request| {
            let mut left = left.lock().unwrap();
            let found = left.iter().position(|exchange| {
                let recorded = body(exchange, "request");
                exchange["plugin"] == plugin
                    && ["jsonrpc", "method", "params"].iter().all(|key| recorded[key] == request[key])
            });
            found.map_or_else(
                || Reply::error(&format!("not recorded: {request}")),
                |index| reply(&left.remove(index)),
            )
        })
    }

    /// Answers the handshake as `plugin` did, and passes every other request to `answer`.
    pub fn answering(plugin: &str, answer: impl Fn(&Value) -> Reply + Send + Sync + 'static) -> Self {
        let hello = exchanges().into_iter().find(|exchange| exchange["plugin"] == plugin).unwrap();
        let calls = Arc::<Mutex<Vec<Value>>>::default();
        let seen = calls.clone();
        let answer = move |request: &Value| {
            if ["method", "params"].iter().all(|key| body(&hello, "request")[key] == request[key]) {
                return reply(&hello);
            }
            seen.lock().unwrap().push(request.clone());
            answer(request)
        };
        Self { answer: Arc::new(answer), calls }
    }

    /// The requests so far, without the handshakes.
    pub fn calls(&self) -> Vec<Value> {
        self.calls.lock().unwrap().clone()
    }

    pub fn on_socket(self, bed: &Bed, lookup: &str) -> Self {
        // The socket is bound under a short path, since a socket address cannot hold a long one.
        let (listener, server) = (UnixListener::bind(bed.path("socket")).unwrap(), self.clone());
        fs::create_dir_all(bed.path("plugins")).unwrap();
        fs::rename(bed.path("socket"), bed.path("plugins").join(lookup)).unwrap();
        tokio::spawn(async move {
            while let Ok((connection, _)) = listener.accept().await {
                tokio::spawn(server.clone().serve(connection));
            }
        });
        self
    }

    pub async fn on_tcp(self, bed: &Bed, lookup: &str) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        fs::create_dir_all(bed.path("plugins")).unwrap();
        let url = format!("tcp://{}", listener.local_addr().unwrap());
        fs::write(bed.path(&format!("plugins/{lookup}.listen")), url).unwrap();
        tokio::spawn(async move {
            while let Ok((connection, _)) = listener.accept().await {
                tokio::spawn(self.clone().serve(connection));
            }
        });
    }

    async fn serve(self, connection: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
        let (mut connection, mut head) = (BufReader::new(connection), String::new());
        while !head.ends_with("\r\n\r\n") {
            connection.read_line(&mut head).await.ok().filter(|&length| length > 0)?;
        }
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "))?;
        let mut request = vec![0; length.parse().ok()?];
        connection.read_exact(&mut request).await.ok()?;
        let request: Value = serde_json::from_slice(&request).ok()?;
        let is_proper = head.starts_with("post / ") && head.contains("content-type: application/json\r\n");
        let reply = if is_proper { (self.answer)(&request) } else { recorded_reply("wrong content type") };
        let (status, body) = match reply {
            Reply::Http(status, body) => (status, body),
            Reply::HangUp => return None,
            Reply::Silence => std::future::pending().await,
        };
        let mut response = format!(
            "HTTP/1.1 {status} X\r\nContent-Type: text/plain; charset=utf-8\r\nConnection: close\r\n\
             Transfer-Encoding: chunked\r\n\r\n"
        );
        response.extend((!body.is_empty()).then(|| format!("{:x}\r\n{body}\r\n", body.len())));
        connection.write_all(format!("{response}0\r\n\r\n").as_bytes()).await.ok()
    }
}
