//! A pool that lets a burst of changes reuse connections without risking unknown outcomes.
//!
//! A request that goes out just as the server closes an idle connection has an unknown outcome. So a
//! connection is reused only well within any server's idle timeout, and only if the server has been seen to
//! keep connections open: some close at once without saying so.

use std::{sync::Mutex, time::Instant};

use super::connection::Connection;
use crate::prelude::*;

/// A connection that has been idle for longer is closed.
const MAX_IDLE_TIME: Duration = Duration::from_millis(100);
/// How long a server must leave a connection open before the pool trusts it to support keep-alive.
const KEEP_ALIVE_PROOF: Duration = Duration::from_millis(20);
/// The most idle connections, over all servers.
const MAX_IDLE: usize = 256;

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
    /// An idle connection that is still open. One that the server has closed ends the trust in that server.
    pub async fn take(&self, origin: &str) -> Option<Connection> {
        let mut connection = self.take_newest(origin)?;
        let is_open = connection.is_open().await;
        if let Some(server) = lock(&self.0).servers.get_mut(origin) {
            server.keeps_open = is_open;
        }
        is_open.then_some(connection)
    }

    fn take_newest(&self, origin: &str) -> Option<Connection> {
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
        server.last_used = now;
        if (server.keeps_open || server.connections.is_empty()) && idle.count < MAX_IDLE {
            server.connections.push((now, connection));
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
