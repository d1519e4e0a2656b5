//! Requests for permits. Each is the program's own procedure, which is suspended at every call that it makes to the
//! store or the world, so that other runs can act in between.

use std::{
    cell::{Cell, RefCell},
    pin::Pin,
    rc::Rc,
    task::{Context as TaskContext, Poll, Waker},
    time::Duration,
};

use rollbook_engine::{CheckedNote, Workflow, internal::Waiter};
use rollbook_workflows::{
    permits::{self, Outside, PermitCache, ProcessId, RunCondition, VersionedNotes},
    run::Context,
};

use super::{RunNumber, Simulation, process::full_context, task_state::TaskState};
use crate::{prelude::*, timings::READ, world::printed};

const LONGEST_CALL: Period = Period::millis(500);

type Call = Box<dyn FnOnce(&mut Simulation, &TaskInfo) -> Period>;

/// Passes calls from a suspended request to the simulation.
#[derive(Default)]
struct Link {
    /// The call that the request waits for. It returns how long it takes.
    call: RefCell<Option<Call>>,
    /// The true time and the system clock, as of the request's last move.
    clocks: Cell<(Time, Time)>,
}

/// A request that is under way.
pub struct Asking {
    info: TaskInfo,
    link: Rc<Link>,
    future: Pin<Box<dyn Future<Output = Outcome>>>,
}

impl Link {
    async fn call<T: 'static>(
        &self,
        takes: Period,
        call: impl FnOnce(&mut Simulation, &TaskInfo) -> T + 'static,
    ) -> T {
        let result = Rc::new(Cell::new(None));
        let slot = result.clone();
        self.call.replace(Some(Box::new(move |simulation, info| {
            slot.set(Some(call(simulation, info)));
            takes
        })));
        std::future::poll_fn(|_| result.take().map_or(Poll::Pending, Poll::Ready)).await
    }
}

impl Outside for Link {
    fn wall_clock(&self) -> Time {
        self.clocks.get().1
    }

    fn steady_clock(&self) -> Duration {
        Period::between(Time::default(), self.clocks.get().0).into()
    }

    async fn notes(&self, prefix: &str) -> Result<VersionedNotes, String> {
        let prefix = prefix.to_owned();
        Ok(self.call(Period::default(), move |simulation, _| simulation.store.versioned_notes(&prefix)).await)
    }

    async fn write(&self, notes: &[CheckedNote]) -> Result<bool, String> {
        let notes = notes.to_vec();
        Ok(self.call(Period::default(), move |simulation, _| simulation.store.write_checked(&notes)).await)
    }

    async fn lock_waiters(&self) -> Result<Vec<Waiter>, String> {
        Ok(self
            .call(Period::default(), |simulation, _| simulation.store.waiters.values().cloned().collect())
            .await)
    }

    async fn run(&self, id: &str) -> Option<RunCondition> {
        let id = id.to_owned();
        let condition = move |simulation: &mut Simulation, _: &TaskInfo| {
            let slot = &simulation.slots[simulation.find(&id)?];
            let state = slot.core.state().summary(slot.core.activity()).state;
            Some(RunCondition { state, is_driven: slot.process.is_some() })
        };
        self.call(Period::default(), condition).await
    }

    /// No command runs under a simulated permit.
    fn may_be_alive(&self, _: &ProcessId) -> bool {
        false
    }

    fn context(&self, submission: &Submission) -> Context {
        full_context(&submission.definition)
    }

    async fn read(&self, effect: EffectRequest) -> Outcome {
        self.call(READ, move |simulation, info| simulation.read(info, &effect)).await
    }
}

/// Whether an effect is carried out by [`perform`].
pub fn is_request(effect: &EffectRequest) -> bool {
    matches!(effect, EffectRequest::Permits(_) | EffectRequest::Freezes(_) | EffectRequest::Announce(_))
}

