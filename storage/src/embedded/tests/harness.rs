//! A test harness that drives a store on a simulated disk as the writer would, and updates the model
//! alongside.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use super::model::{CALLER, Model};
use super::simulated::Simulated;
use crate::Error;
use crate::embedded::disk::Disk;
use crate::embedded::entry::Origin;
use crate::embedded::findings::Findings;
use crate::embedded::index::{self, Index};
use crate::embedded::recovery::IndexRecovery;
use crate::embedded::state::State;
use crate::embedded::state_error::StateError;
use crate::embedded::{check, files};

pub struct Harness {
    recovery: IndexRecovery,
    pub volume: Simulated,
    pub random: SmallRng,
    /// What has been acknowledged.
    pub model: Model,
    /// The contents that the store has if the last failed write was applied after all.
    pub doubt: Option<Model>,
    calls: u64,
    /// Without sled the index is in memory, and every start replays the whole log.
    has_sled: bool,
    /// The real folder, which contains only the index. All other files are on the simulated disk.
    root: TempDir,
}

impl Harness {
    pub fn new(seed: u64, has_sled: bool) -> Self {
        // sled syncs a lot, which takes no time in memory.
        let root = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let volume = Simulated::new(seed);
        Self {
            recovery: IndexRecovery::new(Disk::new(root.path(), Arc::new(volume.clone())), 0),
            volume,
            random: SmallRng::seed_from_u64(!seed),
            model: Model::default(),
            doubt: None,
            calls: 0,
            has_sled,
            root,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Opens a folder as a new process would.
    pub fn disk(&self, dir: &Path) -> Disk {
        Disk::new(dir, Arc::new(self.volume.clone()))
    }

    fn own_disk(&self) -> Disk {
        self.disk(self.root.path())
    }

    pub fn with<T>(&mut self, work: impl FnMut(&mut State) -> Result<T, StateError>) -> Result<T, Error> {
        if !self.has_sled && self.recovery.state.is_none() {
            self.recovery.state = Some(State::open(&self.own_disk(), 0, || Ok(Index::default()))?);
        }
        self.recovery.with(work)
    }

    /// Ends the process at once.
    pub fn kill(&mut self) {
        self.recovery = IndexRecovery::new(self.own_disk(), 0);
        self.volume.machine().restart();
    }

    pub fn close(&mut self) {
        let next = IndexRecovery::new(self.own_disk(), 0);
        let recovery = std::mem::replace(&mut self.recovery, next);
        if self.has_sled {
            recovery.close();
        }
    }

    pub fn drop_index(&mut self) {
        files::remove(&index::path(self.root.path())).unwrap();
        self.has_sled = false;
    }

    pub fn cut_power(&mut self) {
        self.kill();
        self.volume.machine().cut_power();
    }

    /// One group commit, or one slice of a compaction.
    pub fn step(&mut self) -> Result<(), Error> {
        if self.random.random_ratio(1, 4) {
            return self.with(State::compact).map(drop);
        }
        if self.has_sled && self.random.random_ratio(1, 8) {
            return self.with(State::index);
        }
        self.write()
    }

    pub fn write(&mut self) -> Result<(), Error> {
        let mut after = self.model.clone();
        let writes: Vec<_> =
            (0..self.random.random_range(1..4)).map(|_| after.write(&mut self.random)).collect();
        let oldest = self.calls + 1;
        self.calls += writes.len() as u64;
        let calls = (oldest..)
            .zip(&writes)
            .map(|(call, (write, _))| (Some(Origin { handle: CALLER, call, oldest }), write));
        self.doubt = Some(after.clone());
        let answers = self.with(|state| state.write(calls.clone()))?;
        for (answer, (_, is_accepted)) in answers.into_iter().zip(&writes) {
            assert_eq!(answer.is_ok(), *is_accepted, "{:?}", answer.err());
        }
        self.model = after;
        self.doubt = None;
        Ok(())
    }

    pub fn steps(&mut self, count: usize) -> Result<(), Error> {
        (0..count).try_for_each(|_| self.step())
    }

    pub fn compact(&mut self) -> Result<(), Error> {
        while !self.with(State::compact)? {}
        Ok(())
    }

    /// Asserts that the store holds every acknowledged write, and all or nothing of a write in doubt.
    /// Whatever the store has returned once counts as acknowledged from then on.
    pub fn verify(&mut self) -> Result<(), Error> {
        let found = self.with(Model::of)?;
        if self.doubt.take().as_ref() != Some(&found) {
            assert_eq!(found, self.model);
        }
        self.model = found;
        Ok(())
    }

    /// A read-only state of the same store, with an index in memory.
    pub fn open_read_only(&self) -> Result<State, StateError> {
        let disk = self.own_disk().read_only(Error::Unusable("the store is read-only".into()));
        State::open(&disk, 0, || Ok(Index::default()))
    }

    pub fn check(&self) -> Result<Findings, Error> {
        check::examine(&self.own_disk(), self.root.path(), None)
    }

    /// Salvages the store, and reads the new one after a power cut.
    pub fn salvage(&self) -> (Findings, Model) {
        use crate::embedded::{copy::LogCopy, log::Log};

        let (into, before) = (self.disk(&self.path("salvaged")), self.volume.machine().contents());
        let mut copy = LogCopy::new(Log::open(&into).unwrap());
        let findings = check::examine(&self.own_disk(), self.root.path(), Some(&mut copy)).unwrap();
        let mut after = self.volume.machine().contents();
        after.retain(|path, _| !path.starts_with(&into.dir));
        assert!(before == after, "the salvage changed the original");

        self.volume.machine().cut_power();
        let model =
            State::open(&into, 0, || Ok(Index::default())).and_then(|mut state| Model::of(&mut state));
        (findings, model.map_err(Error::from).unwrap())
    }
}
