//! The writer's end of the socket. It has a thread of its own, so a busy program still answers its clients.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use futures_util::future::{AbortHandle, Abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::net::{UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;

use super::call::{Job, Queue, StoreCall};
use super::codec;
use super::files::{self, failed};
use super::limits::{HEARTBEAT, RETRY_PAUSE};
use super::wire::{self, PROTOCOL, SocketAddress, ToClient, ToWriter};
use crate::Error;

/// Dropping the server closes every connection, after which the clients compete for the lock.
pub struct Server {
    socket: PathBuf,
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    /// The caller must have the lock.
    pub fn start(dir: &Path, queue: Queue) -> Result<Self, Error> {
        let (socket, stop) = (wire::socket_path(dir), CancellationToken::new());
        files::remove(&socket)?;
        let thread = listen(dir, queue, stop.clone()).map_err(failed("listen on", &socket))?;
        Ok(Self { socket, stop, thread: Some(thread) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = files::remove(&self.socket);
        self.stop.cancel();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn listen(dir: &Path, queue: Queue, stop: CancellationToken) -> io::Result<JoinHandle<()>> {
    let listener = std::os::unix::net::UnixListener::bind(&SocketAddress::of(dir)?.path)?;
    listener.set_nonblocking(true)?;
    // The runtime is created on its own thread, because a runtime must not be dropped inside the caller's
    // runtime.
    let (report, started) = std::sync::mpsc::channel();
    let thread = thread::Builder::new().name("store-socket".into()).spawn(move || {
        let served = tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| {
            runtime.block_on(async {
                let listener = UnixListener::from_std(listener)?;
                let _ = report.send(Ok(()));
                stop.run_until_cancelled(accept(listener, queue)).await;
                Ok(())
            })
        });
        let _ = report.send(served);
    })?;
    started.recv().map_err(io::Error::other)??;
    Ok(thread)
}

async fn accept(listener: UnixListener, queue: Queue) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve_client(stream, queue.clone()))),
            // The process has most likely run out of file descriptors, which is temporary.
            Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
        }
    }
}

/// Serves one client until it disconnects, which also cancels its waits.
async fn serve_client(stream: UnixStream, queue: Queue) -> Option<()> {
    let (mut reader, mut writer) = wire::split(stream);
    writer.send(vec![PROTOCOL]).await.ok()?;
    let mut heartbeat = tokio::time::interval(HEARTBEAT);
    let mut pending = FuturesUnordered::new();
    let mut waits = HashMap::new();
    loop {
        let mut outgoing = Vec::new();
        tokio::select! {
            message = reader.next() => match codec::decode(&message?.ok()?).ok()? {
                ToWriter::Call(id, call) => {
                    let (abort, registration) = AbortHandle::new_pair();
                    if matches!(*call, StoreCall::Wait(_)) {
                        waits.insert(id, abort);
                    }
                    let (job, answer) = Job::new(call);
                    let _ = queue.send(Some(job));
                    pending.push(Abortable::new(answer, registration).map(move |answer| (id, answer)));
                }
                ToWriter::Forget(id) => waits.remove(&id).iter().for_each(AbortHandle::abort),
            },
            Some(first) = pending.next() => {
                let ready = std::iter::from_fn(|| pending.next().now_or_never().flatten());
                for (id, answer) in std::iter::once(first).chain(ready) {
                    waits.remove(&id);
                    // A call that the writer dropped gets no answer. The client sends it again when this
                    // connection closes.
                    if let Ok(Ok(answer)) = answer {
                        outgoing.push(ToClient::Answer(id, answer));
                    }
                }
            }
            _ = heartbeat.tick() => outgoing.push(ToClient::Heartbeat),
        }
        if !outgoing.is_empty() {
            writer.send(outgoing).await.ok()?;
        }
    }
}
