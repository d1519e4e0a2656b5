//! The calls of the `Store` trait as data, which is sent to the writer over a channel or over the socket.

use std::sync::{Arc, mpsc};

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::entry::{HandleId, Origin, Owner};
use crate::{
    Bytes, Cell, CellWrite, Commit, Contents, Error, Lease, Message, Query, RunId, RunInfo, Snapshot, Until,
};

#[derive(Serialize, Deserialize)]
pub enum StoreCall {
    /// The origin lets the writer detect a repeated write. Without one, a write takes effect each time it is
    /// sent.
    Write(Option<Origin>, Write),
    Read(Read),
    SaveSnapshot(RunId, Snapshot),
    Wait(Until),
    /// Answered once the log holds nothing of any pruned run.
    Compact,
    RebuildIndex,
}

#[derive(Serialize, Deserialize)]
pub enum Write {
    Create { run: RunId, name: String, first: Commit, owner: Owner },
    Acquire { run: RunId, owner: Owner },
    Release(Lease),
    Append(Lease, Commit),
    Send(RunId, Bytes),
    Cells(Vec<CellWrite>),
    Prune { runs: Vec<RunId>, token: u64 },
    Trim { run: RunId, through: u64 },
}

#[derive(Serialize, Deserialize)]
pub enum Read {
    /// Answered once the log has been replayed.
    Ready,
    Records {
        run: RunId,
        after: u64,
    },
    Info(RunId),
    /// Which handle has a live lease on the run.
    Driver(RunId),
    List(Query),
    Snapshot(RunId),
    Inbox(RunId),
    Cell(String),
    /// A prefix, and the most cells to return.
    Cells(String, usize),
    #[serde(rename = "Picture")]
    Contents,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done,
    Lease(Lease),
    Sent(u64),
    Records(Vec<Bytes>),
    Info(RunInfo),
    Driver(Option<HandleId>),
    Runs(Vec<RunInfo>),
    Snapshot(Option<Snapshot>),
    Inbox(Vec<Message>),
    #[serde(rename = "Picture")]
    Contents(Contents),
    Cell(Option<Cell>),
    Cells(Vec<Cell>),
    Pruned(Vec<RunId>),
}

pub type Answer = Result<Reply, Error>;

/// A call and the channel for its answer. If a job is dropped unanswered, its caller retries with the next
/// writer.
pub struct Job {
    pub call: Arc<StoreCall>,
    pub caller: oneshot::Sender<Answer>,
}

impl Job {
    pub fn new(call: Arc<StoreCall>) -> (Self, oneshot::Receiver<Answer>) {
        let (caller, answer) = oneshot::channel();
        (Self { call, caller }, answer)
    }
}

/// Sends jobs to the writer's thread. `None` stops the thread.
pub type Queue = mpsc::Sender<Option<Job>>;

/// The call that undoes an answer whose caller has gone. A lease that nobody knows of would block its run.
pub fn undo(answer: Answer) -> Option<Arc<StoreCall>> {
    match answer {
        Ok(Reply::Lease(lease)) => Some(Arc::new(StoreCall::Write(None, Write::Release(lease)))),
        _ => None,
    }
}
