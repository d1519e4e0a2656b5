//! Accepts connections, limits their number, and closes those that stall.

use std::{
    collections::BTreeMap,
    io::{self, IoSlice},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::AsFd,
    pin::{Pin, pin},
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{
    Router,
    http::{HeaderValue, header::AUTHORIZATION},
};
use hyper::{
    Request,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustix::{
    net::sockopt::ipv6_v6only,
    process::{Resource, getrlimit},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, Sleep, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{either::Either, sync::CancellationToken};

use super::{Settings, lock, reload::Current, tokens::Tokens};
use crate::{
    error::Error,
    limits::{ANONYMOUS_GRACE, BACKLOG, CONNECTIONS, HEADER_BYTES, LINGER, RETRY_PAUSE},
};

pub struct Listener {
    pub address: SocketAddr,
    listener: TcpListener,
    max_connections: u32,
    shared: Arc<Shared>,
}

/// What the connections share.
struct Shared {
    tls: Option<TlsAcceptor>,
    tokens: Current<Tokens>,
    timeout: Duration,
    /// The connections that have not shown a valid token yet, each with its start time and a token that
    /// closes it.
    anonymous: Mutex<BTreeMap<u64, (Instant, CancellationToken)>>,
}

async fn resolve(address: &str) -> io::Result<SocketAddr> {
    Ok(tokio::net::lookup_host(address).await?.min().ok_or(io::ErrorKind::AddrNotAvailable)?)
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// The addresses that a socket has to itself. One on `[::]` also has the port in IPv4, unless the system keeps the two apart.
fn addresses_of(socket: &impl AsFd, address: SocketAddr) -> Vec<SocketAddr> {
    let is_dual_stack = address.ip() == Ipv6Addr::UNSPECIFIED && ipv6_v6only(socket) == Ok(false);
    let in_ipv4 = is_dual_stack.then(|| (Ipv4Addr::UNSPECIFIED, address.port()).into());
    std::iter::once(address).chain(in_ipv4).collect()
}

impl Listener {
    pub async fn open(
        settings: &Settings,
        tls: Option<TlsAcceptor>,
        tokens: Current<Tokens>,
    ) -> Result<Self, Error> {
        let cannot_listen = |cause| Error::Usage(format!("cannot listen on {}: {cause}", settings.listen));
        let address = resolve(&settings.listen).await.map_err(cannot_listen)?;
        if tls.is_none() && !settings.behind_proxy && !address.ip().to_canonical().is_loopback() {
            return Err(Error::Usage(format!(
                "on {address} tokens would cross the network unencrypted. Give --tls-cert and --tls-key, \
                 or --behind-proxy if a proxy in front of this server provides TLS"
            )));
        }
        let listener = listen(address).map_err(cannot_listen)?;
        // Connections get half of the limit on open files, because the store and the runs need files too.
        let spare = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |files| files / 2);
        let max_connections = settings.max_connections.unwrap_or(spare.clamp(1, CONNECTIONS) as u32);
        let shared = Shared { tls, tokens, timeout: settings.client_timeout, anonymous: Mutex::default() };
        Ok(Self { address: listener.local_addr()?, listener, max_connections, shared: Arc::new(shared) })
    }

    /// The addresses on which no other program can listen meanwhile.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        addresses_of(&self.listener, self.address)
    }

    /// Serves requests until `stop` is cancelled, and then waits for the requests in flight.
    pub async fn serve(self, router: Router, stop: CancellationToken) {
        let Self { listener, max_connections, shared, .. } = self;
        let free = Arc::new(Semaphore::new(max_connections as usize));
        let accepting = async {
            for number in 0.. {
                let stream = match listener.accept().await {
                    Ok((stream, _)) => stream,
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(RETRY_PAUSE).await;
                        continue;
                    }
                };
                let (permit, evicted) = (shared.acquire_slot(&free).await, CancellationToken::new());
                lock(&shared.anonymous).insert(number, (Instant::now(), evicted.clone()));
                let (shared, router, stop) = (shared.clone(), router.clone(), stop.clone());
                tokio::spawn(async move {
                    let ended = evicted
                        .run_until_cancelled(shared.serve_connection(number, stream, router, &stop))
                        .await;
                    if let Some(Err(error)) = ended {
                        tracing::debug!("a connection ended: {error}");
                    }
                    lock(&shared.anonymous).remove(&number);
                    drop(permit);
                });
            }
        };
        stop.run_until_cancelled(accepting).await;
        drop(listener);
        drop(free.acquire_many(max_connections).await);
    }
}

impl Shared {
    /// Waits for a free connection slot. Anonymous connections are evicted to make room, so that they cannot
    /// lock out clients that have a token.
    async fn acquire_slot(&self, free: &Arc<Semaphore>) -> OwnedSemaphorePermit {
        loop {
            if let Ok(Ok(permit)) = timeout(ANONYMOUS_GRACE / 4, free.clone().acquire_owned()).await {
                return permit;
            }
            let anonymous = lock(&self.anonymous);
            let overdue = anonymous.values().take_while(|(since, _)| since.elapsed() > ANONYMOUS_GRACE);
            overdue.for_each(|(_, evict)| evict.cancel());
        }
    }

    async fn serve_connection(
        &self,
        number: u64,
        stream: TcpStream,
        router: Router,
        stop: &CancellationToken,
    ) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let stream = WriteTimeout { stream, timeout: self.timeout, stall: None };
        let mut stream = match &self.tls {
            Some(tls) => Either::Left(Box::new(timeout(self.timeout, Box::pin(tls.accept(stream))).await??)),
            None => Either::Right(stream),
        };
        let router = TowerToHyperService::new(router);
        let last_accepted = Mutex::new(None);
        let service = service_fn(|mut request: Request<Incoming>| {
            let authorization = request.headers().get(AUTHORIZATION);
            if let Some(caller) = authorization.and_then(|value| self.tokens.borrow().identify(value)) {
                *lock(&last_accepted) = authorization.cloned();
                lock(&self.anonymous).remove(&number);
                request.extensions_mut().insert(caller);
            }
            router.call(request)
        });
        {
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(self.timeout).max_header_size(HEADER_BYTES);
            let mut connection = pin!(builder.serve_connection(TokioIo::new(&mut stream), service));
            tokio::select! {
                biased;
                ended = connection.as_mut() => ended.map_err(io::Error::other)?,
                () = stop.cancelled() => {
                    connection.as_mut().graceful_shutdown();
                    return connection.await.map_err(io::Error::other);
                }
                () = self.await_revocation(&last_accepted) => return Err(io::Error::other("its token was revoked")),
            }
        }
        timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
    }

    /// Returns once the tokens no longer have the one that a connection last showed, since a stream may last for days.
    async fn await_revocation(&self, authorization: &Mutex<Option<HeaderValue>>) {
        let is_revoked = |tokens: &Arc<Tokens>| {
            lock(authorization).as_ref().is_some_and(|it| tokens.identify(it).is_none())
        };
        if self.tokens.clone().wait_for(is_revoked).await.is_err() {
            std::future::pending().await
        }
    }
}

