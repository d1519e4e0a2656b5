//! Renews the holds that have a lease, for as long as a process drives the run.
//!
//! One effect renews them all, and is repeated without a record. It is prepared before its pause, so it only
//! extends what is in force, or it could bring back a hold that was released meanwhile. If it finds that a hold has
//! lapsed, the next renewal takes that again, without a pause.

use super::{AddressedHold, Run};
use crate::{
    prelude::*,
    steps::{LEASE, silence_comment},
};

/// The part of the run's address at which the renewal is open. The name is stored.
const RENEWAL: &str = "silences";

/// How often a lease is renewed in the time that it lasts.
const RENEWALS_PER_LEASE: u64 = 4;

/// What can happen to the renewal. This type is part of the stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaseEvent {
    Renewing {},
    Failed { error: String },
    Lapsed {},
    Recovered {},
    Stopped {},
}

impl Describe for LeaseEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Renewing {} => Description::Routine("renewing the silences"),
            Self::Failed { error } => news(format!("a silence could not be renewed, and may lapse: {error}")),
            Self::Lapsed {} => news("a silence has lapsed, and is set again"),
            Self::Recovered {} => news("all silences are being renewed again"),
            Self::Stopped {} => Description::Routine("no silence is left to renew"),
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Leases {
    /// The shortest lease in the run's definition, if it has any.
    shortest: Option<Period>,
    is_renewing: bool,
    is_failing: bool,
    pub has_lapsed: bool,
    /// The number of the last event that says how a renewal went.
    last_result: u64,
}

fn shortest_lease(def: &Definition) -> Option<Period> {
    let lease = |step: &Step| {
        if let Action::Silence(silence) = &step.task.action { Some(silence.lease) } else { None }
    };
    def.body.steps().filter_map(lease).chain(def.body.children().filter_map(shortest_lease)).min()
}

impl Leases {
    /// These leases, for a run that goes on with this definition.
    pub fn of(self, def: &Definition) -> Self {
        Self { shortest: shortest_lease(def), ..self }
    }

    pub fn apply(&mut self, event: &LeaseEvent, stamp: Stamp) {
        self.is_renewing = *event == LeaseEvent::Renewing {};
        if !self.is_renewing {
            self.is_failing = matches!(event, LeaseEvent::Failed { .. });
            self.has_lapsed = *event == LeaseEvent::Lapsed {};
            self.last_result = stamp.seq;
        }
    }
}

impl Run {
    pub(super) fn decide_renewal(&self) -> Option<Decision> {
        let Leases { shortest, is_renewing, .. } = self.leases;
        let is_holding = shortest.is_some() && self.status_flags().holding;
        let decision = match is_renewing {
            true if self.is_finished() || !is_holding && self.convergence() == Convergence::Converged => {
                Decision::abandon(LeaseEvent::Stopped {})
            }
            false if is_holding && self.ended().is_none() && self.lacking().is_none() => {
                Decision::open(LeaseEvent::Renewing {}, Intent::Effect, Presence::Background)
            }
            _ => return None,
        };
        Some(decision.under(Segment::Part(RENEWAL.into())))
    }

    /// Gives the renewal if that is what is open at an address, or says what its outcome means.
    pub(super) fn consult_renewal(&self, scope: Scope, at: &Address, query: WorkQuery) -> Option<WorkReply> {
        if !matches!(&at.0[..], [Segment::Part(part)] if part == RENEWAL) {
            return None;
        }
        let Leases { shortest, is_failing, has_lapsed, last_result, .. } = self.leases;
        let pause = Period::millis(shortest.unwrap_or_default().as_millis() / RENEWALS_PER_LEASE);
        let pauses_first = last_result > scope.run.attached.seq && !has_lapsed;
        let holds = || self.own_report(Detail::All, scope.run.now).holds.into_iter();
        let renew_all = |renderer: Renderer| {
            let renewals = holds().filter_map(|held| {
                let at = held.at.join(Segment::Part(LEASE.into()));
                match self.machine.consult(
                    self.definition(),
                    scope,
                    &at.0,
                    WorkQuery::Effect(&at, renderer.context),
                )? {
                    WorkReply::Effect(renewal) => Some(renewal),
                    WorkReply::Conclusion(_) => None,
                }
            });
            let all = EffectRequest::Many(renewals.collect());
            if pauses_first { EffectRequest::Later(pause, all.into()) } else { all }
        };
        query.reply_with(scope, renew_all, |ending| {
            let outcomes =
                if let Ending::Outcome(Outcome::Many(outcomes)) = ending { &outcomes[..] } else { &[] };
            let failure = outcomes.iter().find(|outcome| matches!(outcome, Outcome::Failed { .. }));
            let missing = BTreeSet::from_iter(outcomes.iter().filter_map(|outcome| match outcome {
                Outcome::Done(output) if !output.stdout.is_empty() => Some(&output.stdout),
                _ => None,
            }));
            let is_missing = |held: AddressedHold| {
                !held.is_releasing && missing.contains(&silence_comment(scope.run, &held.at))
            };
            let event = match failure {
                _ if shortest.is_none() => LeaseEvent::Stopped {},
                _ if !missing.is_empty() && holds().any(is_missing) => LeaseEvent::Lapsed {},
                Some(failure) if !is_failing => LeaseEvent::Failed { error: failure.error_message() },
                None if is_failing || has_lapsed => LeaseEvent::Recovered {},
                _ => return Some(Conclusion::Again(if pauses_first { Period::default() } else { pause })),
            };
            Some(Conclusion::Event(event.into()))
        })
    }
}
