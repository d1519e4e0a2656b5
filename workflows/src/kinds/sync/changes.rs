//! Makes a round's changes to the target, a few at a time.

use super::{
    EntryChange, EntryEvent, EntryState, KeySelector, Owned, RemovalReason, Sync, SyncMachine, SyncRecord,
    difference::is_marked,
};
use crate::{
    effect::{Creation, ProviderOperation},
    prelude::*,
    provider::KEY_TAG,
    reconcile::{InFlight, QueuedChange},
    run::revise,
};

impl SyncMachine {
    pub(super) fn apply_entry(
        &mut self,
        def: &Sync,
        at: &[Segment],
        event: &EntryEvent,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        let prefix = SyncRecord::owned_prefix(&def.name);
        if let EntryEvent::Retried { join } = event {
            self.retried.insert(join.clone(), self.reconciler.observed.time);
            self.reconciler.wake();
            return Ok(());
        }
        let [_, Segment::Part(name)] = at else { return Err(illegal("a sync")) };
        match event {
            EntryEvent::Adding { .. } | EntryEvent::Removing { .. } => {
                let next = self.changes.pending.front().filter(|change| change.key() == *name);
                let mut change = next.ok_or_else(|| illegal("a sync with no such change"))?.clone();
                if let (EntryChange::Add { key, .. }, EntryEvent::Adding { key: sent }) = (&mut change, event)
                {
                    *key = Some(sent.clone());
                }
                self.retried.remove(change.join());
                self.changes.begin(change, stamp);
            }
            EntryEvent::Stopping {} => self.changes.get_mut(name)?.is_stopping = true,
            _ => {}
        }
        let in_flight = self.changes.get_mut(name)?.clone();
        let owned = owned_after(def, &in_flight, event, stamp.time);
        let change = BTreeMap::from([(in_flight.change.join().clone(), Some(owned))]);
        revise(&mut self.owned, &change, &prefix, notes);
        if event.is_open() {
            return Ok(());
        }
        self.changes.end(name)?;
        // Even a change that succeeded backs off, in case the listing goes on asking for it.
        let (error, retry_at) = match (event, self.changes.attempts(name)) {
            (EntryEvent::Missed {}, _) => return Ok(()),
            (EntryEvent::Failed { error, retry_at, .. }, _) => (Some(error.clone()), *retry_at),
            (_, 0) => (None, stamp.time),
            (_, attempts) => (None, stamp.time + def.target.retry.pause(attempts)),
        };
        self.changes.back_off(&in_flight.change, error, retry_at, stamp);
        Ok(())
    }

    pub(super) fn decide_change(&self, def: &Sync, scope: Scope, directive: Directive) -> Option<Decision> {
        if directive.stop_mode == StopMode::Abort {
            let running = self.changes.in_flight.values().find(|it| !it.is_stopping)?;
            return Some(at_change(&running.change, Decision::stop(EntryEvent::Stopping {})));
        }
        if directive.stop_mode != StopMode::Continue || self.changes.in_flight.len() >= def.max_parallel {
            return None;
        }
        let change = self.changes.pending.front()?;
        let event = match change {
            EntryChange::Add { key, .. } => EntryEvent::Adding {
                key: key.clone().unwrap_or_else(|| format!("{}-{}", scope.run.uid, scope.run.head + 1)),
            },
            EntryChange::Remove { entry, .. } => EntryEvent::Removing { entry: entry.id.clone() },
        };
        Some(at_change(change, Decision::open(event, Intent::Effect, Presence::Urgent)))
    }

