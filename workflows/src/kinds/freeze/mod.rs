//! The run of `rollbook freeze`. It keeps a note in the ledger until it is cancelled, or its time is over.
//!
//! | Stage | Open work | Next |
//! |---|---|---|
//! | idle | | announcing |
//! | announcing | the writes that make runs under way ask again | in force |
//! | in force | an alarm, if it has an end | lifted |
//!
//! Those who read the note know its end, so a freeze ends on time even if no process drives its run.

use crate::{
    permits::{FREEZE_MARKER, Freeze, freeze_key},
    prelude::*,
    run::{Signal, note},
};

/// A freeze as its run stores it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FreezeOrder {
    /// The one fleet that it is for.
    pub fleet: Option<String>,
    /// When it ends by itself.
    pub until: Option<Time>,
    /// Why it was set.
    pub reason: Option<String>,
}

impl FreezeOrder {
    /// The kind, and the name of its runs.
    pub const KIND: &str = "freeze";

    /// The definition of its run.
    pub fn definition(self) -> Definition {
        Definition::bare(Self::KIND.into(), Body::Freeze(self.into()))
    }
}

impl Spec for FreezeOrder {
    fn traits(&self) -> KindTraits {
        KindTraits { is_standing: true, starts_in_freeze: true, ..KindTraits::named(Self::KIND) }
    }

    fn lock(&self) -> Option<String> {
        None
    }

    fn parts(&self) -> Vec<DefinitionPart<'_>> {
        Vec::new()
    }
}

/// A freeze has no steps, and nothing can hold it up.
impl Preview for FreezeOrder {
    fn plan(&self, _: &mut Planner, _: &Address, _: Scope, _: Certainty) {}
}

/// What can happen to a freeze. This type is part of the stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the module's table explains the events")]
pub enum FreezeEvent {
    /// The freeze is in the ledger under this key, and the runs under way are being made to notice it.
    Announcing {
        note: String,
        freeze: Freeze,
    },
    Announced {},
    /// The run waits for the freeze's end.
    Waiting {
        until: Time,
    },
    Lifted {},
}

impl Describe for FreezeEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Announcing { freeze, .. } => news(freeze.describe()),
            Self::Announced {} => Description::Routine("the runs under way have been told"),
            Self::Waiting { .. } => Description::Routine("waiting for its end"),
            Self::Lifted {} => news("lifted"),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum FreezeStage {
    #[default]
    Idle,
    Announcing,
    InForce,
    AwaitingEnd,
    Lifted,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct FreezeMachine {
    stage: FreezeStage,
    /// The key of its note, and what that says.
    published: Option<(String, Freeze)>,
}

impl Kind for FreezeMachine {
    type Spec = FreezeOrder;

    fn new(_: &FreezeOrder) -> Self {
        Self::default()
    }

    fn apply(
        &mut self,
        _: &FreezeOrder,
        _: &[Segment],
        event: &Event,
        _: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        let Event::Freeze(event) = event else { return Err(illegal("a freeze")) };
        self.stage = match event {
            FreezeEvent::Announcing { note: key, freeze } => {
                notes.extend([note(key.clone(), Some(freeze)), note(FREEZE_MARKER.into(), Some(&true))]);
                self.published = Some((key.clone(), freeze.clone()));
                FreezeStage::Announcing
            }
            FreezeEvent::Announced {} => FreezeStage::InForce,
            FreezeEvent::Waiting { .. } => FreezeStage::AwaitingEnd,
            FreezeEvent::Lifted {} => {
                notes.extend(self.published.take().map(|(key, _)| Note { key, text: None }));
                FreezeStage::Lifted
            }
        };
        Ok(())
    }

    /// A freeze is never a child.
    fn reopen(&mut self, _: &FreezeOrder) {}

    fn decide(&self, def: &FreezeOrder, scope: Scope, directive: Directive) -> Option<Decision> {
        let FreezeOrder { fleet, until, reason } = def.clone();
        match self.stage {
            FreezeStage::Announcing | FreezeStage::AwaitingEnd if directive.is_winding_up() => {
                Some(Decision::abandon(FreezeEvent::Lifted {}))
            }
            FreezeStage::InForce if directive.is_winding_up() => {
                Some(Decision::record(FreezeEvent::Lifted {}))
            }
            FreezeStage::Idle if directive.stop_mode == StopMode::Continue => {
                let freeze =
                    Freeze { run: scope.run.id.into(), fleet, since: scope.run.submitted, until, reason };
                let event = FreezeEvent::Announcing { note: freeze_key(scope.run.uid), freeze };
                Some(Decision::open(event, Intent::Effect, Presence::Urgent))
            }
            FreezeStage::InForce => until.map(|until| {
                Decision::open(FreezeEvent::Waiting { until }, Intent::Alarm(until), Presence::Background)
            }),
            FreezeStage::Idle | FreezeStage::Announcing | FreezeStage::AwaitingEnd | FreezeStage::Lifted => {
                None
            }
        }
    }

    fn consult(&self, _: &FreezeOrder, scope: Scope, _: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        query.reply_with(
            scope,
            |_| EffectRequest::Announce(None),
            |ending| {
                Some(match ending {
                    Ending::Elapsed => Conclusion::Event(FreezeEvent::Lifted {}.into()),
                    Ending::Outcome(Outcome::Done(_)) => Conclusion::Event(FreezeEvent::Announced {}.into()),
                    _ => Conclusion::Again(Period::seconds(1)),
                })
            },
        )
    }

    fn admit(&self, _: &FreezeOrder, signal: &Signal) -> Option<Result<Vec<Decision>, Refusal>> {
        (*signal == Signal::Pause)
            .then(|| Err(Refusal("a freeze cannot be paused; `rollbook unfreeze` ends it".into())))
    }

    fn status_flags(&self) -> StatusFlags {
        let busy = matches!(self.stage, FreezeStage::Announcing | FreezeStage::AwaitingEnd);
        StatusFlags { busy, ..StatusFlags::default() }
    }

    fn is_in_force(&self) -> bool {
        matches!(self.stage, FreezeStage::InForce | FreezeStage::AwaitingEnd)
    }

    fn wants_lock(&self, _: &FreezeOrder, _: Scope) -> bool {
        true
    }

    fn is_done(&self, _: &FreezeOrder, _: Scope, _: HoldPolicy) -> bool {
        self.stage == FreezeStage::Lifted
    }

    fn convergence(&self) -> Convergence {
        Convergence::Working
    }

    fn has_changed(&self, _: &FreezeOrder) -> bool {
        false
    }

    fn rollback(&self) -> Option<&dyn Rollback<FreezeOrder>> {
        None
    }
}

impl Inspect for FreezeMachine {
    fn summary(&self, _: &FreezeOrder) -> KindSummary {
        KindSummary::default()
    }

    fn report(&self, _: &FreezeOrder, _: Scope, report: &mut Report) {
        if let Some((_, freeze)) = &self.published {
            let since = Stamp { seq: 1, time: freeze.since };
            report.add_wait(since, freeze.describe(), vec![freeze.fix()]);
        }
    }
}
