//! One observation of both sides of a sync.

use super::{
    EntryState, Owned, Sampling, Sides, SyncDifference, SyncEvent, SyncMachine, SyncMode, SyncObservation,
    SyncRecord, SyncWithMode,
};
use crate::{
    effect::ProviderOperation,
    kinds::group::{RETIRED, recently_retired},
    prelude::*,
    reconcile::{LockNeed, LoopEvent, Policy, Reconcile, Reconciler},
};

/// How often a run that does not loop observes while it waits.
const POLL_INTERVAL: Period = Period::millis(500);

/// What an observation has read.
pub struct Listings<'a> {
    pub members: Result<Vec<Member>, String>,
    pub entries: &'a [Member],
    pub record: SyncRecord,
    /// The notes on the instances that groups have destroyed.
    pub retired: &'a BTreeMap<String, String>,
}

/// Both sides, compared with each other and with the record.
pub struct Comparison {
    pub members: Vec<Member>,
    pub record: SyncRecord,
    pub found: SyncDifference,
    /// Why the source cannot be listed. `found` then only restores the last good members.
    pub fault: Option<String>,
    /// What a person must answer before more than that is done.
    pub question: Option<String>,
}

impl Reconcile<SyncWithMode<'_>> for SyncMachine {
    /// `None` if a sample has left a doubt.
    type Observed = Option<SyncObservation>;

    fn reconciler(&self) -> &Reconciler {
        &self.reconciler
    }

    fn policy(&self, (def, mode): SyncWithMode, _: Scope) -> Policy {
        let is_looping = mode == SyncMode::Loop;
        Policy {
            is_looping,
            interval: if is_looping { def.every } else { POLL_INTERVAL },
            retry: def.target.retry,
            delay: Period::default(),
            lock: LockNeed::wanted_if(self.wants_lock_in(mode)),
            is_asking: self.is_asking(),
            is_background: false,
            is_done: self.is_done_in(mode),
            fatal_error: if is_looping { None } else { self.lasting_error(def.target.retry.attempts) },
        }
    }

    fn query(&self, (def, mode): SyncWithMode, renderer: Renderer) -> EffectRequest {
        let renderer = Renderer { scope: Scope { member: None, ..renderer.scope }, ..renderer };
        let source = if mode == SyncMode::Destroy { &Source::List(Vec::new()) } else { &def.members };
        let list = renderer.provide(&def.target, Ok(ProviderOperation::List(def.labels.clone())));
        let mut reads = vec![source.effect(renderer), list];
        match self.sampled_member(mode) {
            Some(id) => reads.extend(def.sample_reads(id)),
            None => reads.extend([SyncRecord::prefix(&def.name), RETIRED.into()].map(EffectRequest::Notes)),
        }
        EffectRequest::Many(reads)
    }

    fn observe(&self, sync: SyncWithMode, scope: Scope, outcome: &Outcome) -> Result<Self::Observed, String> {
        match self.sampled_member(sync.1) {
            Some(id) => Ok(self.observe_sample(sync, id, scope, outcome)),
            None => self.next_round(sync, scope, self.compare(sync, scope, outcome)?).map(Some),
        }
    }

    fn is_news(&self, _: SyncWithMode, _: Scope, observed: &Self::Observed) -> bool {
        let Some(SyncObservation { head, owned, changes, view }) = observed else { return true };
        head.is_some() || !owned.is_empty() || !changes.is_empty() || self.view.as_ref() != Some(view)
    }

    fn stored(event: LoopEvent<Self::Observed>) -> Event {
        Event::Sync(match event {
            LoopEvent::Started { locked } => SyncEvent::Looking { locked },
            LoopEvent::Drifted => SyncEvent::Drifted {},
            LoopEvent::Observed(Some(observed)) => SyncEvent::Read(observed.into()),
            LoopEvent::Observed(None) => SyncEvent::Inconclusive {},
            LoopEvent::Failed(error) => SyncEvent::Failed { error },
            LoopEvent::Dropped => SyncEvent::Dropped {},
        })
    }
}

