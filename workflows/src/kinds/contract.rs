//! What each kind of run implements.
//!
//! | Trait | Implemented by | In the kind's | Answers |
//! |---|---|---|---|
//! | [`Spec`] | the definition | `definition.rs` | what it locks, whether it loops, and what it is made of |
//! | [`Kind`] | the machine | `machine.rs` | what an event changes, and what to do next |
//! | [`Rollback`] | the machine, if it can undo | `machine.rs` | whether and how to undo |
//! | [`Inspect`] | the machine | `status.rs` | what `status` and `list` show |
//! | [`Preview`] | the definition | `plan.rs` | what `plan` shows |
//!
//! Only what most kinds lack altogether has a default.

use crate::{
    aws::Access,
    kinds::instance_group::rules::InstanceGroupState,
    permits::Permits,
    prelude::*,
    provider::Provider,
    run::{KindCheckpoint, Progress, Signal},
};

/// Turns a document into a checked definition.
pub(crate) type Loader = fn(&mut Library, &Document, &Includer) -> Result<Definition, Problem>;

/// A kind's stored definition.
pub trait Spec {
    /// How the rest of rollbook must treat its runs.
    fn traits(&self) -> KindTraits;

    /// The name of the lock that lets one run at a time change its fleet or its target.
    fn lock(&self) -> Option<String>;

    /// Every step graph, member source and provider in it. Those of its children are not included.
    fn parts(&self) -> Vec<DefinitionPart<'_>>;

    /// The definition that it starts runs of, if it is a schedule.
    fn scheduled(&self) -> Option<&Definition> {
        None
    }

    /// The name that its file gives, if its run has a name of its own.
    fn written_name(&self) -> Option<&str> {
        self.scheduled().map(|definition| definition.name.as_str())
    }

    /// What in its files has no effect, though it seems to.
    fn warnings(&self) -> &[String] {
        &[]
    }

    /// What `validate` prints in place of the stored definition, for a kind whose format is another system's.
    fn resolved(&self) -> Option<&Value> {
        None
    }

    /// The hash that its instances are tagged with, if it makes instances from one spec.
    fn instance_hash(&self) -> Option<&str> {
        None
    }
}

/// The facts about a kind that shared code acts on.
#[derive(Debug, Clone, Copy)]
pub struct KindTraits {
    /// The word after `kind:`.
    pub name: &'static str,
    /// Set if a run goes on for ever. Its id is then the definition's name with this suffix, so that two processes
    /// that start it at once come to the same id.
    pub looping_suffix: Option<&'static str>,
    /// True if it makes things that `destroy` can remove.
    pub owns_resources: bool,
    /// True if every run takes the members through its steps again. Other kinds only mend what differs.
    pub repeats_work: bool,
    /// True if it goes on with other work while a question waits for a person.
    pub works_while_waiting: bool,
    /// True if `cancel` removes what it owns.
    pub destroys_on_cancel: bool,
    /// True if other runs use its folder, also after its own run has ended.
    pub shares_folder: bool,
    /// True if its run puts something into force, which then needs no process. Whoever stores such a run also drives it
    /// that far.
    pub is_standing: bool,
    /// True if its run starts during a freeze.
    pub starts_in_freeze: bool,
    /// How it relates to the step that runs it as a child.
    pub as_child: ChildRole,
}

impl KindTraits {
    /// The traits of a kind whose runs end, own nothing and release their own holds.
    pub(crate) fn named(name: &'static str) -> Self {
        Self {
            name,
            looping_suffix: None,
            owns_resources: false,
            repeats_work: false,
            works_while_waiting: false,
            destroys_on_cancel: false,
            shares_folder: false,
            is_standing: false,
            starts_in_freeze: false,
            as_child: ChildRole::Independent,
        }
    }
}

/// How a child relates to the step that runs it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChildRole {
    /// It releases its own holds before it ends.
    Independent,
    /// Among a member's steps, it may end with holds still in force. They are then released with the member's own.
    SharesHolds,
    /// It takes or releases its step's hold, and has none of its own. Each attempt starts a new child. It never keeps
    /// its lock while it waits for a person, so a member that is under way can wait for that lock.
    ChangesHold,
}

