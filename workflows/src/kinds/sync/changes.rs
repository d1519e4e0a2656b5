//! Making a round's changes, a few at a time.

use std::collections::{BTreeMap, VecDeque};

use rollbook_engine::{Ending, Intent, Period, Presence, Segment};
use serde::{Deserialize, Serialize};

use super::{
    EntryEvent, KeySelector, Sync, SyncMachine, SyncRecord,
    difference::is_marked,
    events::{EntryChange, Why},
    machine::Failure,
    record::{EntryState, Owned},
};
use crate::{
    effect::{Channel, Creation, Outcome, ProviderOperation},
    members::Member,
    provider::KEY_TAG,
    run::{Applied, Ask, Drive, Move, Notes, Pace, Renderer, Reply, Scope, Stamp, illegal, revise},
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SyncRound {
    pub queue: VecDeque<EntryChange>,
    pub flying: BTreeMap<String, Flight>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Flight {
    pub change: EntryChange,
    key: String,
    began: Stamp,
    is_stopping: bool,
}

fn at(change: &EntryChange, found: Move) -> Move {
    found.under(Segment::Part(change.name())).under(Segment::Member(change.member().to_owned()))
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
            self.is_resting = false;
            return Ok(());
        }
        let [_, Segment::Part(name)] = at else { return Err(illegal("a sync")) };
        let flight = match event {
            EntryEvent::Adding { .. } | EntryEvent::Removing { .. } => {
                let change = self.round.queue.pop_front().filter(|change| change.name() == *name);
                let key = if let EntryEvent::Adding { key } = event { key.clone() } else { String::new() };
                change.map(|change| Flight { change, key, began: stamp, is_stopping: false })
            }
            _ => self.round.flying.remove(name),
        };
        let mut flight = flight.ok_or_else(|| illegal("a sync with no such change"))?;
        let settled = stamp.time + def.target.settle;
        let (until, is_open) = match event {
            EntryEvent::Adding { .. } | EntryEvent::Removing { .. } | EntryEvent::Stopping {} => {
                (Some(settled + def.target.timeout), true)
            }
            EntryEvent::Failed { .. } | EntryEvent::Missed {} => (None, false),
            _ => (Some(settled), false),
        };
        let key = flight.key.clone();
        let (join, standing) = match &flight.change {
            EntryChange::Add { join, .. } => {
                let settled = match event {
                    EntryEvent::Failed { retry_at, .. } => {
                        (stamp.time + lag_after_failure(def)).min(*retry_at)
                    }
                    _ => stamp.time,
                };
                let failed = EntryState::Failed { key: key.clone(), settled };
                (join, until.map_or(failed, |until| EntryState::Adding { key, until }))
            }
            EntryChange::Remove { join, why: Why::Duplicate, .. } => (join, EntryState::Listed),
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
        if !is_open && *event != (EntryEvent::Missed {}) {
            // Even a change that succeeded backs off, in case that the listing goes on asking for it.
            let failure = self
                .failing
                .entry(name.clone())
                .or_insert_with(|| Failure::new(flight.change.member(), stamp));
            failure.record(def, event, stamp);
        }
        flight.is_stopping |= *event == (EntryEvent::Stopping {});
        if is_open {
            self.round.flying.insert(name.clone(), flight);
        }
        Ok(())
    }
}

/// How long a failed create's entry may take to show, and a second create would double it. An entry that has
/// its member's id cannot be there twice, so there the default `settle` is not waited out.
fn lag_after_failure(def: &Sync) -> Period {
    let may_double = def.entry_key != KeySelector::Id || def.target.is_known_to_lag;
    if may_double && !def.target.deduplicates { def.target.settle } else { Period::default() }
}

impl SyncRound {
    pub fn decide(&self, def: &Sync, scope: Scope, drive: Drive) -> Option<Move> {
        if drive.pace == Pace::Abort {
            let flight = self.flying.values().find(|flight| !flight.is_stopping)?;
            return Some(at(&flight.change, Move::stop(EntryEvent::Stopping {})));
        }
        let change =
            self.queue.front().filter(|_| drive.pace == Pace::Go && self.flying.len() < def.max_parallel)?;
        let event = match change {
            EntryChange::Add { key, .. } => EntryEvent::Adding {
                key: key.clone().unwrap_or_else(|| format!("{}-{}", scope.run.uid, scope.run.head + 1)),
            },
            EntryChange::Remove { entry, .. } => EntryEvent::Removing { entry: entry.id.clone() },
        };
        Some(at(change, Move::open(event, Intent::Effect, Presence::Urgent)))
    }

    /// `failures` is how often a change has failed so far.
    pub fn consult(&self, def: &Sync, scope: Scope, name: &str, failures: u32, ask: Ask) -> Option<Reply> {
        let Flight { change, key, began, .. } = self.flying.get(name)?;
        if let Ask::Lookup = ask {
            return Some(Channel::of_provider(&def.target.backend).into());
        }
        let errand = |renderer: Renderer| {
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
        ask.reply_with(scope, errand, |ending| {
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
                    EntryEvent::Failed { error: outcome.complaint(), output: output.clone(), retry_at }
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
