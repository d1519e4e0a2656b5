//! Keeps the store's state open, and rebuilds the index or moves it to memory when the index fails.

use super::database;
use super::disk::Disk;
use super::entry::HandleId;
use super::index::{self, Index};
use super::state::State;
use super::state_error::StateError;
use crate::Error;

pub struct IndexRecovery {
    disk: Disk,
    own_handle: HandleId,
    /// `None` before the first call, and when the store could not be opened.
    pub state: Option<State>,
}

impl IndexRecovery {
    pub fn new(disk: Disk, own_handle: HandleId) -> Self {
        Self { disk, own_handle, state: None }
    }

    /// Runs `work`. If the index is damaged or cannot be written, replaces the index and runs `work` again.
    pub fn with<T>(&mut self, mut work: impl FnMut(&mut State) -> Result<T, StateError>) -> Result<T, Error> {
        let (path, mut in_memory, mut rebuilt) = (index::path(&self.disk.dir), false, false);
        loop {
            let outcome = match &mut self.state {
                Some(state) => work(state),
                None => {
                    let index = || if in_memory { Ok(Index::default()) } else { Index::open(&path) };
                    State::open(&self.disk, self.own_handle, index)
                        .and_then(|state| work(self.state.insert(state)))
                }
            };
            match outcome {
                Ok(value) => return Ok(value),
                Err(StateError::Store(error)) => return Err(error),
                Err(StateError::NoRoom(error)) => {
                    self.state = None;
                    if in_memory {
                        return Err(error);
                    }
                    in_memory = true;
                    tracing::warn!("{error}; the index is kept in memory for now");
                }
                Err(StateError::Index(problem)) => {
                    self.state = None;
                    if rebuilt {
                        let error = format!("the index in {} {problem}, even when rebuilt", path.display());
                        return Err(Error::Unusable(error));
                    }
                    rebuilt = true;
                    self.discard_index(&problem)?;
                }
            }
        }
    }

    /// Rebuilds the index from the whole log. The replay also rewrites any bad seal.
    pub fn rebuild(&mut self) -> Result<(), Error> {
        self.state = None;
        database::discard(&index::path(&self.disk.dir))?;
        self.with(|_| Ok(()))
    }

    /// Saves the index, so that the next open is quick.
    pub fn close(mut self) {
        if let Some(Err(StateError::Index(problem))) = self.state.take().map(State::close) {
            let _ = self.discard_index(&problem);
        }
    }

    fn discard_index(&self, problem: &str) -> Result<(), Error> {
        let path = index::path(&self.disk.dir);
        tracing::warn!("the index in {} {problem}, so it is rebuilt from the log", path.display());
        database::discard(&path)
    }
}
