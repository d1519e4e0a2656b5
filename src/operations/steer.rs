//! An operator's requests.

use std::path::Path;

use chrono::Utc;
use rollbook_engine::internal::unread_signals;
use rollbook_engine::{
    Actor, Workflow,
    runtime::{self, Delivery, Reader},
};
use rollbook_storage::{RunId, RunInfo};
use rollbook_workflows::run::{LockMemo, RollbackPlan, Run, Signal, SignalTarget, State, Summary, Verb};

use super::{Book, Order, RollbackQuery, Steered, real_folder};
use crate::error::Error;

/// What an operator can do to a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Pause,
    Resume,
    Cancel,
    Rollback,
    Release,
    Answer(Verb),
}

impl Action {
    /// The name of its command, and of its route.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::Cancel => "cancel",
            Self::Rollback => "rollback",
            Self::Release => "release",
            Self::Answer(verb) => verb.command(),
        }
    }

    /// The fields of an [`Order`] that mean something to it.
    pub fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Pause | Self::Cancel => &["reason"],
            Self::Resume => &["reason", "folder"],
            Self::Rollback => &["reason", "ignore_windows"],
            Self::Release => &["reason", "member", "step", "all", "forget"],
            Self::Answer(_) => &["reason", "wait", "member", "step", "all"],
        }
    }
}

impl Book {
    /// Records what `who` asks of a run.
    pub async fn steer(
        &self,
        run: &str,
        action: Action,
        order: Order,
        who: String,
    ) -> Result<Steered, Error> {
        let Order { reason, wait, member, step, all, forget, ignore_windows, folder } = order;
        let folder = folder.map(|folder| real_folder(Path::new(&folder))).transpose()?;
        let (info, by) = (self.find(run).await?, Actor::new(who, reason));
        if action == Action::Resume
            && folder.is_none()
            && let Some(steered) = merely_undriven(&info)
        {
            return Ok(steered);
        }
        let reader = self.read(&info.id).await?;
        let target = SignalTarget { waits: Vec::from_iter(wait), member, step, all };
        let signal = match action {
            Action::Resume => return Ok(steered(self.resume(info, reader, folder, by).await?)),
            Action::Pause => Signal::Pause,
            Action::Cancel => Signal::Cancel { gently: false },
            Action::Rollback => {
                let plan = reader.core().state().rollback_plan();
                self.vet_rollback(&info.id, &plan).await?;
                Signal::Rollback { ignore_windows }
            }
            Action::Release => Signal::Release { target, forget },
            Action::Answer(verb) => Signal::Answer { verb, target },
        };
        Ok(steered(self.signal(reader, signal, by).await?))
    }

    async fn resume(
        &self,
        info: RunInfo,
        reader: Reader<Run>,
        folder: Option<String>,
        by: Actor,
    ) -> Result<Delivery<Run>, Error> {
        let mut delivery = Delivery { reader, driver: info.driver, unread: false };
        if let Some(folder) =
            folder.filter(|folder| *folder != delivery.reader.core().state().latest().folder)
        {
            delivery = self.signal(delivery.reader, Signal::Move { folder }, by.clone()).await?;
        }
        let unread = unread_signals::<Run>(&*self.store, &info.id).await?;
        let is_about_to_pause =
            unread.iter().any(|(_, signal)| matches!(signal, Signal::Pause | Signal::Imported));
        let run = delivery.reader.core().state();
        // A driver that stays looks again for what the run lacks only when a signal comes.
        if run.is_paused()
            || is_about_to_pause
            || run.lacking().is_some() && delivery.driver.is_some() && !info.finished
        {
            delivery = self.signal(delivery.reader, Signal::Unpause, by).await?;
        }
        Ok(delivery)
    }

    pub async fn signal(
        &self,
        reader: Reader<Run>,
        signal: Signal,
        by: Actor,
    ) -> Result<Delivery<Run>, Error> {
        let signal = reader.core().state().pin(signal, Utc::now() - reader.core().clock_offset())?;
        // A run with nothing to stop or release ends on the spot, and needs no `resume` to let go of its fleet.
        let settle = matches!(signal, Signal::Cancel { .. });
        Ok(Box::pin(runtime::signal(reader, signal, by, settle)).await?)
    }

    /// What a rollback would do.
    pub async fn rollback_plan(&self, run: &str, query: &RollbackQuery) -> Result<RollbackPlan, Error> {
        let reader = self.read(&self.find(run).await?.id).await?;
        let plan = reader.core().state().rollback_plan();
        self.vet_rollback(reader.run(), &plan).await?;
        if query.vet {
            let signal = Signal::Rollback { ignore_windows: query.ignore_windows };
            reader.core().state().admit(&signal, Utc::now())?;
        }
        Ok(plan)
    }

    /// It is refused once a later run has changed one of the fleets.
    async fn vet_rollback(&self, run: &RunId, plan: &RollbackPlan) -> Result<(), Error> {
        for fleet in &plan.fleets {
            let memo = LockMemo::read(runtime::memo(&*self.store, fleet).await?.as_deref());
            if let Some(reason) = memo.forbids_rollback(fleet, &run.0) {
                return Err(Error::Conflict(reason));
            }
        }
        Ok(())
    }
}

/// A run that needs nothing but a driver. Whoever takes it up reads it, and a large one is slow to read twice.
fn merely_undriven(info: &RunInfo) -> Option<Steered> {
    let Summary { kind, state, .. } = runtime::summary::<Run>(info).ok()?;
    (state == State::Running && info.driver.is_none()).then(|| Steered {
        id: info.id.clone(),
        kind,
        state: State::Interrupted,
        driver: None,
        finished: false,
        unread: false,
    })
}

fn steered(Delivery { reader, driver, unread }: Delivery<Run>) -> Steered {
    let core = reader.core();
    let Summary { kind, state, .. } = core.state().summary(core.activity());
    let state = state.given(driver.is_some());
    Steered { id: reader.run().clone(), kind, state, driver, finished: core.state().is_finished(), unread }
}
