//! A Deckhouse node group: looks at the cluster, makes one round of changes, and looks again.
//!
//! | From | Event | To |
//! |---|---|---|
//! | idle | looking | looking |
//! | looking | read | a round of changes; with none to make, at rest |
//! | looking, at rest, without the lock | drifted | idle, wanting the lock |
//! | looking | failed | idle; after the last attempt, a run that does not loop fails |
//! | a round | the end of its last change but for drains, or dropped | idle |
//!
//! Beside that, a group for each zone keeps the machines. The zones only move while the last look has found the
//! right cluster, and only take a machine down while the node group's budget has a place for it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rollbook_engine::{Intent, Period, Presence, Retry, Segment, Time};
use serde::{Deserialize, Serialize};

use super::{
    NodeGroup, NodeGroupEvent,
    events::NodeGroupObservation,
    observe::cluster_key,
    rules::{ClusterChange, ClusterView},
};
use crate::{
    kinds::group::{DESTROY_STEP, Group, GroupMachine},
    limits::PARALLEL_STEPS,
    reconcile::{LOOK, Trouble, here},
    run::{
        Applied, Ask, Drive, Event, Holds, Move, Notes, Pace, Pulse, Purpose, Reply, RunEvent, Scope, Stamp,
        illegal, note,
    },
    steps::JobEvent,
};

const ATTEMPTS: u32 = 3;
const BACKOFF: Retry = Retry::endless(Period::seconds(1), Period::seconds(60));

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NodeGroupMachine {
    /// Whether the look under way, if there is one, began under the lock.
    pub(super) look: Option<bool>,
    /// Whether the last look found nothing to begin, and nothing has happened since.
    pub(super) is_resting: bool,
    pub(super) looked: Stamp,
    pub(super) cluster: Option<String>,
    pub(super) picture: ClusterView,
    /// The entry since which each node with a concern has had it.
    pub(super) concerned: BTreeMap<String, Stamp>,
    pub(super) outstanding: Vec<String>,
    queue: VecDeque<ClusterChange>,
    /// The changes under way by key, each with whether it has been asked to stop.
    pub(super) flying: BTreeMap<String, (ClusterChange, bool)>,
    pub(super) failing: BTreeMap<String, Trouble>,
    /// How often the lifting of each node's cordon has failed, or may have, since the last look.
    pub(super) failed_releases: BTreeMap<String, u32>,
    pub(super) trouble: Option<Trouble>,
    /// The nodes that have been emptied since the last look.
    pub(super) drained: BTreeSet<String>,
    /// The machines that it has destroyed, until their Nodes are gone too.
    pub(super) destroyed: BTreeSet<String>,
    pub(super) last_pick: Option<Time>,
    pub(super) zones: BTreeMap<String, GroupMachine>,
    /// The last entry of any zone.
    pub(super) zones_moved: u64,
}

pub(super) fn pause_after(trouble: &Trouble) -> Period {
    BACKOFF.pause(trouble.failures)
}

pub(super) fn is_looping(scope: Scope) -> bool {
    scope.purpose() == Purpose::Keep
}

impl NodeGroup {
    fn zone(&self, name: &str) -> Option<&Group> {
        self.cloud.as_ref()?.machines.get(name)
    }
}

impl NodeGroupMachine {
    pub fn new(def: &NodeGroup) -> Self {
        let names = def.cloud.iter().flat_map(|cloud| cloud.machines.keys());
        Self { zones: names.map(|name| (name.clone(), GroupMachine::default())).collect(), ..Self::default() }
    }

