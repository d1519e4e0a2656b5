//! A client's end of the socket.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::call::{self, Answer, Job, Read, StoreCall};
use super::codec;
use super::files::failed;
use super::handover;
use super::limits::{GROUP_CALLS, HEARTBEAT, HEARTBEATS_BEFORE_HANDOVER, MISSED_HEARTBEATS};
use super::liveness::Lock;
use super::wire::{self, MessageReader, MessageWriter, PROTOCOL, SocketAddress, ToClient, ToWriter};
use crate::{Error, locked};

/// One connection to the writer. When the connection ends, its unanswered jobs are dropped.
pub struct Client {
    _task: AbortOnDropHandle<()>,
    calls: Arc<Calls>,
}

struct Calls {
    dir: PathBuf,
    outgoing: mpsc::UnboundedSender<ToWriter>,
    callers: Mutex<Callers>,
}

#[derive(Default)]
struct Callers {
    last_id: u64,
    waiting: HashMap<u64, oneshot::Sender<Answer>>,
    ended: bool,
}

/// Withdraws a call that is still unanswered when this guard is dropped.
pub struct CallGuard {
    calls: Arc<Calls>,
    id: u64,
    is_wait: bool,
}

impl Client {
    /// Connects to the writer. Returns `None` if no process is listening at the moment.
    pub async fn connect(dir: &Path) -> Result<Option<Self>, Error> {
        use ErrorKind::{ConnectionRefused, ConnectionReset, NotFound, WouldBlock};
        const NOT_LISTENING: [ErrorKind; 4] = [NotFound, ConnectionRefused, ConnectionReset, WouldBlock];
        let stream = match async { UnixStream::connect(&SocketAddress::of(dir)?.path).await }.await {
            Err(cause) if NOT_LISTENING.contains(&cause.kind()) => return Ok(None),
            connected => connected.map_err(failed("connect to", &wire::socket_path(dir)))?,
        };
        let (outgoing, queued) = mpsc::unbounded_channel();
        let calls = Arc::new(Calls { dir: dir.to_owned(), outgoing, callers: Mutex::default() });
        let task = tokio::spawn(Connection(calls.clone()).run(stream, queued));
        Ok(Some(Self { calls, _task: AbortOnDropHandle::new(task) }))
    }

    pub fn submit(&self, job: Job) -> CallGuard {
        let is_wait = matches!(*job.call, StoreCall::Wait(_));
        CallGuard { calls: self.calls.clone(), id: self.calls.submit(job), is_wait }
    }

    pub fn has_ended(&self) -> bool {
        locked(&self.calls.callers).ended
    }
}

impl Drop for CallGuard {
    fn drop(&mut self) {
        if locked(&self.calls.callers).waiting.remove(&self.id).is_some() && self.is_wait {
            let _ = self.calls.outgoing.send(ToWriter::Forget(self.id));
        }
    }
}

impl Calls {
    fn submit(&self, job: Job) -> u64 {
        let mut callers = locked(&self.callers);
        callers.last_id += 1;
        let id = callers.last_id;
        if !callers.ended {
            callers.waiting.insert(id, job.caller);
            let _ = self.outgoing.send(ToWriter::Call(id, job.call));
        }
        id
    }

    fn deliver(&self, id: u64, answer: Answer) {
        let caller = locked(&self.callers).waiting.remove(&id);
        let undelivered = match caller {
            Some(caller) => caller.send(answer).err(),
            None => Some(answer),
        };
        if let Some(undo) = undelivered.and_then(call::undo) {
            self.submit(Job::new(undo).0);
        }
    }

    fn fail_all(&self, error: &Error) {
        for (id, caller) in locked(&self.callers).waiting.drain() {
            let _ = caller.send(Err(error.clone()));
            let _ = self.outgoing.send(ToWriter::Forget(id));
        }
    }
}

/// The task that serves a client's connection. Dropping it wakes every caller that is still waiting.
struct Connection(Arc<Calls>);

impl Connection {
    async fn run(self, stream: UnixStream, queued: mpsc::UnboundedReceiver<ToWriter>) {
        let (mut reader, writer) = wire::split(stream);
        match self.receive::<u32>(&mut reader).await {
            Some(PROTOCOL) => tokio::select! {
                _ = self.listen(reader) => {}
                _ = send_queued(writer, queued) => {}
            },
            Some(_) => self.0.fail_all(&Error::Unusable(format!(
                "another version of rollbook has {} open: use that version, or wait until it has ended",
                self.0.dir.display()
            ))),
            None => {}
        }
    }

    async fn listen(&self, mut reader: MessageReader) {
        while let Some(message) = self.receive(&mut reader).await {
            if let ToClient::Answer(id, answer) = message {
                self.0.deliver(id, answer);
            }
        }
    }

    /// Receives the next message. If the writer is silent because its process is stopped, it is asked to hand
    /// the store over. A longer silence fails the waiting callers but keeps the connection, because a frozen
    /// writer may continue.
    async fn receive<T: serde::de::DeserializeOwned>(&self, reader: &mut MessageReader) -> Option<T> {
        let mut missed = 0;
        loop {
            match tokio::time::timeout(HEARTBEAT, reader.next()).await {
                Ok(message) => return codec::decode(&message?.ok()?).ok(),
                Err(_) => missed += 1,
            }
            let has_callers = !locked(&self.0.callers).waiting.is_empty();
            if missed >= HEARTBEATS_BEFORE_HANDOVER
                && has_callers
                && handover::ask_stopped_writer(&self.0.dir)
            {
                // An idle writer sees the request only when a call wakes its thread.
                self.0.submit(Job::new(Arc::new(StoreCall::Read(Read::Ready))).0);
            }
            if missed % MISSED_HEARTBEATS == 0 {
                self.0.fail_all(&Lock::silent_writer(&self.0.dir));
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut callers = locked(&self.0.callers);
        callers.ended = true;
        callers.waiting.clear();
    }
}

async fn send_queued(mut writer: MessageWriter, mut queued: mpsc::UnboundedReceiver<ToWriter>) {
    loop {
        let mut messages = Vec::new();
        if queued.recv_many(&mut messages, GROUP_CALLS).await == 0 || writer.send(messages).await.is_err() {
            return;
        }
    }
}
