//! Reads a store in a folder that this process cannot write, while other processes may be writing it.
//!
//! The reader does not use the lock, the socket or the index on disk. It replays the log into an index in
//! memory, and before each answer it replays whatever has been appended since.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use rustix::fs::{Access, AtFlags, CWD, accessat};

use super::call::{Answer, Reply, StoreCall};
use super::disk::Disk;
use super::files::failed;
use super::index::Index;
use super::limits::{CHECK_TRIES, READ_ONLY_TRIES, RETRY_PAUSE, WAIT_SWEEP};
use super::liveness::{self, Lock};
use super::manifest::LogSegment;
use super::state::State;
use super::state_error::StateError;
use super::waits;
use crate::{Error, locked};

/// A handle on a read-only store.
#[derive(Clone)]
pub struct ReadOnly {
    disk: Disk,
    /// `None` before the first call and after an error. The next call then replays the whole log.
    state: Arc<Mutex<Option<State>>>,
    is_closed: Arc<AtomicBool>,
}

impl ReadOnly {
    /// Opens the store in `dir` read-only. Returns `None` if this process can write to it.
    pub fn if_unwritable(dir: &Path) -> Result<Option<Self>, Error> {
        let dir = dir.canonicalize().map_err(failed("find", dir))?;
        Ok(write_refusal(&dir)?.map(|refusal| Self {
            disk: Disk::local(&dir).read_only(refusal),
            state: Arc::default(),
            is_closed: Arc::default(),
        }))
    }

    /// Answers a read or a wait, and refuses every other call. Nothing announces changes, so a wait polls.
    pub async fn call(&self, call: StoreCall) -> Answer {
        if !matches!(call, StoreCall::Read(_) | StoreCall::Wait(_)) {
            self.disk.writable()?;
        }
        let call = Arc::new(call);
        loop {
            if self.is_closed.load(SeqCst) {
                let dir = self.disk.dir.display();
                return Err(Error::Unusable(format!("the store in {dir} has been closed")));
            }
            let (store, call) = (self.clone(), call.clone());
            let answer = tokio::task::spawn_blocking(move || store.answer(&call)).await;
            match answer.map_err(|cause| failed("read", &self.disk.dir)(cause.into()))?? {
                Some(reply) => return Ok(reply),
                None => tokio::time::sleep(WAIT_SWEEP).await,
            }
        }
    }

    pub fn dir(&self) -> &Path {
        &self.disk.dir
    }

    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    /// Answers a call. Returns `None` for a wait whose condition does not hold yet.
    ///
    /// A writer that starts a segment, prunes or cuts off a torn tail can make intact files look damaged for
    /// a moment. So an error is returned only when several fresh replays in a row end with the same error.
    fn answer(&self, call: &StoreCall) -> Result<Option<Reply>, Error> {
        let mut state = locked(&self.state);
        let mut errors = Vec::new();
        for _ in 0..READ_ONLY_TRIES {
            let error = match self.try_answer(&mut state, call).map_err(Error::from) {
                Err(error @ Error::Unusable(_)) => error,
                answer => return answer,
            };
            *state = None;
            errors.retain(|earlier| *earlier == error);
            if errors.len() + 1 == CHECK_TRIES as usize {
                return Err(error);
            }
            errors.push(error);
            std::thread::sleep(RETRY_PAUSE);
        }
        let dir = self.disk.dir.display();
        Err(Error::Unreachable(format!("the files in {dir} keep changing while they are being read")))
    }

    fn try_answer(&self, kept: &mut Option<State>, call: &StoreCall) -> Result<Option<Reply>, StateError> {
        let mut current = kept.take();
        let state = loop {
            let mut state = match current.take() {
                Some(state) => state,
                None => State::open(&self.disk, 0, || Ok(Index::default()))?,
            };
            if state.catch_up()? {
                break kept.insert(state);
            }
        };
        match call {
            StoreCall::Read(read) => state.read(read).map(Some),
            StoreCall::Wait(until) if waits::trigger(&state.rules(), until)?.is_some() => Ok(None),
            StoreCall::Wait(_) => Ok(Some(Reply::Done)),
            _ => Ok(self.disk.writable().map(|()| Some(Reply::Done))?),
        }
    }
}

/// The error for every write, if the mount or the permissions keep this process from writing the store.
fn write_refusal(dir: &Path) -> Result<Option<Error>, Error> {
    let mut paths = vec![dir.to_owned(), Lock::path(dir), liveness::folder(dir), dir.join("log")];
    paths.extend(LogSegment::present(&Disk::local(dir))?.into_iter().map(|segment| segment.path(dir)));
    for path in paths {
        let allowed = accessat(CWD, &path, Access::WRITE_OK, AtFlags::EACCESS).map_err(std::io::Error::from);
        if let Err(cause) = allowed
            && matches!(cause.kind(), ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied)
        {
            let (dir, cause) = (dir.display(), failed("write", &path)(cause));
            return Ok(Some(Error::Unusable(format!("the store in {dir} is read-only: {cause}"))));
        }
    }
    Ok(None)
}
