//! The task that looks after one resource.

use futures_util::future::select_all;
use rollbook_providers::KubeError;
use rollbook_workflows::kinds::instance_group::Observation;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use super::{Controller, Key, record::Inputs};
use crate::{
    limits::{CONTROLLER_PASS_PAUSE, CONTROLLER_RETRY, FIRST_RECHECK},
    prelude::*,
    server::lock,
};

pub struct Worker {
    pub controller: Arc<Controller>,
    pub key: Key,
    /// What the last drift check found.
    pub check: Option<DriftCheck>,
    /// When the next pass is due even if nothing has changed. That pass also checks for drift.
    pub due: Instant,
    /// How many such passes in a row have found something wrong that may mend itself.
    troubled_passes: u32,
}

pub struct DriftCheck {
    /// What was checked: the inputs, and the record's revision.
    pub subject: (Inputs, u64),
    pub result: std::result::Result<Observation, String>,
}

/// What follows a pass.
pub enum Next {
    /// Another pass, because this one has changed what it had read.
    Again,
    /// A wait until the worker is woken or due, or one of these changes happens in the store.
    Wait { changes: Vec<Until>, is_troubled: bool },
    /// Nothing, because the resource is gone.
    End,
}

pub type Result<T> = std::result::Result<T, Interruption>;

/// Why a pass did not reach its end.
pub enum Interruption {
    /// Somebody else has written what the pass was about to write.
    Conflict,
    Failure(String),
}

impl From<KubeError> for Interruption {
    fn from(error: KubeError) -> Self {
        if error.code() == Some(409) { Self::Conflict } else { Self::Failure(error.to_string()) }
    }
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        match error {
            Error::Engine(rollbook_engine::runtime::Error::Store(StoreError::Conflict(_))) => Self::Conflict,
            error => Self::Failure(error.to_string()),
        }
    }
}

impl Worker {
    pub fn new(controller: Arc<Controller>, key: Key) -> Self {
        Self { controller, key, check: None, due: Instant::now(), troubled_passes: 0 }
    }

    pub async fn run(mut self, mut wakes: mpsc::Receiver<()>) {
        let mut failures = 0;
        loop {
            _ = wakes.try_recv();
            let is_due = self.due <= Instant::now();
            let result = Box::pin(self.pass(is_due)).await;
            failures = if matches!(result, Err(Interruption::Failure(_))) { failures + 1 } else { 0 };
            match result {
                Ok(Next::Again) => continue,
                Ok(Next::End) if self.retire(&wakes) => return,
                Ok(Next::End) | Err(Interruption::Conflict) => {}
                Ok(Next::Wait { changes, is_troubled }) => {
                    self.schedule(is_due, is_troubled);
                    let store = self.controller.service.store();
                    tokio::select! {
                        _ = wakes.recv() => continue,
                        () = sleep_until(self.due) => continue,
                        _ = select_all(changes.into_iter().map(|change| store.wait(change))) => {}
                    }
                }
                Err(Interruption::Failure(error)) => {
                    if failures == 1 {
                        tracing::warn!("{}: {error}; still trying", self.key);
                    }
                    tokio::select! {
                        _ = wakes.recv() => {}
                        () = sleep(CONTROLLER_RETRY.pause(failures).into()) => {}
                    }
                }
            }
            sleep(CONTROLLER_PASS_PAUSE).await;
        }
    }

    /// Sets when the next pass is due. After trouble that is soon, and later each time that the trouble is still there.
    fn schedule(&mut self, was_due: bool, is_troubled: bool) {
        let (interval, now) = (self.controller.options.check_interval(), Instant::now());
        self.troubled_passes = if is_troubled { self.troubled_passes + u32::from(was_due) } else { 0 };
        if was_due {
            // The spread keeps the checks of many resources from coming at once.
            self.due = now + interval.mul_f64(rand::random_range(0.9..1.1));
        }
        if is_troubled {
            self.due = self.due.min(now + FIRST_RECHECK * (1 << self.troubled_passes.min(16)));
        }
    }

    /// Takes the worker off the list, unless it has been woken since its last pass.
    fn retire(&self, wakes: &mpsc::Receiver<()>) -> bool {
        let mut workers = lock(&self.controller.workers);
        wakes.is_empty() && workers.remove(&self.key).is_some()
    }
}
