//! Gives a request for permits the real store, clocks and effects.

use chrono::Utc;
use rollbook_engine::{
    CheckedNote, Time,
    internal::{Waiter, uptime, versioned_notes, waiters, write_notes},
    runtime::{self, Executor},
};
use rollbook_storage::RunId;
use rollbook_workflows::{
    effect::{EffectRequest, Outcome},
    permits::{Outside, ProcessId, RunCondition, VersionedNotes},
    run::{self, Run, Submission},
};

use crate::{HostExecutor, command::Process, host_name, prelude::*};

/// Names the process with this id on this host, if it is running.
pub fn process_id(pid: u32) -> Option<ProcessId> {
    let Process { id, start_time, .. } = Process::inspect(pid.try_into().ok()?).filter(|it| it.running)?;
    Some(ProcessId { host: host_name(), pid: id, start_time })
}

/// Whether a process is still running. Nothing is known of one on another host.
pub fn is_alive(process: &ProcessId) -> Option<bool> {
    (process.host == host_name())
        .then(|| process.pid.try_into().ok().and_then(process_id).as_ref() == Some(process))
}

/// The executor, on behalf of one effect.
pub struct Asker<'a> {
    pub executor: &'a HostExecutor,
    pub ticket: &'a str,
    pub stop: &'a CancellationToken,
}

impl Outside for Asker<'_> {
    fn wall_clock(&self) -> Time {
        Utc::now()
    }

    fn steady_clock(&self) -> Duration {
        uptime()
    }

    async fn notes(&self, prefix: &str) -> Result<VersionedNotes, String> {
        versioned_notes(&*self.executor.store, prefix).await.map_err(|error| error.to_string())
    }

    async fn write(&self, notes: &[CheckedNote]) -> Result<bool, String> {
        write_notes(&*self.executor.store, notes).await.map_err(|error| error.to_string())
    }

    async fn lock_waiters(&self) -> Result<Vec<Waiter>, String> {
        waiters(&*self.executor.store).await.map_err(|error| error.to_string())
    }

    async fn run(&self, id: &str) -> Option<RunCondition> {
        let store = &self.executor.store;
        let info = store.info(&RunId(id.to_owned())).await.ok()?;
        // A suspended process, as after Ctrl-Z, keeps its lease and does no work.
        let is_driven = info.driver.is_some() && !store.is_driver_suspended(&info.id).await.ok()?;
        Some(RunCondition { state: runtime::summary::<Run>(&info).ok()?.state, is_driven })
    }

    fn may_be_alive(&self, process: &ProcessId) -> bool {
        is_alive(process) != Some(false)
    }

    fn context(&self, submission: &Submission) -> run::Context {
        crate::context(submission)
    }

    async fn read(&self, effect: EffectRequest) -> Outcome {
        self.executor.perform(self.ticket, None, effect, self.stop.clone()).await
    }
}