    pub(super) fn zones<'a>(
        &'a self,
        def: &'a NodeGroup,
    ) -> impl Iterator<Item = (&'a str, &'a GroupMachine, &'a Group)> {
        self.zones.iter().filter_map(|(name, zone)| Some((name.as_str(), zone, def.zone(name)?)))
    }

    pub fn apply(
        &mut self,
        def: &NodeGroup,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        let (key, event) = match (at, event) {
            ([Segment::Step(name), rest @ ..], _) => {
                let (zone, def) =
                    self.zones.get_mut(name).zip(def.zone(name)).ok_or_else(|| illegal("a zone"))?;
                self.zones_moved = stamp.seq;
                if let ([Segment::Member(id), Segment::Step(step)], Event::Step(JobEvent::Succeeded { .. })) =
                    (rest, event)
                    && step == DESTROY_STEP
                {
                    self.destroyed.insert(id.clone());
                }
                return zone.apply(def, rest, event, stamp, notes);
            }
            ([Segment::Part(key)], Event::NodeGroup(event)) => (key.as_str(), event),
            (_, Event::NodeGroup(event)) => ("", event),
            _ => return Err(illegal("a node group")),
        };
        if key == LOOK {
            self.look = if let NodeGroupEvent::Looking { locked } = *event { Some(locked) } else { None };
        }
        match event {
            NodeGroupEvent::Looking { .. } => {}
            NodeGroupEvent::Drifted {} => self.is_resting = false,
            NodeGroupEvent::Dropped {} => self.queue.clear(),
            NodeGroupEvent::Failed { error } => {
                (self.trouble, self.is_resting) =
                    (Some(Trouble::after(self.trouble.take(), error, stamp)), true)
            }
            NodeGroupEvent::Read(reading) => self.take_in(def, reading, stamp, notes),
            NodeGroupEvent::Excused { node } => {
                self.picture.excused.insert(node.clone());
                self.picture.concerns.remove(node);
                self.is_resting = false;
            }
            NodeGroupEvent::Changing { change } => {
                self.queue.retain(|queued| queued != &**change);
                self.flying.insert(key.to_owned(), ((**change).clone(), false));
            }
            NodeGroupEvent::Stopping {} => {
                self.flying.get_mut(key).ok_or_else(|| illegal("a change that has not begun"))?.1 = true
            }
            NodeGroupEvent::Changed { .. } | NodeGroupEvent::Missed {} | NodeGroupEvent::Refused { .. } => {
                let (change, _) =
                    self.flying.remove(key).ok_or_else(|| illegal("a change that has not begun"))?;
                self.is_resting = false;
                let is_made = matches!(event, NodeGroupEvent::Changed { .. });
                if is_made {
                    self.picture.releases.retain(|release| *release != change);
                } else if self.picture.releases.contains(&change) {
                    *self.failed_releases.entry(change.name.clone()).or_default() += 1;
                }
                if let NodeGroupEvent::Refused { error } = event {
                    let failure = Trouble::after(self.failing.remove(key), error, stamp);
                    self.failing.insert(key.to_owned(), failure);
                } else if is_made {
                    self.failing.remove(key);
                    self.drained.extend(change.drained_uid());
                }
            }
        }
        Ok(())
    }

    fn take_in(&mut self, def: &NodeGroup, reading: &NodeGroupObservation, stamp: Stamp, notes: &mut Notes) {
        let NodeGroupObservation { cluster, is_leaving, found, outstanding } = reading;
        if self.cluster.replace(cluster.clone()).is_none() {
            notes.push(note(cluster_key(def), Some(cluster).filter(|_| !is_leaving)));
        }
        let concerns = &found.picture.concerns;
        self.concerned.retain(|node, _| concerns.get(node) == self.picture.concerns.get(node));
        for node in concerns.keys() {
            self.concerned.entry(node.clone()).or_insert(stamp);
        }
        for id in found.condemned.keys() {
            self.zones.values_mut().for_each(|zone| zone.condemn(id));
            self.last_pick = Some(stamp.time);
        }
        self.failing.retain(|key, _| outstanding.contains(key));
        self.destroyed.retain(|id| outstanding.contains(&ClusterChange::of_orphan(id).key()));
        self.drained.clear();
        self.failed_releases.clear();
        (self.picture, self.outstanding) = (found.picture.clone(), outstanding.clone());
        (self.looked, self.trouble) = (stamp, None);
        self.queue = found.changes.iter().cloned().collect();
        self.is_resting = self.queue.iter().all(ClusterChange::is_drain) && found.condemned.is_empty();
    }

    /// Forgets its failures, for another attempt.
    pub fn start_over(&mut self) {
        (self.is_resting, self.trouble) = (false, None);
        self.failing.clear();
        self.zones.values_mut().for_each(GroupMachine::start_over);
    }

    fn needs_lock(&self, scope: Scope) -> bool {
        !(self.is_resting && is_looping(scope) && self.flying.is_empty() && self.queue.is_empty())
    }

    /// A run that loops only locks its group while it or one of its zones has something to change.
    pub fn wants_lock(&self, def: &NodeGroup, scope: Scope) -> bool {
        self.needs_lock(scope) || self.zones(def).any(|(_, zone, def)| zone.wants_lock(def, scope))
    }

    fn is_settled(&self) -> bool {
        self.is_resting && self.trouble.is_none() && self.outstanding.is_empty()
    }

    pub(super) fn are_zones_done(&self, def: &NodeGroup, scope: Scope) -> bool {
        self.zones(def).all(|(_, zone, def)| zone.is_done(def, scope))
    }

    pub fn is_done(&self, def: &NodeGroup, scope: Scope) -> bool {
        let has_last_word =
            self.look.is_none() && self.flying.is_empty() && self.looked.seq > self.zones_moved;
        !is_looping(scope) && self.is_settled() && has_last_word && self.are_zones_done(def, scope)
    }

    /// Whether it has converged, or why it cannot, or `None` while it is at work.
    pub fn verdict(&self) -> Option<bool> {
        let zones = || self.zones.values().map(GroupMachine::verdict);
        if self.trouble.is_some() || !self.failing.is_empty() || zones().any(|it| it == Some(false)) {
            return Some(false);
        }
        (self.is_settled() && zones().all(|it| it.is_some())).then_some(true)
    }

    pub fn pulse(&self) -> Pulse {
        let own = Pulse { busy: self.look.is_some() || !self.flying.is_empty(), ..Pulse::default() };
        self.zones.values().map(GroupMachine::pulse).fold(own, |sum, zone| sum | zone)
    }

    /// What ends a run that does not loop.
    pub(super) fn complaint(&self, def: &NodeGroup, scope: Scope) -> Option<String> {
        let own = self.trouble.iter().chain(self.failing.values()).find(|it| it.failures >= ATTEMPTS);
        let of_zones = || self.zones(def).find_map(|(_, zone, _)| zone.complaint(scope));
        own.map(|failure| failure.error.clone()).or_else(of_zones).filter(|_| !is_looping(scope))
    }

    /// The nodes whose updates keep machines from going. One that was picked has handed its place on.
    pub(super) fn updating(&self) -> impl Iterator<Item = &String> {
        let is_picked =
            |id: &String| self.zones.values().flat_map(GroupMachine::condemned).any(|it| it == id);
        self.picture.updating.iter().filter(move |id| !is_picked(id))
    }

    /// Whether the budget has a place for one more machine to go.
    fn has_room(&self, scope: Scope) -> bool {
        let going = self.zones.values().flat_map(GroupMachine::taken);
        let taken: BTreeSet<&str> = self.updating().map(String::as_str).chain(going).collect();
        self.looked.seq > scope.run.epoch && taken.len() < self.picture.limit
    }

    pub fn decide(&self, def: &NodeGroup, scope: Scope, drive: Drive) -> Option<Move> {
        if let Some(cause) = self.complaint(def, scope).filter(|_| drive.pace == Pace::Go) {
            return Some(Move::record(RunEvent::Failing { cause }));
        }
        let own = if drive.is_winding_up() { self.wind_up(drive) } else { self.go_on(def, scope, drive) };
        let is_cluster_known = self.trouble.is_none() && self.looked.seq > scope.run.attached.seq;
        own.or_else(|| {
            let has_room = self.has_room(scope);
            self.zones(def).filter(|_| is_cluster_known || drive.is_winding_up()).find_map(
                |(name, zone, def)| {
                    Some(zone.decide_within(def, scope, drive, has_room)?.under(Segment::Step(name.into())))
                },
            )
        })
    }

    fn go_on(&self, def: &NodeGroup, scope: Scope, drive: Drive) -> Option<Move> {
        let mut drains = self.flying.iter().filter(|(_, (change, _))| change.is_drain());
        if let Some((key, _)) = drains.find(|(key, (_, stops))| !stops && !self.outstanding.contains(key)) {
            return Some(stop(key));
        }
        if drive.pace != Pace::Go || self.look.is_some() {
            return None;
        }
        let brief = self.flying.values().filter(|(change, _)| !change.is_drain()).count();
        match self.queue.front() {
            // What was found before a restart or a pause is not acted on after it.
            Some(_) if self.looked.seq < scope.run.epoch => {
                Some(here(Move::record(NodeGroupEvent::Dropped {})))
            }
            Some(change) => (brief < PARALLEL_STEPS).then(|| begin(change)),
            None if brief > 0 || self.is_done(def, scope) => None,
            None => {
                let locked = self.needs_lock(scope);
                // A look that only watches must not hide that a zone waits for a person.
                let presence = if self.is_resting && self.trouble.is_none() || !locked {
                    Presence::Background
                } else {
                    Presence::Patient
                };
                Some(here(Move::open(NodeGroupEvent::Looking { locked }, Intent::Effect, presence)))
            }
        }
    }

    /// Stops the drains, and then lifts their cordons. One that cannot be lifted is listed as a hold.
    fn wind_up(&self, drive: Drive) -> Option<Move> {
        if self.look.is_some() {
            return Some(here(Move::abandon(NodeGroupEvent::Dropped {})));
        }
        if let Some((key, _)) = self.flying.iter().find(|(_, (change, stops))| change.is_drain() && !stops) {
            return Some(stop(key));
        }
        self.picture
            .releases
            .iter()
            .find(|release| self.failed_releases.get(&release.name).is_none_or(|tries| *tries < ATTEMPTS))
            .filter(|_| self.flying.is_empty() && drive.holds != Holds::Keep)
            .map(begin)
    }

    pub fn consult(&self, def: &NodeGroup, scope: Scope, at: &[Segment], ask: Ask) -> Option<Reply> {
        match at {
            [Segment::Step(name), rest @ ..] => {
                let scope = Scope { cluster_uid: self.cluster.as_deref(), ..scope };
                self.zones.get(name)?.consult(def.zone(name)?, scope, rest, ask)
            }
            [Segment::Part(key)] if key != LOOK => {
                self.consult_change(def, scope, &self.flying.get(key)?.0, ask)
            }
            _ => ask.reply_for_look(
                scope,
                |renderer| self.errand(def, renderer),
                |outcome| self.conclude(def, scope, outcome),
            ),
        }
    }
}

fn begin(change: &ClusterChange) -> Move {
    let presence = if change.is_drain() { Presence::Patient } else { Presence::Urgent };
    Move::open(NodeGroupEvent::Changing { change: change.clone().into() }, Intent::Effect, presence)
        .under(Segment::Part(change.key()))
}

fn stop(key: &str) -> Move {
    Move::stop(NodeGroupEvent::Stopping {}).under(Segment::Part(key.into()))
}
