//! Keeps a run from starting during a freeze.
//!
//! Nearly always there is none, so a run does not look. Its first decision is committed on the condition that the note
//! [`FREEZE_MARKER`] is absent. Only if the store refuses that does the run read the freezes, until none holds it up.

use rollbook_engine::CheckedNote;

use crate::{
    permits::{FREEZE_MARKER, Freeze, FreezeScope},
    prelude::*,
};

/// The part of the run's address at which the freezes are read. The name is stored.
pub const FREEZE_PART: &str = "freeze";

const POLL_INTERVAL: Period = Period::seconds(1);

/// What can happen before a run starts. This type is part of the stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StartEvent {
    Checking {},
    Frozen { freeze: Freeze },
    Cleared {},
    Dropped {},
}

impl Describe for StartEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Checking {} => Description::Routine("checking for a freeze"),
            Self::Frozen { freeze } => news(format!("waiting: {}", freeze.describe())),
            Self::Cleared {} => Description::Routine("no freeze blocks the run"),
            Self::Dropped {} => Description::Routine("no longer checking for a freeze"),
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StartCheck {
    /// True once the run's machine has had an event, or no freeze was found.
    pub has_passed: bool,
    checking: Option<Stamp>,
    frozen: Option<(Freeze, Stamp)>,
}

fn here(decision: Decision) -> Decision {
    decision.under(Segment::Part(FREEZE_PART.into()))
}

impl StartCheck {
    pub fn new(def: &Definition) -> Self {
        Self { has_passed: def.body.traits().starts_in_freeze, ..Self::default() }
    }

    pub fn apply(&mut self, event: &StartEvent, stamp: Stamp) {
        self.checking = None;
        match event {
            StartEvent::Checking {} => self.checking = Some(stamp),
            StartEvent::Frozen { freeze } => self.frozen = Some((freeze.clone(), stamp)),
            StartEvent::Cleared {} | StartEvent::Dropped {} => self.frozen = None,
        }
        self.has_passed |= *event == StartEvent::Cleared {};
    }

    pub fn status_flags(&self) -> StatusFlags {
        StatusFlags {
            busy: self.checking.is_some(),
            waiting: self.frozen.is_some(),
            ..StatusFlags::default()
        }
    }

    /// The run's next decision. `machine` gives the one that it would make if there were no freezes.
    pub fn decide(&self, run: &RunFacts, machine: impl FnOnce() -> Option<Decision>) -> Option<Decision> {
        match self.checking {
            Some(began) if self.has_passed || began.seq < run.epoch => {
                Some(here(Decision::abandon(StartEvent::Dropped {})))
            }
            Some(_) => None,
            None if self.has_passed && self.frozen.is_some() => {
                Some(here(Decision::record(StartEvent::Dropped {})))
            }
            None if self.has_passed || run.is_redefined => machine(),
            None if run.outdated == 0 => {
                Some(machine()?.checking([CheckedNote::absent(FREEZE_MARKER.into())]))
            }
            None => {
                let presence = if self.frozen.is_some() { Presence::Background } else { Presence::Patient };
                Some(here(Decision::open(StartEvent::Checking {}, Intent::Effect, presence)))
            }
        }
    }

    pub fn consult(&self, fleet: Option<String>, scope: Scope, query: WorkQuery) -> Option<WorkReply> {
        let read =
            |_: Renderer| EffectRequest::Freezes(FreezeScope { fleet, broken: scope.run.freeze_broken });
        query.reply_with(scope, read, |ending| {
            let known = self.frozen.as_ref().map(|(freeze, _)| freeze);
            Some(match ending {
                Ending::Outcome(Outcome::Frozen(None)) => Conclusion::Event(StartEvent::Cleared {}.into()),
                Ending::Outcome(Outcome::Frozen(Some(freeze))) if known != Some(freeze) => {
                    Conclusion::Event(StartEvent::Frozen { freeze: (**freeze).clone() }.into())
                }
                _ => Conclusion::Again(POLL_INTERVAL),
            })
        })
    }

    pub fn report(&self, report: &mut Report) {
        if let Some((freeze, since)) = &self.frozen {
            report.frozen(*since, freeze);
        }
    }
}
