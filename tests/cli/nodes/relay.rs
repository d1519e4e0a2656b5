//! Stands between rollbook and the API server, so that a test can catch one request at an exact point.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    process::{Child, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use serde_json::{Value, json};

use super::pool::Pool;
use crate::harness::until;

#[derive(Clone, Copy)]
pub enum Trap {
    /// The request never arrives.
    Before,
    /// It is carried out, and the answer never arrives.
    After,
    /// It never arrives, and this status is the answer.
    Refuse(u16),
}

#[derive(Default)]
struct State {
    /// How the request starts, and what happens to it.
    trap: Mutex<Option<(String, Trap)>>,
    is_sprung: AtomicBool,
}

pub struct Relay {
    /// `kubectl proxy`, which adds TLS and rollbook's credentials.
    proxy: Child,
    state: Arc<State>,
}

impl Relay {
    /// Becomes the pool's way to its cluster.
    pub fn start(pool: &Pool) -> Self {
        let kubeconfig = pool.cluster.kubeconfig();
        let mut proxy = pool.cluster.command("proxy --address 127.0.0.1 --port 0 --kubeconfig");
        let mut proxy = proxy.arg(kubeconfig).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut greeting = String::new();
        BufReader::new(proxy.stdout.as_mut().unwrap()).read_line(&mut greeting).unwrap();
        let upstream = greeting.split_whitespace().last().unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let config: Value = json!({
            "current-context": "relay",
            "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
            "clusters": [{"name": "relay", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        });
        pool.write("relay.json", &config.to_string());
        pool.set_env("KUBECONFIG", pool.path("relay.json").to_str().unwrap());
        let relay = Self { proxy, state: Arc::default() };
        let state = relay.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, state) = (TcpStream::connect(&upstream).unwrap(), state.clone());
                thread::spawn(move || state.carry(&client, &server));
            }
        });
        relay
    }

    pub fn set(&self, request: &str, trap: Trap) {
        self.state.is_sprung.store(false, Ordering::SeqCst);
        *self.state.trap.lock().unwrap() = Some((request.into(), trap));
    }

    #[track_caller]
    pub fn await_catch(&self) {
        until("the request to be caught", || self.state.is_sprung.load(Ordering::SeqCst));
    }
}

impl State {
    fn carry(&self, mut client: &TcpStream, server: &TcpStream) {
        let is_muted = AtomicBool::new(false);
        let spring = || self.is_sprung.store(true, Ordering::SeqCst);
        thread::scope(|scope| {
            scope.spawn(|| {
                pump(server, client, |_| {
                    let is_muted = is_muted.load(Ordering::SeqCst);
                    is_muted.then(spring).is_none()
                });
            });
            let mut is_open = true;
            let from = client;
            pump(from, server, |piece| {
                match self.trap.lock().unwrap().take_if(|(start, _)| piece.starts_with(start.as_bytes())) {
                    None => return is_open,
                    Some((_, Trap::After)) => {
                        is_muted.store(true, Ordering::SeqCst);
                        return true;
                    }
                    Some((_, Trap::Before)) => {}
                    Some((_, Trap::Refuse(code))) => {
                        let head = "connection: close\r\ncontent-length: 4";
                        write!(client, "HTTP/1.1 {code} No\r\n{head}\r\n\r\nbusy").unwrap();
                    }
                }
                spring();
                is_open = false;
                false
            });
        });
    }
}

/// Copies the pieces that `passes` lets through, and then closes the other side.
fn pump(mut from: &TcpStream, mut to: &TcpStream, mut passes: impl FnMut(&[u8]) -> bool) {
    let mut buffer = [0; 16384];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if passes(&buffer[..length]) && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.proxy.kill();
        let _ = self.proxy.wait();
    }
}
