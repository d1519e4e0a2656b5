//! Renews the holds that have a lease, for as long as a process drives the run.
//!
//! One effect renews them all, and is repeated without a record. It only extends what is in force, so it cannot bring
//! back a hold that was released while it was under way.

use super::Run;
use crate::{prelude::*, steps::LEASE};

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
    Recovered {},
    Stopped {},
}

impl Describe for LeaseEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Renewing {} => Description::Routine("renewing the silences"),
            Self::Failed { error } => news(format!("a silence could not be renewed, and may lapse: {error}")),
            Self::Recovered {} => news("the silences are being renewed again"),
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

    pub fn apply(&mut self, event: &LeaseEvent) {
        self.is_renewing = *event == LeaseEvent::Renewing {};
        if !self.is_renewing {
            self.is_failing = matches!(event, LeaseEvent::Failed { .. });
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
        let renew_all = |renderer: Renderer| {
            let holds = self.own_report(Detail::All, scope.run.now).holds.into_iter();
            let renewals = holds.filter_map(|held| {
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
            EffectRequest::Many(renewals.collect())
        };
        query.reply_with(scope, renew_all, |ending| {
            let outcomes =
                if let Ending::Outcome(Outcome::Many(outcomes)) = ending { &outcomes[..] } else { &[] };
            let failure = outcomes.iter().find(|outcome| matches!(outcome, Outcome::Failed { .. }));
            Some(match (failure, self.leases.is_failing, self.leases.shortest) {
                (.., None) => Conclusion::Event(LeaseEvent::Stopped {}.into()),
                (Some(failure), false, _) => {
                    Conclusion::Event(LeaseEvent::Failed { error: failure.error_message() }.into())
                }
                (None, true, _) => Conclusion::Event(LeaseEvent::Recovered {}.into()),
                (.., Some(lease)) => {
                    Conclusion::Again(Period::millis(lease.as_millis() / RENEWALS_PER_LEASE))
                }
            })
        })
    }
}
