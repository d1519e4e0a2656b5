//! What every action declares, and what it implements.

use crate::{
    prelude::*,
    steps::{REQUEST_TIMEOUT, load::COMMAND_TIMEOUT},
};

/// An action. [`Attempt`] deals with backoff, probes and work that never started, before any of this is asked.
pub(crate) trait Perform {
    /// How the step graph, the loader and `plan` must treat it.
    fn traits(&self) -> ActionTraits<'_>;

    /// What a new attempt records and opens. An error fails the step.
    fn start(&self, attempt: Attempt) -> Result<Start, String>;

    /// The effect that the attempt has open, rendered afresh. An action that only opens timers has none.
    fn effect(&self, attempt: Attempt, renderer: Renderer) -> Option<EffectRequest>;

    /// What the end of that effect or timer means.
    fn conclude(&self, attempt: Attempt, ending: &Ending<Outcome>) -> Option<Conclusion<JobEvent>>;

    /// If the open effect changes something, how it was sent. A process that takes the run up after a crash then looks
    /// its result up, and renders nothing. With `None` the effect only reads, and is simply started again.
    fn recover(&self, job: &Job) -> Option<Channel>;
}

/// The facts about an action that shared code acts on. Start from one of the constructors.
#[derive(Clone, Copy, Default)]
pub(crate) struct ActionTraits<'a> {
    /// The field that names it in a step.
    pub keyword: &'static str,
    /// True if it changes nothing, and so can be repeated at any time.
    pub is_read_only: bool,
    /// True if it may take its member out of service.
    pub is_disruptive: bool,
    /// True if it may change something for good, so that only an `undo` takes it back.
    pub leaves_change: bool,
    /// True if a rollback deals with that change even without an `undo` on the step.
    pub is_undone_by_kind: bool,
    /// True if the member is gone once it has succeeded.
    pub destroys_member: bool,
    /// True if the steps after it make no sense without it, so that only the whole member can be skipped.
    pub is_essential: bool,
    /// True if it is a command, which outlives rollbook and leaves its result in the spool.
    pub is_command: bool,
    /// True if it runs on this host, where rollbook can see whether it is still running.
    pub is_local: bool,
    /// True if later steps can read what it printed.
    pub has_output: bool,
    /// True if its hold lapses unless it is renewed, and must end as soon as something may be broken.
    pub has_lease: bool,
    pub repeat: Repeat,
    /// With [`Repeat::AfterRestart`]: true if it also runs again before each retry of the step that relies on it.
    pub repeats_before_retry: bool,
    /// The time that one attempt has, unless its step says.
    pub default_timeout: Option<Period>,
    /// If its outcome is never in doubt, why. The loader gives this reason when it refuses `on_unknown`.
    pub never_unknown: Option<&'static str>,
    /// How it reaches AWS, if it does.
    pub aws: Option<&'a Access>,
}

/// When a step that has succeeded is run again, because what it made sure of may no longer be true.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Repeat {
    #[default]
    Never,
    /// When the hold that it follows is taken again, as a gate is.
    WithHold,
    /// Then too, and after a restart or an answer before any change that relies on it. A drain is: meanwhile the
    /// node may have been uncordoned, or the kubeconfig may name another cluster.
    AfterRestart,
    /// Before each disruptive step of its member, for as long as its hold is in force. A withdrawal is, because a load
    /// balancer that reloads forgets it.
    BeforeEachDisruption,
}

impl ActionTraits<'_> {
    pub fn is_lasting_disruption(&self) -> bool {
        self.is_disruptive && self.leaves_change
    }

    /// An action that asks the outside something, and changes nothing.
    pub fn read(keyword: &'static str) -> Self {
        Self { keyword, is_read_only: true, default_timeout: Some(REQUEST_TIMEOUT), ..Self::default() }
    }

    /// An action that only waits, for as long as it takes.
    pub fn wait(keyword: &'static str) -> Self {
        let never_unknown = Some("waiting has no unknown outcome");
        Self { default_timeout: None, never_unknown, ..Self::read(keyword) }
    }

    /// A request that may disrupt its member, and change it for good.
    pub fn change(keyword: &'static str) -> Self {
        Self { is_read_only: false, is_disruptive: true, leaves_change: true, ..Self::read(keyword) }
    }

    /// A command, which may do anything.
    pub fn command(keyword: &'static str) -> Self {
        Self { is_command: true, default_timeout: Some(COMMAND_TIMEOUT), ..Self::change(keyword) }
    }
}

/// How an attempt begins. All but `opens` is recorded in [`JobEvent::Started`].
#[derive(Default)]
pub(crate) struct Start {
    /// The effect or timer to open. A wait for a time of day is an `Intent::Alarm`, counted from `wall_clock()`.
    pub opens: Option<(Intent, Presence)>,
    /// When the attempt is over, in the run's own time.
    pub deadline: Option<Time>,
    /// What a person is asked.
    pub question: Option<String>,
    /// The parameters of a child.
    pub params: BTreeMap<String, String>,
    /// The key of a create.
    pub key: Option<String>,
}

impl Start {
    pub fn effect(presence: Presence) -> Self {
        Self { opens: Some((Intent::Effect, presence)), ..Self::default() }
    }

    /// An attempt that something else ends, unless its deadline comes first.
    pub fn expiring(deadline: Option<Time>) -> Self {
        let opens = deadline.map(|deadline| (Intent::Timer(deadline), Presence::Background));
        Self { opens, deadline, ..Self::default() }
    }
}