/// A connection whose writes fail once the client has read nothing for too long.
struct WriteTimeout {
    stream: TcpStream,
    timeout: Duration,
    stall: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for WriteTimeout {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for WriteTimeout {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, timeout, stall } = self.get_mut();
        if let written @ Poll::Ready(_) = Pin::new(stream).poll_write_vectored(cx, slices) {
            *stall = None;
            return written;
        }
        ready!(stall.get_or_insert_with(|| Box::pin(sleep(*timeout))).as_mut().poll(cx));
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the client has stopped reading")))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use rustix::net::sockopt::set_ipv6_v6only;

    use super::*;
    use crate::generated_token::{announce, is_served_at};

    #[test]
    fn the_generated_token_goes_to_an_ipv4_address_only_if_the_ipv6_listener_has_that_too() {
        for is_v6_only in [false, true] {
            let (store, socket) = (tempfile::tempdir().unwrap(), TcpSocket::new_v6().unwrap());
            set_ipv6_v6only(&socket, is_v6_only).unwrap();
            let token_file = store.path().join("token");
            let _locks = announce(&token_file, &addresses_of(&socket, "[::]:7655".parse().unwrap())).unwrap();
            assert!(is_served_at(&token_file, "[::1]:7655".parse().unwrap()));
            assert_eq!(is_served_at(&token_file, "127.0.0.1:7655".parse().unwrap()), !is_v6_only);
        }
    }
}