async fn perform(effect: EffectRequest, link: Rc<Link>, cache: Rc<PermitCache>) -> Outcome {
    let result = match effect {
        EffectRequest::Permits(request) => {
            Ok(Outcome::Answered(permits::ask(&request, &*link, &cache).await.into()))
        }
        EffectRequest::Freezes(scope) => {
            permits::frozen(&scope, &*link).await.map(|it| Outcome::Frozen(it.map(Box::new)))
        }
        EffectRequest::Announce(budget) => {
            permits::announce(budget.as_ref(), &*link, &cache).await.map(|()| printed(""))
        }
        _ => Err("it is no request for permits".into()),
    };
    result.unwrap_or_else(Outcome::failed)
}

impl Simulation {
    pub(super) fn begin_request(&self, info: &TaskInfo, effect: EffectRequest) -> Box<Asking> {
        let cache = self.slots[info.run].process.as_ref().map(|it| it.permits.clone()).unwrap_or_default();
        let link = Rc::<Link>::default();
        Asking { info: info.clone(), future: Box::pin(perform(effect, link.clone(), cache)), link }.into()
    }

    /// Lets a request go on to its next call, and makes that. Returns the outcome, or as the error what the call takes.
    pub(super) fn advance_request(&mut self, asking: &mut Asking) -> Result<Outcome, Period> {
        asking.link.clocks.set((self.now(), self.wall_clock()));
        if let Poll::Ready(outcome) = asking.future.as_mut().poll(&mut TaskContext::from_waker(Waker::noop()))
        {
            return Ok(outcome);
        }
        Err(asking.link.call.take().map_or(Period::default(), |call| call(self, &asking.info)))
    }

    pub(super) fn continue_request(&mut self, seq: u64, mut asking: Box<Asking>) {
        let run = asking.info.run;
        loop {
            let takes = match self.advance_request(&mut asking) {
                Ok(outcome) => return self.reply(run, seq, outcome, self.now()),
                Err(takes) => takes.max(self.delay(LONGEST_CALL)),
            };
            if takes > Period::default() {
                return self.set_state(run, seq, TaskState::Asking(asking), Some(self.now() + takes));
            }
        }
    }

    /// Has an ended run release its holds on a member. Returns the outcome once that run has done what it can.
    pub(super) fn release_inherited(&mut self, id: &str, member: &str, is_asked: bool) -> Option<Outcome> {
        let Some(run) = self.find(id) else { return Some(printed("")) };
        if !is_asked {
            self.count(Fault::Inherited);
            let target = SignalTarget { member: Some(member.into()), all: true, ..SignalTarget::default() };
            self.signal(run, Signal::Release { target, forget: false });
        }
        let has_moved_on =
            self.store.logs[run].inbox.is_empty() && self.core(run).state().has_moved_on(member);
        if !self.has_ended(run) && !has_moved_on {
            return None;
        }
        let hold = self.status(run).holds.into_iter().find(|hold| hold.member.as_deref() == Some(member));
        Some(hold.map_or(printed(""), |hold| Outcome::failed(hold.error.unwrap_or_default())))
    }

    /// The run with this id.
    pub(super) fn find(&self, id: &str) -> Option<RunNumber> {
        self.runs().find(|run| self.submission(*run).id == id)
    }

    /// The keys of the ledger's notes, other than the marker that the last freeze leaves.
    pub fn ledger_notes(&self) -> impl Iterator<Item = &String> {
        let is_of_ledger =
            |key: &&String| ["permits/", "list/", "budget/"].iter().any(|it| key.starts_with(it));
        self.store.notes.keys().filter(is_of_ledger).filter(|key| !key.ends_with("freeze/any"))
    }

    /// Gives back the permits that the run with this uid had taken before this simulation began.
    pub(crate) fn free_permits(&mut self, uid: &str) {
        self.store.notes.retain(|key, _| !permits::is_note_of(key, uid));
    }
}
