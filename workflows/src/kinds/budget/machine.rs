//! The run of a standing budget.
//!
//! | Stage | Open work | Next |
//! |---|---|---|
//! | idle | | listing |
//! | listing | a read of the members, which shows that the source works and gives a cluster's scope | published, or failed |
//! | published | | announcing |
//! | announcing | the writes that make runs under way ask again | in force, or failed |
//! | in force | | listing, if its folder has moved |
//! | failed | | idle, after `retry` or a restart |
//!
//! A cancel withdraws the budget. A new definition does not: the old one stays in force until the new one is published.

use super::{BudgetEvent, StandingBudget};
use crate::{
    permits::{BudgetEntry, budget_notes},
    prelude::*,
    run::{Signal, note},
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
enum BudgetStage {
    #[default]
    Idle,
    Listing,
    Published,
    Announcing,
    InForce,
    Failed(String, Stamp),
    Withdrawn,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BudgetMachine {
    stage: BudgetStage,
    entry: BudgetEntry,
    /// The folder in which the published budget's commands run.
    folder: String,
}

impl Kind for BudgetMachine {
    type Spec = StandingBudget;

    fn new(_: &StandingBudget) -> Self {
        Self::default()
    }

    fn apply(
        &mut self,
        def: &StandingBudget,
        _: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        let (Event::Budget(event), keys) = (event, budget_notes(&def.name)) else {
            return Err(illegal("a budget"));
        };
        self.stage = match event {
            BudgetEvent::Listing {} => BudgetStage::Listing,
            BudgetEvent::Failed { error } => BudgetStage::Failed(error.clone(), stamp),
            BudgetEvent::Dropped {} => BudgetStage::Idle,
            BudgetEvent::Published { scope, submission } => {
                self.entry.run.clone_from(&submission.id);
                self.entry.scope.clone_from(scope);
                self.folder.clone_from(&submission.folder);
                notes.extend([note(keys.definition, Some(submission)), note(keys.entry, Some(&self.entry))]);
                BudgetStage::Published
            }
            BudgetEvent::Announcing {} => BudgetStage::Announcing,
            BudgetEvent::Announced {} => BudgetStage::InForce,
            BudgetEvent::Confirmed { gone } => {
                self.entry.gone.extend(gone.iter().map(|id| (id.clone(), stamp.seq)));
                notes.push(note(keys.entry, Some(&self.entry)));
                BudgetStage::InForce
            }
            BudgetEvent::Withdrawn {} => {
                notes.extend(keys.all().map(|key| Note { key, text: None }));
                BudgetStage::Withdrawn
            }
        };
        Ok(())
    }

    /// A budget is never a child.
    fn reopen(&mut self, _: &StandingBudget) {}

    fn decide(&self, _: &StandingBudget, scope: Scope, directive: Directive) -> Option<Decision> {
        let open = |event| Some(Decision::open(event, Intent::Effect, Presence::Patient));
        match &self.stage {
            BudgetStage::Withdrawn => None,
            BudgetStage::Listing | BudgetStage::Announcing => {
                directive.is_winding_up().then(|| Decision::abandon(BudgetEvent::Dropped {}))
            }
            _ if directive.is_winding_up() => {
                (!scope.run.is_redefined).then(|| Decision::record(BudgetEvent::Withdrawn {}))
            }
            _ if directive.stop_mode != StopMode::Continue => None,
            BudgetStage::Failed(_, since) if since.seq > scope.run.epoch => None,
            BudgetStage::InForce if self.folder == scope.run.folder => None,
            BudgetStage::Idle | BudgetStage::Failed(..) | BudgetStage::InForce => {
                open(BudgetEvent::Listing {})
            }
            BudgetStage::Published => open(BudgetEvent::Announcing {}),
        }
    }

    fn consult(
        &self,
        def: &StandingBudget,
        scope: Scope,
        _: &[Segment],
        query: WorkQuery,
    ) -> Option<WorkReply> {
        let is_listing = matches!(self.stage, BudgetStage::Listing);
        let effect = |renderer: Renderer| {
            if is_listing {
                def.members.effect(renderer)
            } else {
                EffectRequest::Announce(Some(def.name.clone()))
            }
        };
        query.reply_with(scope, effect, |ending| {
            let event = match ending {
                Ending::Outcome(outcome) if is_listing => match def.listed(outcome) {
                    Ok(members) => BudgetEvent::Published {
                        scope: def.scope_of(&members),
                        submission: published(def, scope),
                    },
                    Err(error) => {
                        BudgetEvent::Failed { error: format!("the members could not be listed: {error}") }
                    }
                },
                Ending::Outcome(Outcome::Done(_)) => BudgetEvent::Announced {},
                Ending::Outcome(outcome) => BudgetEvent::Failed { error: outcome.error_message() },
                _ => return None,
            };
            Some(Conclusion::Event(event.into()))
        })
    }

    fn admit(&self, _: &StandingBudget, signal: &Signal) -> Option<Result<Vec<Decision>, Refusal>> {
        match signal {
            Signal::Pause => {
                Some(Err(Refusal("a budget cannot be paused; `rollbook cancel` ends it".into())))
            }
            Signal::Answer { verb: Verb::Skip, target } if self.is_in_force() => {
                Some(Ok(vec![Decision::record(BudgetEvent::Confirmed {
                    gone: vec![target.member.clone()?],
                })]))
            }
            _ => None,
        }
    }

    fn status_flags(&self) -> StatusFlags {
        let busy = matches!(self.stage, BudgetStage::Listing | BudgetStage::Announcing);
        StatusFlags { busy, waiting: matches!(self.stage, BudgetStage::Failed(..)), ..StatusFlags::default() }
    }

    fn is_in_force(&self) -> bool {
        matches!(self.stage, BudgetStage::InForce)
    }

    fn wants_lock(&self, _: &StandingBudget, _: Scope) -> bool {
        true
    }

    fn is_done(&self, _: &StandingBudget, _: Scope, _: HoldPolicy) -> bool {
        false
    }

    fn convergence(&self) -> Convergence {
        if self.is_in_force() { Convergence::Converged } else { Convergence::Working }
    }

    fn has_changed(&self, _: &StandingBudget) -> bool {
        false
    }

    fn rollback(&self) -> Option<&dyn Rollback<StandingBudget>> {
        None
    }
}

/// The submission from which others make the budget's checks.
fn published(def: &StandingBudget, scope: Scope) -> Box<Submission> {
    let bare = def.clone().definition();
    let (params, secrets) = (scope.params.clone(), scope.run.secrets.to_vec());
    let definition = Definition { params, secrets, files: scope.run.private_files(), ..bare };
    Submission::new(scope.run.id.into(), scope.run.uid.into(), definition, scope.run.folder.into()).into()
}

impl Inspect for BudgetMachine {
    fn summary(&self, _: &StandingBudget) -> KindSummary {
        KindSummary::default()
    }

    fn report(&self, def: &StandingBudget, _: Scope, report: &mut Report) {
        let is_published =
            matches!(self.stage, BudgetStage::Published | BudgetStage::Announcing | BudgetStage::InForce);
        if is_published && report.detail == Detail::All {
            report.kinds.standing_budget = Some(def.status());
        }
        if let BudgetStage::Failed(error, since) = &self.stage {
            let reason =
                format!("this definition is not in force, because {error}; any earlier one still is");
            report.ask(*since, reason, [(Verb::Retry, Decision::record(BudgetEvent::Dropped {}))]);
        }
    }
}
