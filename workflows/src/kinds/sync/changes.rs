//! Making a round's changes, a few at a time.

use super::{
    EntryEvent, KeySelector, Sync, SyncMachine, SyncRecord,
    difference::is_marked,
    events::{EntryChange, RemovalReason},
    record::{EntryState, Owned},
};
use crate::{
    effect::{Creation, ProviderOperation},
    prelude::*,
    provider::KEY_TAG,
    reconcile::{InFlight, QueuedChange},
    run::revise,
};

fn at(change: &EntryChange, found: Decision) -> Decision {
    found.under(Segment::Part(change.key())).under(Segment::Member(change.member().to_owned()))
}

impl SyncMachine {
    pub(super) fn apply_entry(
        &mut self,
        def: &Sync,
        at: &[Segment],
        event: &EntryEvent,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        let mut own = |owned: &mut _, join: &str, now: Option<Owned>| {
            revise(
                owned,
                &BTreeMap::from([(join.to_owned(), now)]),
                &SyncRecord::owned_prefix(&def.name),
                notes,
            );
        };
        if let EntryEvent::Retried { join } = event {
            own(&mut self.owned, join, None);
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
                self.changes.begin(change, stamp);
            }
            EntryEvent::Stopping {} => self.changes.get_mut(name)?.is_stopping = true,
            _ => {}
        }
        let flight = self.changes.get_mut(name)?.clone();
        let settled = stamp.time + def.target.settle;
        let (until, is_open) = match event {
            EntryEvent::Adding { .. } | EntryEvent::Removing { .. } | EntryEvent::Stopping {} => {
                (Some(settled + def.target.timeout), true)
            }
            EntryEvent::Failed { .. } | EntryEvent::Missed {} => (None, false),
            _ => (Some(settled), false),
        };
        let (join, standing) = match &flight.change {
            EntryChange::Add { join, key, .. } => {
                let key = key.clone().unwrap_or_default();
                let settled = match event {
                    EntryEvent::Failed { retry_at, .. } => {
                        (stamp.time + lag_after_failure(def)).min(*retry_at)
                    }
                    _ => stamp.time,
                };
                let failed = EntryState::Failed { key: key.clone(), settled };
                (join, until.map_or(failed, |until| EntryState::Adding { key, until }))
            }
            EntryChange::Remove { join, why: RemovalReason::Duplicate, .. } => (join, EntryState::Listed),
            // An entry that was left half made is still the sync's to finish, and nobody's maintenance.
            EntryChange::Remove { join, entry, .. }
                if *event == (EntryEvent::Missed {}) && is_marked(entry, "incomplete") =>
            {
                (join, EntryState::Removing { until: stamp.time, counted: None })
            }
            EntryChange::Remove { join, why, .. } => {
                let counted = why.is_counted().then_some(flight.began.time);
                // A removal that failed may have been made all the same, so the brake goes on counting it.
                let until = until.or(matches!(event, EntryEvent::Failed { .. }).then_some(stamp.time));
                (join, until.map_or(EntryState::Listed, |until| EntryState::Removing { until, counted }))
            }
        };
        let last_good =
            if let EntryChange::Add { member, .. } = &flight.change { Some(member.clone()) } else { None };
        own(
            &mut self.owned,
            join,
            Some(Owned { member: flight.change.member().to_owned(), standing, last_good }),
        );
        if is_open {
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
        self.changes.back_off(&flight.change, error, retry_at, stamp);
        Ok(())
    }
}

/// How long a failed create's entry may take to show, and a second create would double it. An entry that has
/// its member's id cannot be there twice, so there the default `settle` is not waited out.
fn lag_after_failure(def: &Sync) -> Period {
    let may_double = def.entry_key != KeySelector::Id || def.target.is_known_to_lag;
    if may_double && !def.target.deduplicates { def.target.settle } else { Period::default() }
}

impl SyncMachine {
    pub(super) fn decide_change(&self, def: &Sync, scope: Scope, directive: Directive) -> Option<Decision> {
        if directive.stop_mode == StopMode::Abort {
            let flight = self.changes.in_flight.values().find(|flight| !flight.is_stopping)?;
            return Some(at(&flight.change, Decision::stop(EntryEvent::Stopping {})));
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
        Some(at(change, Decision::open(event, Intent::Effect, Presence::Urgent)))
    }

    pub(super) fn consult_change(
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
        let effect_request = |renderer: Renderer| {
            let (member, operation) = match change {
                EntryChange::Add { member, .. } => {
                    (member, creation(def, scope, member, key).map(ProviderOperation::Create))
                }
                EntryChange::Remove { entry, .. } => {
                    (entry, Ok(ProviderOperation::Destroy { member: entry.clone(), is_replaced: false }))
                }
            };
            let number =
                key.rsplit_once('-').and_then(|(_, number)| number.parse().ok()).unwrap_or(began.seq);
            let scope = Scope { member: Some(member), ..renderer.scope };
            Renderer { scope, key: number, attempt: failures + 1, ..renderer }.provide(&def.target, operation)
        };
        query.reply_with(scope, effect_request, |ending| {
            let Ending::Outcome(outcome) = ending else { return None };
            let event = match outcome {
                Outcome::Done(_) if matches!(change, EntryChange::Add { .. }) => EntryEvent::Added {},
                Outcome::Done(_) => EntryEvent::Removed {},
                Outcome::Failed { output, .. } => {
                    let was_sent = matches!(change, EntryChange::Add { member, .. } if creation(def, scope, member, key).is_ok());
let lag = if was_sent {
                        lag_after_failure(def)
                    } else {
                        Period::default()
                    };
                    let retry_at =
                        scope.run.now + def.target.retry.pause(failures + 1).max(lag);
                    EntryEvent::Failed { error: outcome.error_message(), output: output.clone(), retry_at }
                }
                Outcome::NotStarted => EntryEvent::Missed {},
                Outcome::Unknown { reason, .. } => EntryEvent::Unknown { cause: reason.clone() },
                _ => EntryEvent::Unknown { cause: "it was stopped".into() },
            };
            Some(rollbook_engine::Conclusion::Event(event.into()))
        })
    }
}

pub fn creation(def: &Sync, scope: Scope, member: &Member, key: &str) -> Result<Creation, String> {
    let own =
        [(def.dialect.sync_tag(), def.name.as_str()), (def.dialect.source_tag(), &member.id), (KEY_TAG, key)];
    let tags = def
        .labels
        .clone()
        .into_iter()
        .chain(own.map(|(name, value)| (name.to_owned(), value.to_owned())))
        .collect();
    let spec = def.spec.render(member, scope.params)?;
    Ok(Creation {
        key: key.to_owned(),
        spec,
        tags,
        logical_id: None,
        member: Some(member.clone()),
        flavor: None,
    })
}
