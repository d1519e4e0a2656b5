//! A pool that lets a burst of changes reuse connections without risking unknown outcomes.
//!
//! A request that goes out just as the server closes an idle connection has an unknown outcome. So a
//! connection is reused only well within any server's idle timeout, and only if the server has been seen to
//! keep connections open: some close at once without saying so.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use reqwest::{Client, ClientBuilder};
use tower::util::MapResponseLayer;

use crate::prelude::*;

/// A connection that has been idle for longer is closed.
const MAX_IDLE_TIME: Duration = Duration::from_millis(100);
/// How long a server must leave a connection open before the pool trusts it to support keep-alive.
const KEEP_ALIVE_PROOF: Duration = Duration::from_millis(20);
/// The most idle connections, over all servers.
const MAX_IDLE: usize = 256;

/// A client with at most one connection, for one request at a time.
pub struct Connection {
    pub client: Client,
    /// Set when the client connects, before the first byte of the request can leave.
    connected: Arc<AtomicBool>,
    is_used: bool,
}

impl Connection {
    /// With `may_keep`, the connection stays open so that it can be [put](Pool::put) in the pool.
    pub fn new(client: ClientBuilder, may_keep: bool) -> reqwest::Result<Self> {
        let connected = Arc::new(AtomicBool::new(false));
        let flag = connected.clone();
        let client = client
            .retry(reqwest::retry::never())
            .pool_max_idle_per_host(may_keep.into())
            // The pool's sweeper drops idle connections, so the client needs no timer of its own.
            .pool_idle_timeout(None)
            .connector_layer(MapResponseLayer::new(move |connection| {
                flag.store(true, Ordering::SeqCst);
                connection
            }));
        Ok(Self { client: client.build()?, connected, is_used: false })
    }

    /// Whether any part of the current request may have been sent.
    pub fn may_have_sent(&self) -> bool {
        self.is_used || self.connected.load(Ordering::SeqCst)
    }
}

/// Idle connections whose last request succeeded, by scheme, host and port.
#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Idle>>);

#[derive(Default)]
struct Idle {
    servers: HashMap<String, Origin>,
    count: usize,
    has_sweeper: bool,
}

struct Origin {
    /// Each connection with the time at which it became idle, oldest first.
    connections: Vec<(Instant, Connection)>,
    keeps_open: bool,
    last_used: Instant,
}

impl Pool {
    pub fn take(&self, origin: &str) -> Option<Connection> {
        let Idle { servers, count, .. } = &mut *lock(&self.0);
        let Origin { connections, keeps_open, .. } = servers.get_mut(origin)?;
        let ages = if *keeps_open { Duration::ZERO } else { KEEP_ALIVE_PROOF }..MAX_IDLE_TIME;
        let (_, connection) = connections.pop_if(|(since, _)| ages.contains(&since.elapsed()))?;
        *count -= 1;
        Some(connection)
    }

    pub fn put(&self, origin: String, connection: Connection) {
        let (idle, now) = (&mut *lock(&self.0), Instant::now());
        let server = idle.servers.entry(origin).or_insert(Origin {
            connections: Vec::new(),
            keeps_open: false,
            last_used: now,
        });
        let is_new_connection = connection.connected.swap(false, Ordering::SeqCst);
        if connection.is_used {
            server.keeps_open = !is_new_connection;
        }
        server.last_used = now;
        if (server.keeps_open || server.connections.is_empty()) && idle.count < MAX_IDLE {
            server.connections.push((now, Connection { is_used: true, ..connection }));
            idle.count += 1;
        }
        if !std::mem::replace(&mut idle.has_sweeper, true) {
            tokio::spawn(self.clone().sweep());
        }
    }

    /// Closes connections that have been idle for too long. Returns once the pool is empty.
    async fn sweep(self) {
        loop {
            tokio::time::sleep(MAX_IDLE_TIME / 4).await;
            let Idle { servers, count, has_sweeper } = &mut *lock(&self.0);
            servers.retain(|_, server| {
                *count -=
                    server.connections.extract_if(.., |(since, _)| since.elapsed() >= MAX_IDLE_TIME).count();
                !server.connections.is_empty() || server.last_used.elapsed() < MAX_IDLE_TIME
            });
            if servers.is_empty() {
                *has_sweeper = false;
                return;
            }
        }
    }
}