/// One of the things that a definition is made of.
#[derive(Clone, Copy)]
pub enum DefinitionPart<'a> {
    /// A graph of steps.
    Steps(&'a Steps),
    /// A source of members.
    Source(&'a Source),
    /// A provider.
    Provider(&'a Provider),
    /// AWS, where the kind calls it directly.
    Aws(&'a Access),
}

/// A kind's state machine. The lock, the failure policy and the end of the run are left to [`Machine`].
pub(crate) trait Kind {
    /// Its stored definition.
    type Spec: Spec + Preview;

    fn new(def: &Self::Spec) -> Self;

    /// Folds an event into the state. Replay calls nothing else, so this must hold no policy.
    fn apply(
        &mut self,
        def: &Self::Spec,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied;

    /// Forgets its failures, because the step that runs it as a child is tried again.
    fn reopen(&mut self, def: &Self::Spec);

    /// The next event to record, or `None` while there is only waiting to do.
    fn decide(&self, def: &Self::Spec, scope: Scope, directive: Directive) -> Option<Decision>;

    /// Gives the effect for the work that is open at an address, or says what its outcome means.
    fn consult(&self, def: &Self::Spec, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply>;

    /// Whether it is busy, waiting, failing and so on. This is read after every event, so it must not scan a fleet.
    fn status_flags(&self) -> StatusFlags;

    /// True while it needs its lock to go on.
    fn wants_lock(&self, def: &Self::Spec, scope: Scope) -> bool;

    /// True once the run may end as a success. `holds` is what its parent wants done with its holds.
    fn is_done(&self, def: &Self::Spec, scope: Scope, holds: HoldPolicy) -> bool;

    /// Whether a kind that loops has reached its goal.
    fn convergence(&self) -> Convergence;

    /// True if it may have changed something that no release takes back.
    fn has_changed(&self, def: &Self::Spec) -> bool;

    /// Its rollback. A kind that has none is only stopped.
    fn rollback(&self) -> Option<&dyn Rollback<Self::Spec>>;

    /// True while what a standing kind has put into force stays so. See [`KindTraits::is_standing`].
    fn is_in_force(&self) -> bool {
        false
    }

    /// Answers a signal that has a meaning of its own for this kind. All others are left to the run.
    fn admit(&self, _def: &Self::Spec, _signal: &Signal) -> Option<Result<Vec<Decision>, Refusal>> {
        None
    }

    /// The permits that pass to the next definition's machine, because their members stay out without the run.
    fn lasting_permits(&mut self) -> Option<&mut Permits> {
        None
    }

    /// What a new machine needs in order to take this one's place, if a kind that loops is ready for that. `events`
    /// have been recorded since the last checkpoint, and should outweigh what another costs.
    fn checkpoint(&self, _events: u64) -> Option<KindCheckpoint> {
        None
    }

    /// Has a new machine go on from a [checkpoint](Self::checkpoint).
    fn restore(&mut self, _checkpoint: &KindCheckpoint) {}

    /// True if a child of it holds a lock that other members of its parent's rollout may need.
    fn child_has_lock(&self) -> bool {
        false
    }

    /// The key of the note that keeps its step's hold in force, once it has written that.
    fn claim(&self) -> Option<&str> {
        None
    }
}

/// How a kind takes its work back.
pub(crate) trait Rollback<S> {
    /// True once [`plan_undo`](Self::plan_undo) has been recorded.
    fn is_undoing(&self) -> bool;

    /// True if it has got far enough to have a plan, even one that only releases holds. Until then it is only stopped.
    fn can_plan_undo(&self, def: &S) -> bool;

    /// True if something that it did has an undo.
    fn is_undoable(&self, def: &S) -> bool;

    /// True if `on_failure: rollback` applies to a failure now.
    fn may_undo_by_itself(&self) -> bool;

    /// The event that starts the rollback.
    fn plan_undo(&self, def: &S) -> Option<Decision>;
}

/// What a kind's machine shows to people.
pub(crate) trait Inspect: Kind {
    /// Its share of the run's line in a list. That is stored with every commit, so this must be cheap.
    fn summary(&self, def: &Self::Spec) -> KindSummary;

    /// Adds its waits, holds, steps and members to a report.
    fn report(&self, def: &Self::Spec, scope: Scope, report: &mut Report);
}

/// A kind's share of a [`Summary`].
#[derive(Default)]
pub(crate) struct KindSummary {
    pub progress: Progress,
    /// How many members have failed, and how many were skipped, if the kind keeps count as it goes.
    pub failed_and_skipped: Option<(usize, usize)>,
    /// The state that another system would give it.
    pub provisioning: Option<InstanceGroupState>,
}

impl KindSummary {
    pub fn of(done: usize, total: usize) -> Self {
        Self { progress: Progress { done, total }, ..Self::default() }
    }
}

/// What a run of a definition would do.
pub(crate) trait Preview {
    /// Adds to the plan. It may read the world through the planner, and changes nothing.
    fn plan(&self, planner: &mut Planner, at: &Address, scope: Scope, certainty: Certainty);
}

/// Whether a run that loops has reached its goal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Convergence {
    /// It has work under way, or is of a kind that does not loop.
    Working,
    /// Nothing differs from its goal.
    Converged,
    /// A fault keeps it from its goal, and it goes on trying.
    Degraded,
}

impl Convergence {
    /// Whether it is in step with its goal, or `None` while it is working.
    pub fn is_in_step(self) -> Option<bool> {
        (self != Self::Working).then_some(self == Self::Converged)
    }
}

/// Every [`KindTraits::looping_suffix`]. A token with the role `run` cannot choose an id that ends in one.
pub const LOOPING_SUFFIXES: [&str; 6] = ["budget", "group", "nodegroup", "nodes", "schedule", "sync"];
