//! Gives a request for permits the real store, clocks and effects, and has inherited holds released.

use chrono::Utc;
use rollbook_engine::{
    Actor, CheckedNote, Core, Standing, Time,
    internal::{Waiter, uptime, versioned_notes, waiters, write_notes},
    runtime::{self, Conduct, Executor, Reader, Session},
};
use rollbook_storage::{Error as StoreError, RunId, internal::Until};
use rollbook_workflows::{
    effect::{EffectRequest, Outcome},
    permits::{Outside, ProcessId, RunCondition, VersionedNotes},
    run::{self, Run, Signal, SignalTarget, Submission},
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

/// Has an ended run release its holds on a member, with its own folder and secrets. Returns why any is still in force.
///
/// This drives that run unless another process does. So it must not be dropped, which would leave the run leased.
pub async fn release_holds(
    executor: Arc<HostExecutor>,
    run: RunId,
    member: String,
    heir: String,
) -> Result<Option<String>, runtime::Error> {
    let store = executor.store.clone();
    let reader = match Reader::<Run>::load(store.clone(), &run).await {
        // A run is only pruned once it has no holds.
        Err(runtime::Error::Store(StoreError::Pruned(_))) => return Ok(None),
        reader => reader?,
    };
    let target = SignalTarget { member: Some(member.clone()), all: true, ..SignalTarget::default() };
    let by =
        Actor::new(heir.clone(), Some(format!("run {heir} has taken {member} over, and found it healthy")));
    match runtime::signal(reader, Signal::Release { target, forget: false }, by, false).await {
        // The holds are gone, or are being released already.
        Ok(_) | Err(runtime::Error::Refused(_)) => {}
        Err(error) => return Err(error),
    }
    let reader = loop {
        match Session::<Run>::acquire(store.clone(), &run).await {
            Ok(session) => {
                let conduct = Conduct::default();
                let leave = conduct.leave.clone();
                let observe =
                    |core: &Core<Run>, _: &[_]| _ = core.state().has_moved_on().then(|| leave.cancel());
                break runtime::drive(session, executor, conduct, observe).await?;
            }
            Err(runtime::Error::Store(StoreError::Driven { .. })) => {}
            Err(error) => return Err(error),
        }
        let reader = Reader::<Run>::load(store.clone(), &run).await?;
        let is_at_rest = reader.core().standing() != Standing::Working && reader.core().open().is_empty();
        // A rollback of that run would wait for the heir's permit, so the heir must not wait for its end.
        if is_at_rest || reader.core().state().has_moved_on() {
            break reader;
        }
        store.wait(Until::RunMoves { run: run.clone(), head: reader.core().head(), driven: true }).await?;
    };
    let status = Run::status(reader.core(), None, true, Utc::now());
    let hold = status.holds.into_iter().find(|hold| hold.member.as_ref() == Some(&member));
    Ok(hold.map(|hold| {
        hold.error.or(status.summary.waits_for).unwrap_or(format!("step {} still holds it", hold.step))
    }))
}
