//! An operator's requests.

use rollbook_engine::{
    internal::unread_signals,
    runtime::{self, Delivery},
};
use rollbook_workflows::run::{LockMemo, SignalTarget};

use super::{proposal::check_break_freeze, real_folder};
use crate::prelude::*;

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

    /// The fields of an [`Order`] that this action reads.
    pub fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Pause => &["reason"],
            Self::Cancel => &["reason", "destroys"],
            Self::Resume => &["reason", "folder", "break_freeze"],
            Self::Rollback => &["reason", "ignore_windows", "plan"],
            Self::Release => &["reason", "member", "step", "all", "forget"],
            Self::Answer(_) => &["reason", "wait", "waits", "member", "state", "step", "all"],
        }
    }
}

impl Service {
    /// Records what `who` asks of a run.
    pub async fn control(
        &self,
        run: &str,
        action: Action,
        order: Order,
        who: String,
    ) -> Result<Receipt, Error> {
        #[rustfmt::skip]
        let Order {
            reason, wait, waits, member, state, step, all, forget, ignore_windows, plan, destroys, folder, break_freeze,
        } = order;
        if state.is_some() && member.is_none() {
            return Err(Error::Usage("`state` is a member's state, so it needs `member`".into()));
        }
        check_break_freeze(break_freeze, &reason)?;
        let folder = folder.map(|folder| real_folder(Path::new(&folder))).transpose()?;
        let (info, by) = (self.find(run).await?, Actor::new(who, reason));
        if break_freeze && !info.finished {
            self.signal(self.read(&info.id).await?, Signal::BreakFreeze, by.clone()).await?;
        }
        if action == Action::Resume
            && folder.is_none()
            && let Some(receipt) = receipt_if_undriven(&info)
        {
            return Ok(receipt);
        }
        if let Some(member) = member.as_ref().filter(|_| action == Action::Answer(Verb::Skip)) {
            self.refuse_listed(&info.id, member).await?;
        }
        let reader = self.read(&info.id).await?;
        let target =
            SignalTarget { waits: wait.into_iter().chain(waits).collect(), member, step, all, state };
        let signal = match action {
            Action::Resume => return Ok(receipt(self.resume(info, reader, folder, by).await?)),
            Action::Pause => Signal::Pause,
            Action::Cancel if destroys.is_some_and(|it| it != reader.core().state().destroys_on_cancel()) => {
                let id = &info.id;
                return Err(Error::Conflict(format!(
                    "run {id} has changed, so a cancel no longer does what you were shown; check the \
                     run again"
                )));
            }
            Action::Cancel => Signal::Cancel { gently: false },
            Action::Rollback => {
                self.validate_rollback(&info.id, &reader.core().state().rollback_plan()).await?;
                Signal::Rollback { ignore_windows, plan }
            }
            Action::Release => Signal::Release { target, forget },
            Action::Answer(verb) => Signal::Answer { verb, target },
        };
        let mut delivery = self.signal(reader, signal, by).await?;
        // A cancel may have ended the run without any driver.
        if delivery.driver.is_none() {
            delivery.reader = self.tidied(delivery.reader).await;
        }
        Ok(receipt(delivery))
    }

    async fn resume(
        &self,
        info: RunInfo,
        reader: Reader<Run>,
        folder: Option<String>,
        by: Actor,
    ) -> Result<Delivery<Run>, Error> {
        let mut delivery = Delivery { reader, driver: info.driver, unread: false };
        if let Some(folder) = folder
            && Some(&*folder) != delivery.reader.core().state().latest().needed_folder()
        {
            delivery = self.signal(delivery.reader, Signal::Move { folder }, by.clone()).await?;
        }
        let unread = unread_signals::<Run>(&*self.store, &info.id).await?;
        let is_about_to_pause =
            unread.iter().any(|(_, signal)| matches!(signal, Signal::Pause | Signal::Imported));
        let run = delivery.reader.core().state();
        // A driver that stays checks again for what the run lacks only when a signal comes.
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
        let settle = matches!(signal, Signal::Cancel { .. } | Signal::Permit(_));
        Ok(Box::pin(runtime::signal(reader, signal, by, settle)).await?)
    }

    /// What a rollback would do.
    pub async fn rollback_plan(&self, run: &str, query: &RollbackQuery) -> Result<RollbackPlan, Error> {
        let reader = self.read(&self.find(run).await?.id).await?;
        let plan = reader.core().state().rollback_plan();
        self.validate_rollback(reader.run(), &plan).await?;
        if query.vet {
            let signal = Signal::Rollback { ignore_windows: query.ignore_windows, plan: None };
            reader.core().state().admit(&signal, Utc::now())?;
        }
        Ok(plan)
    }

    /// Refuses a rollback if a later run has changed one of the fleets.
    async fn validate_rollback(&self, run: &RunId, plan: &RollbackPlan) -> Result<(), Error> {
        for fleet in &plan.fleets {
            let memo = LockMemo::read(runtime::memo(&*self.store, fleet).await?.as_deref());
            if let Some(reason) = memo.forbids_rollback(fleet, &run.0) {
                return Err(Error::Conflict(reason));
            }
        }
        Ok(())
    }
}

/// The receipt for a run that only needs a driver. It is made from the summary, since the driver will load the run
/// anyway and a large run is slow to load twice.
fn receipt_if_undriven(info: &RunInfo) -> Option<Receipt> {
    let Summary { kind, state, .. } = runtime::summary::<Run>(info).ok()?;
    if state != State::Running || info.driver.is_some() {
        return None;
    }
    let (id, state) = (info.id.clone(), State::Interrupted);
    Some(Receipt { id, kind, state, driver: None, finished: false, unread: false })
}

pub(super) fn receipt(Delivery { reader, driver, unread }: Delivery<Run>) -> Receipt {
    let core = reader.core();
    let Summary { kind, state, .. } = core.state().summary(core.activity());
    let state = state.given(driver.is_some());
    Receipt { id: reader.run().clone(), kind, state, driver, finished: core.state().is_finished(), unread }
}
