//! The child of a `withdraw` step: claims the member at hand, and makes one round for its sync.
//!
//! The claim comes before the round, and the round needs the target's lock. So a round that could add the
//! member has ended before this one observes, and every later one sees the claim.

use rollbook_engine::Note;

use super::Withdrawal;
use crate::{
    aws::instance_of,
    kinds::sync::{Head, SyncEvent, SyncMachine, SyncMode, SyncRecord, SyncWithMode},
    prelude::*,
    reconcile::at_observation,
    run::{Context, RunEvent, RunFacts, note, parse, present},
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WithdrawalMachine {
    /// Copied from the definition that this machine was made from. A step passes its own child's definition to every
    /// later call, even while the machine is the one for the step's release.
    is_return: bool,
    enrolls: bool,
    /// True while the sync's record is being read.
    is_finding: bool,
    /// The head of the sync's record, once that has been read. The inner `None` means that there is no such sync.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    found: Option<Option<Box<Head>>>,
    /// Why the sync's record could not be read.
    error: Option<String>,
    /// The key of the claim's note, once that has been written or removed.
    claim: Option<String>,
    sync: SyncMachine,
}

impl Kind for WithdrawalMachine {
    type Spec = Withdrawal;

    fn new(def: &Withdrawal) -> Self {
        Self { is_return: def.is_return, enrolls: def.enrolls, ..Self::default() }
    }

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
                notes.push(Note { key: claim.clone(), text: None });
            }
            (Event::Sync(SyncEvent::Found { sync }), _) => {
                if sync.as_ref().is_some_and(|head| self.samples(head)) {
                    self.sync = SyncMachine::sampling();
                }
                self.found = Some(sync.clone());
                self.is_finding = false;
            }
            (_, Some(Some(head))) => return self.sync.apply(&head.definition, at, event, stamp, notes),
            (Event::Sync(SyncEvent::Failed { error }), _) => {
                self.error = Some(error.clone());
                self.is_finding = false;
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
        let has_claimed = self.found.is_some() && self.claim.is_some();
        has_claimed && (self.head().is_none() || self.sync.is_done_in(SyncMode::Once))
    }

    fn decide(&self, def: &Withdrawal, scope: Scope, directive: Directive) -> Option<Decision> {
        let id = self.id_in_sync(scope.member?);
        let claim = SyncRecord::claim_key(&def.sync, scope.run.uid, &id);
        let fail = |cause| Some(Decision::record(RunEvent::Failing { cause }));
        if self.is_finding {
            let drop = at_observation(Decision::abandon(SyncEvent::Dropped {}));
            return if directive.is_winding_up() { Some(drop) } else { None };
        }
        if self.found.is_some() && self.claim.is_some() {
            return self.as_sync(scope, |sync, scope| self.sync.decide_in(sync, scope, directive));
        }
        if directive.stop_mode != StopMode::Continue {
            return None;
        }
        if let Some(error) = &self.error {
            return fail(format!("the record of sync {} could not be read: {error}", def.sync));
        }
        let find = SyncEvent::Looking { locked: false };
        match &self.found {
            None => Some(at_observation(Decision::open(find, Intent::Effect, scope.presence_of_wait()))),
            Some(_) if self.is_return => Some(Decision::record(SyncEvent::Unclaimed { claim })),
            Some(None) => fail(format!("no sync named {} has run with this store", def.sync)),
            Some(Some(_)) => Some(Decision::record(SyncEvent::Claimed { claim, id })),
        }
    }

    fn consult(&self, def: &Withdrawal, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        if self.is_finding {
            let key = SyncRecord::head_key(&def.sync);
            let conclude = |ending: &Ending<Outcome>| {
                let found = match ending {
                    Ending::Outcome(Outcome::Notes(notes)) => {
                        notes.get("").map(|it| parse(&key, it)).transpose()
                    }
                    Ending::Outcome(outcome) => Err(outcome.error_message()),
                    _ => return None,
                };
                let event = match found {
                    Ok(head) => SyncEvent::Found { sync: head.map(|head| self.abridged(head, scope).into()) },
                    Err(error) => SyncEvent::Failed { error },
                };
                Some(Conclusion::Event(event.into()))
            };
            return query.reply_with(scope, |_| EffectRequest::Notes(key.clone()), conclude);
        }
        let head = self.head()?;
        self.as_sync(scope, |sync, scope| {
            let WorkQuery::Effect(address, context) = query else {
                return self.sync.consult_in(sync, scope, at, query);
            };
            // The sync's effects get the sync's own secrets and AWS accounts, not those of this run.
            let value = |name: &String| Some((name.clone(), context.variable?(name)?));
            let secrets = head.secrets.iter().filter_map(value).collect();
            let context = Context { secrets, accounts: head.accounts.clone(), ..context.clone() };
            let unset = head.secrets.iter().find(|name| !context.secrets.contains_key(*name));
            if let (Some(name), [_]) = (unset, at) {
                let owner = &def.sync;
                let error =
                    format!("sync {owner} needs the secret {name}, which is not set in the environment");
                return query.reply(scope, |_| Err(error), |_| None::<Event>);
            }
            self.sync.consult_in(sync, scope, at, WorkQuery::Effect(address, &context))
        })
    }

    fn claim(&self) -> Option<&str> {
        self.claim.as_deref()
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

impl WithdrawalMachine {
    /// The sync to make a round for, unless it is missing or destroyed.
    fn head(&self) -> Option<&Head> {
        self.found.as_ref()?.as_deref().filter(|head| !head.is_destroyed && self.claim.is_some())
    }

    /// True if the rounds observe only a sample of the sync. One that enrolls must see every member.
    fn samples(&self, head: &Head) -> bool {
        head.suits_samples && !self.enrolls
    }

    /// The head as the run records it. If a fixed list were kept whole, the log would have it twice for each member.
    fn abridged(&self, mut head: Head, scope: Scope) -> Head {
        if self.samples(&head)
            && let Source::List(members) = &mut head.definition.members
        {
            members.retain(|member| scope.member.is_some_and(|own| own.id == member.id));
        }
        head
    }

    /// The member's id in the sync. A sync of EC2 instances knows a node by the instance under it.
    fn id_in_sync(&self, member: &Member) -> String {
        let source = self.found.iter().flatten().next().map(|head| &head.definition.members);
        let is_ec2 = source.is_some_and(|source| source.capabilities().lists_ec2_instances);
        let provider_id = if is_ec2 { member.text("provider_id") } else { None };
        provider_id.as_deref().and_then(instance_of).unwrap_or(&member.id).to_owned()
    }

    /// Runs `visit` in the scope that the sync's own run would have.
    fn as_sync<T>(&self, scope: Scope, visit: impl FnOnce(SyncWithMode, Scope) -> Option<T>) -> Option<T> {
        let (head, id) = (self.head()?, self.id_in_sync(scope.member?));
        let facts = RunFacts { folder: &head.folder, files: head.files.as_ref(), ..*scope.run };
        let mode = match (self.is_return, self.enrolls) {
            (false, _) => SyncMode::Withdraw(&id),
            (true, false) => SyncMode::Return(&id),
            (true, true) => SyncMode::Enroll(&id),
        };
        visit((&head.definition, mode), Scope { member: scope.member, ..Scope::new(&facts, &head.params) })
    }
}