    /// Gives the effect of the change with this name, or says what its outcome means.
    pub fn consult_change(
        &self,
        def: &Sync,
        scope: Scope,
        name: &str,
        query: WorkQuery,
    ) -> Option<WorkReply> {
        let InFlight { change, began, .. } = self.changes.in_flight.get(name)?;
        let key = if let EntryChange::Add { key: Some(key), .. } = change { key.as_str() } else { "" };
        let failures = self.changes.attempts(name);
        if let WorkQuery::Lookup = query {
            return Some(def.target.capabilities().channel.into());
        }
        let operation = || match change {
            EntryChange::Add { member, .. } => {
                creation(def, scope, member, key).map(ProviderOperation::Create)
            }
            EntryChange::Remove { entry, .. } => {
                Ok(ProviderOperation::Destroy { member: entry.clone(), is_replaced: false })
            }
        };
        let effect_request = |renderer: Renderer| {
            let number = key.rsplit_once('-').and_then(|(_, number)| number.parse().ok());
            let scope = Scope { member: Some(change.item()), ..renderer.scope };
            let renderer =
                Renderer { scope, key: number.unwrap_or(began.seq), attempt: failures + 1, ..renderer };
            renderer.provide(&def.target, operation())
        };
        let is_addition = matches!(change, EntryChange::Add { .. });
        query.reply_with(scope, effect_request, |ending| {
            let Ending::Outcome(outcome) = ending else { return None };
            let event = match outcome {
                Outcome::Done(_) if is_addition => EntryEvent::Added {},
                Outcome::Done(_) => EntryEvent::Removed {},
                Outcome::Failed { output, .. } => {
                    // A create whose spec cannot be rendered was never sent.
                    let was_sent = is_addition && operation().is_ok();
                    let lag = if was_sent { lag_after_failure(def) } else { Period::default() };
                    let retry_at = scope.run.now + def.target.retry.pause(failures + 1).max(lag);
                    EntryEvent::Failed { error: outcome.error_message(), output: output.clone(), retry_at }
                }
                Outcome::NotStarted => EntryEvent::Missed {},
                Outcome::Unknown { reason, .. } => EntryEvent::Unknown { cause: reason.clone() },
                _ => EntryEvent::Unknown { cause: "it was stopped".into() },
            };
            Some(Conclusion::Event(event.into()))
        })
    }
}

fn at_change(change: &EntryChange, decision: Decision) -> Decision {
    decision.under(Segment::Part(change.key())).under(Segment::Member(change.member().to_owned()))
}

/// What the record says of a change's entry after an event of that change.
fn owned_after(def: &Sync, in_flight: &InFlight<EntryChange>, event: &EntryEvent, now: Time) -> Owned {
    let InFlight { change, began, .. } = in_flight;
    // Until when the listing may not show the change. This is `None` if the change failed or never began.
    let until = match event {
        EntryEvent::Failed { .. } | EntryEvent::Missed {} => None,
        _ if event.is_open() => Some(now + def.target.settle + def.target.timeout),
        _ => Some(now + def.target.settle),
    };
    let state = match change {
        EntryChange::Add { key, .. } => {
            let key = key.clone().unwrap_or_default();
            let settled = match event {
                EntryEvent::Failed { retry_at, .. } => (now + lag_after_failure(def)).min(*retry_at),
                _ => now,
            };
            match until {
                Some(until) => EntryState::Adding { key, until },
                None => EntryState::Failed { key, settled },
            }
        }
        EntryChange::Remove { why: RemovalReason::Duplicate, .. } => EntryState::Listed,
        // An entry that was left half made is still the sync's to finish, and must not pass for one in maintenance.
        _ if *event == (EntryEvent::Missed {}) && is_marked(change.item(), "incomplete") => {
            EntryState::Removing { until: now, counted: None }
        }
        EntryChange::Remove { why, .. } => {
            let counted = why.is_counted().then_some(began.time);
            // A removal that failed may have been made all the same. So the brake goes on counting it, and does not
            // rely on the entry for as long as the listing may lag.
            let until =
                if matches!(event, EntryEvent::Failed { .. }) { Some(now + listing_lag(def)) } else { until };
            until.map_or(EntryState::Listed, |until| EntryState::Removing { until, counted })
        }
    };
    let last_good = if let EntryChange::Add { member, .. } = change { Some(member.clone()) } else { None };
    Owned { member: change.member().to_owned(), state, last_good }
}

/// How long the entry of a failed create may take to be listed, during which a second create could duplicate it.
fn lag_after_failure(def: &Sync) -> Period {
    if def.target.deduplicates { Period::default() } else { listing_lag(def) }
}

/// How long the listing may not show a change that failed and was made all the same.
/// An entry that has its member's id cannot be there twice, so for those the default `settle` is not waited out.
pub(super) fn listing_lag(def: &Sync) -> Period {
    let may_lag = def.entry_key != KeySelector::Id || def.target.is_known_to_lag;
    if may_lag { def.target.settle } else { Period::default() }
}

fn creation(def: &Sync, scope: Scope, member: &Member, key: &str) -> Result<Creation, String> {
    let mut tags = def.labels.clone();
    tags.insert(def.dialect.sync_tag().into(), def.name.clone());
    tags.insert(def.dialect.source_tag().into(), member.id.clone());
    tags.insert(KEY_TAG.into(), key.into());
    let spec = def.spec.render(member, scope.params)?;
    Ok(Creation { key: key.into(), spec, tags, logical_id: None, member: Some(member.clone()), flavor: None })
}
