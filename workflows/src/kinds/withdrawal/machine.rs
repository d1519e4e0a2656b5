//! The child of a `withdraw` step: claims the member at hand, and makes one round for its sync.
//!
//! The claim comes before the round, and the round needs the target's lock. So a round that could add the
//! member has ended before this one looks, and every later one sees the claim.

use rollbook_engine::Note;

use super::Withdrawal;
use crate::{
    aws::instance_of,
    kinds::sync::{Head, SyncEvent, SyncMachine, SyncMode, SyncRecord},
    prelude::*,
    reconcile::at_observation,
    run::{Context, RunEvent, RunFacts, note, parse, present},
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WithdrawalMachine {
    is_return: bool,
    #[serde(default)]
    enrolls: bool,
    is_finding: bool,
    /// The sync, once it has been looked for.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    found: Option<Option<Box<Head>>>,
    /// Why the sync's record could not be read.
    error: Option<String>,
    claim: Option<String>,
    sync: SyncMachine,
}

impl WithdrawalMachine {
    /// The sync to make a round for, unless it is missing or destroyed.
    fn head(&self) -> Option<&Head> {
        self.found.as_ref()?.as_deref().filter(|head| !head.is_destroyed && self.claim.is_some())
    }

    /// A sync of EC2 instances knows a node by the instance under it.
    fn id_in_sync(&self, member: &Member) -> String {
        let is_ec2 = matches!(&self.found, Some(Some(head)) if head.definition.members.capabilities().lists_ec2_instances);
        let provider_id = member.text("provider_id").filter(|_| is_ec2);
        provider_id.as_deref().and_then(instance_of).unwrap_or(&member.id).to_owned()
    }

    /// Runs `visit` as the sync itself would see things.
    fn as_sync<T>(&self, scope: Scope, visit: impl FnOnce(&Head, SyncMode, Scope) -> Option<T>) -> Option<T> {
        let (head, id) = (self.head()?, self.id_in_sync(scope.member?));
        let facts = RunFacts { folder: &head.folder, ..*scope.run };
        let mode = match (self.is_return, self.enrolls) {
            (false, _) => SyncMode::Withdraw(&id),
            (true, false) => SyncMode::Return(&id),
            (true, true) => SyncMode::Enroll(&id),
        };
        visit(head, mode, Scope { member: scope.member, ..Scope::new(&facts, &head.params) })
    }
}

impl Kind for WithdrawalMachine {
    type Spec = Withdrawal;

    fn convergence(&self) -> Convergence {
        Convergence::Working
    }

    /// The release of its step's hold takes back all that it does.
    fn has_changed(&self, _: &Withdrawal) -> bool {
        false
    }

    fn rollback(&self) -> Option<&dyn Rollback<Withdrawal>> {
        None
    }
    fn new(def: &Withdrawal) -> Self {
        Self { is_return: def.is_return, enrolls: def.enrolls, ..Self::default() }
    }

    fn apply(
        &mut self,
        _: &Withdrawal,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        match (event, &self.found) {
            (Event::Sync(SyncEvent::Claimed { claim, id }), _) => {
                notes.push(note(claim.clone(), Some(id)));
                self.claim = Some(claim.clone());
            }
            (Event::Sync(SyncEvent::Unclaimed { claim }), _) => {
                self.claim = Some(claim.clone());
                self.forget_hold(notes);
            }
            (Event::Sync(SyncEvent::Found { sync }), _) => {
                (self.found, self.is_finding) = (Some(sync.clone()), false)
            }
            (_, Some(Some(head))) => return self.sync.apply(&head.definition, at, event, stamp, notes),
            (Event::Sync(SyncEvent::Failed { error }), _) => {
                (self.error, self.is_finding) = (Some(error.clone()), false)
            }
            _ => self.is_finding = matches!(event, Event::Sync(SyncEvent::Looking { .. })),
        }
        Ok(())
    }

    /// Forgets a failure to read the record, for another attempt.
    fn reopen(&mut self, _: &Withdrawal) {
        self.error = None;
    }

    fn status_flags(&self) -> StatusFlags {
        self.sync.status_flags() | StatusFlags { busy: self.is_finding, ..StatusFlags::default() }
    }

    fn wants_lock(&self, _: &Withdrawal, _: Scope) -> bool {
        self.head().is_some() && self.sync.wants_lock_in(SyncMode::Once)
    }

    fn is_done(&self, _: &Withdrawal, _: Scope, _: HoldPolicy) -> bool {
        self.found.is_some()
            && self.claim.is_some()
            && (self.head().is_none() || self.sync.is_done_in(SyncMode::Once))
    }

    fn decide(&self, def: &Withdrawal, scope: Scope, directive: Directive) -> Option<Decision> {
        let id = self.id_in_sync(scope.member?);
        let claim = SyncRecord::claim_key(&def.sync, scope.run.uid, &id);
        Some(match (&self.found, &self.claim) {
            _ if self.is_finding => {
                return directive
                    .is_winding_up()
                    .then(|| at_observation(Decision::abandon(SyncEvent::Dropped {})));
            }
            (Some(_), Some(_)) => {
                return self.as_sync(scope, |head, mode, scope| {
                    self.sync.decide_in(&head.definition, mode, scope, directive)
                });
            }
            _ if directive.stop_mode != StopMode::Continue => return None,
            _ if let Some(error) = &self.error => Decision::record(RunEvent::Failing {
                cause: format!("the record of sync {} could not be read: {error}", def.sync),
            }),
            (None, _) => at_observation(Decision::open(
                SyncEvent::Looking { locked: false },
                Intent::Effect,
                scope.presence_of_wait(),
            )),
            _ if self.is_return => Decision::record(SyncEvent::Unclaimed { claim }),
            (Some(None), _) => Decision::record(RunEvent::Failing {
                cause: format!("no sync named {} has run with this store", def.sync),
            }),
            _ => Decision::record(SyncEvent::Claimed { claim, id }),
        })
    }

    fn consult(&self, def: &Withdrawal, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        if self.is_finding {
            return query.reply_with(
                scope,
                |_| EffectRequest::Notes(SyncRecord::head_key(&def.sync)),
                |ending| {
                    let Ending::Outcome(outcome) = ending else { return None };
                    let found = match outcome {
                        Outcome::Notes(notes) => notes
                            .get("")
                            .map(|text| parse(&SyncRecord::head_key(&def.sync), text))
                            .transpose(),
                        _ => Err(outcome.error_message()),
                    };
                    let event = found
                        .map_or_else(|error| SyncEvent::Failed { error }, |sync| SyncEvent::Found { sync });
                    Some(Conclusion::Event(event.into()))
                },
            );
        }
        self.as_sync(scope, |head, mode, scope| {
            let WorkQuery::Effect(address, context) = query else {
                return self.sync.consult_in(&head.definition, mode, scope, at, query);
            };
            let value = |name: &String| Some((name.clone(), context.variable?(name)?));
            let context = Context {
                secrets: head.secrets.iter().filter_map(value).collect(),
                accounts: head.accounts.clone(),
                ..context.clone()
            };
            match head.secrets.iter().find(|name| !context.secrets.contains_key(*name)) {
                Some(name) if at.len() == 1 => {
                    let lacking = format!(
                        "sync {} needs the secret {name}, which is not set in the environment",
                        def.sync
                    );
                    query.reply(scope, |_| Err(lacking), |_| None::<Event>)
                }
                _ => self.sync.consult_in(
                    &head.definition,
                    mode,
                    scope,
                    at,
                    WorkQuery::Effect(address, &context),
                ),
            }
        })
    }

    fn forget_hold(&self, notes: &mut Notes) {
        notes.extend(self.claim.clone().map(|key| Note { key, text: None }));
    }
}

impl Inspect for WithdrawalMachine {
    fn summary(&self, _: &Withdrawal) -> KindSummary {
        KindSummary::default()
    }

    fn report(&self, _: &Withdrawal, _: Scope, report: &mut Report) {
        self.sync.report_waits(report);
    }
}