impl SyncMachine {
    /// The member around which a sample is observed, if one is.
    fn sampled_member<'a>(&self, mode: SyncMode<'a>) -> Option<&'a str> {
        mode.member().filter(|_| self.sampling == Sampling::On)
    }

    /// Compares both sides, or says why one of them cannot be trusted.
    pub fn compare(&self, sync: SyncWithMode, scope: Scope, outcome: &Outcome) -> Result<Comparison, String> {
        let (def, _) = sync;
        let Outcome::Many(outcomes) = outcome else { return Err(outcome.error_message()) };
        let [source, target, Outcome::Notes(notes), Outcome::Notes(retired)] = &outcomes[..] else {
            return Err("the sync's record could not be read from the store".into());
        };
        let explain = |error| format!("the members could not be listed: {error}{}", advice(source, scope));
        let mut members = def.members.members(source).map_err(explain);
        let Outcome::Listed(entries) = target else {
            members?;
            return Err(format!("the target could not be listed: {}", target.error_message()));
        };
        let record = SyncRecord::read(notes)?;
        // The withdrawal has kept only its own member of a fixed list.
        if self.sampling == Sampling::GivenUp && def.members.fixed_members().is_some() {
            let listed = record.head.as_ref().and_then(|head| head.definition.members.fixed_members());
            members = Ok(listed.ok_or("the sync's source was changed while this step ran")?.to_vec());
        }
        self.compare_listings(sync, scope, Listings { members, entries, record, retired })
    }

    pub(super) fn compare_listings(
        &self,
        (def, mode): SyncWithMode,
        scope: Scope,
        Listings { members, entries, mut record, retired }: Listings,
    ) -> Result<Comparison, String> {
        // A retry is for the create that was asked about, and not for one that another run has sent since.
        for (join, asked) in &self.retried {
            if let Some(Owned { state: EntryState::Adding { until, .. }, .. }) = record.owned.get(join)
                && until <= asked
            {
                record.owned.remove(join);
            }
        }
        let retired = &recently_retired(retired, scope.run.now)?;
        let sides = Sides {
            members: members.as_deref().unwrap_or_default(),
            entries,
            record: &record,
            retired,
            is_destroying: mode == SyncMode::Destroy,
            params: scope.params,
            now: scope.run.now,
        };
        let may_restore = matches!(mode, SyncMode::Loop | SyncMode::Once) && def.is_own_record(&sides);
        let found = def.difference(&sides);
        let mismatch = def.mismatch(mode, &sides, &found);
        let mismatch = mismatch.filter(|it| self.confirmed.as_ref() != Some(&it.question));
        let is_target_trusted = !mismatch.as_ref().is_some_and(|it| it.is_about_target);
        let found = match &mismatch {
            None if members.is_ok() => found,
            _ if may_restore && is_target_trusted => def.restoration(&sides),
            _ => SyncDifference { owned: record.owned.clone(), ..SyncDifference::default() },
        };
        let (members, fault, question) = match members {
            Ok(members) => (members, None, mismatch.map(|it| it.question)),
            Err(error)
                if found.additions.is_empty() && found.arriving.is_empty() && found.owned == record.owned =>
            {
                return Err(error);
            }
            Err(error) => (Vec::new(), Some(error), None),
        };
        Ok(Comparison { members, record, found, fault, question })
    }
}

/// What to add to the error of a source that refuses its credentials. A process reads its secrets only at its start.
fn advice(outcome: &Outcome, scope: Scope) -> String {
    let is_unauthorized = matches!(outcome, Outcome::Failed { code: Some(401 | 403), .. });
    if !is_unauthorized || scope.run.secrets.is_empty() || scope.run.is_planning {
        return String::new();
    }
    format!(
        "; to renew {}, restart the rollbook process that is running this",
        scope.run.secrets.join(" or ")
    )
}
