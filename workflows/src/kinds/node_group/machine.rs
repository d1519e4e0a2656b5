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

use super::{
    NodeGroup, NodeGroupEvent,
    events::NodeGroupObservation,
    observe::cluster_key,
    rules::{ClusterChange, ClusterView},
};
use crate::{
    kinds::group::{DESTROY_STEP, Group, GroupMachine},
    limits::PARALLEL_STEPS,
    prelude::*,
    reconcile::{self, ChangeQueue, OBSERVATION_PART, Reconciler, at_observation},
    run::{RunEvent, note},
};

/// For observations and changes alike. A run that loops goes on past the last attempt, at the longest backoff.
pub const RETRY: Retry = Retry { attempts: 3, backoff: Period::seconds(1), max_backoff: Period::seconds(60) };

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NodeGroupMachine {
    pub(super) reconciler: Reconciler,
    pub(super) cluster: Option<String>,
    pub(super) picture: ClusterView,
    /// The entry since which each node with a concern has had it.
    pub(super) concerned: BTreeMap<String, Stamp>,
    pub(super) outstanding: Vec<String>,
    pub(super) changes: ChangeQueue<ClusterChange>,
    /// How often the lifting of each node's cordon has failed, or may have, since the last look.
    pub(super) failed_releases: BTreeMap<String, u32>,
    /// The nodes that have been emptied since the last look.
    pub(super) drained: BTreeSet<String>,
    /// The machines that it has destroyed, until their Nodes are gone too.
    pub(super) destroyed: BTreeSet<String>,
    pub(super) last_pick: Option<Time>,
    pub(super) zones: BTreeMap<String, GroupMachine>,
    /// The last entry of any zone.
    pub(super) zones_moved: u64,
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
    pub(super) fn zones<'a>(
        &'a self,
        def: &'a NodeGroup,
    ) -> impl Iterator<Item = (&'a str, &'a GroupMachine, &'a Group)> {
        self.zones.iter().filter_map(|(name, zone)| Some((name.as_str(), zone, def.zone(name)?)))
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
        self.changes.refill(&found.changes, |key| outstanding.contains(key));
        self.destroyed.retain(|id| outstanding.contains(&ClusterChange::of_orphan(id).key()));
        self.drained.clear();
        self.failed_releases.clear();
        (self.picture, self.outstanding) = (found.picture.clone(), outstanding.clone());
        // Drains take long, so the loop goes on watching beside them.
        let is_resting = found.changes.iter().all(ClusterChange::is_drain) && found.condemned.is_empty();
        self.reconciler.on_observed(stamp, is_resting);
    }

    pub(super) fn needs_lock(&self, scope: Scope) -> bool {
        !(is_looping(scope) && self.reconciler.is_watching() && self.changes.is_empty())
    }

    fn is_settled(&self) -> bool {
        self.reconciler.is_settled() && self.outstanding.is_empty()
    }

    pub(super) fn are_zones_done(&self, def: &NodeGroup, scope: Scope) -> bool {
        self.zones(def).all(|(_, zone, def)| zone.is_done(def, scope, HoldPolicy::Release))
    }

    /// What ends a run that does not loop.
    pub(super) fn complaint(&self, def: &NodeGroup, scope: Scope) -> Option<String> {
        if is_looping(scope) {
            return None;
        }
        let exhausted = self.changes.backoffs.values().find(|backoff| backoff.attempts >= RETRY.attempts);
        self.reconciler
            .error_after(RETRY.attempts)
            .or_else(|| exhausted?.error.clone())
            .or_else(|| self.zones(def).find_map(|(_, zone, _)| zone.complaint(scope)))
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
        self.reconciler.observed.seq > scope.run.epoch && taken.len() < self.picture.limit
    }

    fn go_on(&self, def: &NodeGroup, scope: Scope, directive: Directive) -> Option<Decision> {
        if let Some(key) = self.running_drains().find(|key| !self.outstanding.contains(key)) {
            return Some(stop(key));
        }
        let brief = self.changes.in_flight.values().filter(|it| !it.change.is_drain()).count();
        match self.changes.pending.front() {
            None if brief == 0 => reconcile::decide(self, def, scope, directive),
            _ if directive.stop_mode != StopMode::Continue => None,
            // What was observed before a restart or a pause is not acted on after it.
            Some(_) if self.reconciler.observed.seq < scope.run.epoch => {
                Some(at_observation(Decision::record(NodeGroupEvent::Dropped {})))
            }
            Some(change) if brief < PARALLEL_STEPS => Some(begin(change)),
            _ => None,
        }
    }

    /// The keys of the drains that have not been asked to stop.
    fn running_drains(&self) -> impl Iterator<Item = &String> {
        self.changes
            .in_flight
            .iter()
            .filter(|(_, it)| it.change.is_drain() && !it.is_stopping)
            .map(|(key, _)| key)
    }

    /// Stops the drains, and then lifts their cordons. One that cannot be lifted is listed as a hold.
    fn wind_up(&self, def: &NodeGroup, scope: Scope, directive: Directive) -> Option<Decision> {
        if self.reconciler.is_observing() {
            return reconcile::decide(self, def, scope, directive);
        }
        if let Some(key) = self.running_drains().next() {
            return Some(stop(key));
        }
        if !self.changes.in_flight.is_empty() || directive.holds == HoldPolicy::Keep {
            return None;
        }
        let has_attempts = |release: &&ClusterChange| {
            self.failed_releases.get(&release.name).is_none_or(|tries| *tries < RETRY.attempts)
        };
        self.picture.releases.iter().find(has_attempts).map(begin)
    }
}

fn begin(change: &ClusterChange) -> Decision {
    let presence = if change.is_drain() { Presence::Patient } else { Presence::Urgent };
    Decision::open(NodeGroupEvent::Changing { change: change.clone().into() }, Intent::Effect, presence)
        .under(Segment::Part(change.key()))
}

fn stop(key: &str) -> Decision {
    Decision::stop(NodeGroupEvent::Stopping {}).under(Segment::Part(key.into()))
}

impl Kind for NodeGroupMachine {
    type Spec = NodeGroup;

    fn reopen(&mut self, _: &NodeGroup) {
        self.reconciler.start_over();
        self.changes.backoffs.clear();
        self.zones.values_mut().for_each(GroupMachine::start_over);
    }

    /// It has no rollback, and its next run mends whatever this one did.
    fn has_changed(&self, _: &NodeGroup) -> bool {
        false
    }

    fn rollback(&self) -> Option<&dyn Rollback<NodeGroup>> {
        None
    }
    fn new(def: &NodeGroup) -> Self {
        let names = def.cloud.iter().flat_map(|cloud| cloud.machines.keys());
        Self { zones: names.map(|name| (name.clone(), GroupMachine::default())).collect(), ..Self::default() }
    }

    fn apply(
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
        match event {
            NodeGroupEvent::Looking { locked } => self.reconciler.on_started(*locked),
            NodeGroupEvent::Drifted {} => self.reconciler.on_drifted(),
            NodeGroupEvent::Dropped {} => {
                self.reconciler.on_dropped();
                self.changes.pending.clear();
            }
            NodeGroupEvent::Failed { error } => self.reconciler.on_failed(error, stamp),
            NodeGroupEvent::Read(reading) => self.take_in(def, reading, stamp, notes),
            NodeGroupEvent::Excused { node } => {
                self.picture.excused.insert(node.clone());
                self.picture.concerns.remove(node);
                self.reconciler.wake();
            }
            NodeGroupEvent::Changing { change } => self.changes.begin((**change).clone(), stamp),
            NodeGroupEvent::Stopping {} => self.changes.get_mut(key)?.is_stopping = true,
            NodeGroupEvent::Changed { .. } | NodeGroupEvent::Missed {} | NodeGroupEvent::Refused { .. } => {
                let change = self.changes.end(key)?.change;
                self.reconciler.wake();
                let is_made = matches!(event, NodeGroupEvent::Changed { .. });
                if is_made {
                    self.picture.releases.retain(|release| *release != change);
                } else if self.picture.releases.contains(&change) {
                    *self.failed_releases.entry(change.name.clone()).or_default() += 1;
                }
                if let NodeGroupEvent::Refused { error } = event {
                    let retry_at = stamp.time + RETRY.pause(self.changes.attempts(key).saturating_add(1));
                    self.changes.back_off(&change, Some(error.clone()), retry_at, stamp);
                } else if is_made {
                    self.changes.backoffs.remove(key);
                    self.drained.extend(change.drained_uid());
                }
            }
        }
        Ok(())
    }

    fn status_flags(&self) -> StatusFlags {
        let own = StatusFlags {
            busy: self.reconciler.is_observing() || !self.changes.in_flight.is_empty(),
            ..StatusFlags::default()
        };
        self.zones.values().map(GroupMachine::status_flags).fold(own, |sum, zone| sum | zone)
    }

    /// A run that loops only locks its group while it or one of its zones has something to change.
    fn wants_lock(&self, def: &NodeGroup, scope: Scope) -> bool {
        self.needs_lock(scope) || self.zones(def).any(|(_, zone, def)| zone.wants_lock(def, scope))
    }

    fn is_done(&self, def: &NodeGroup, scope: Scope, _: HoldPolicy) -> bool {
        let has_last_word = !self.reconciler.is_observing()
            && self.changes.in_flight.is_empty()
            && self.reconciler.observed.seq > self.zones_moved;
        !is_looping(scope) && self.is_settled() && has_last_word && self.are_zones_done(def, scope)
    }

    fn decide(&self, def: &NodeGroup, scope: Scope, directive: Directive) -> Option<Decision> {
        if let Some(cause) = self.complaint(def, scope).filter(|_| directive.stop_mode == StopMode::Continue)
        {
            return Some(Decision::record(RunEvent::Failing { cause }));
        }
        let own = if directive.is_winding_up() {
            self.wind_up(def, scope, directive)
        } else {
            self.go_on(def, scope, directive)
        };
        let is_cluster_known =
            self.reconciler.failures().is_none() && self.reconciler.observed.seq > scope.run.attached.seq;
        own.or_else(|| {
            let has_room = self.has_room(scope);
            self.zones(def).filter(|_| is_cluster_known || directive.is_winding_up()).find_map(
                |(name, zone, def)| {
                    Some(
                        zone.decide_within(def, scope, directive, has_room)?
                            .under(Segment::Step(name.into())),
                    )
                },
            )
        })
    }

    fn consult(&self, def: &NodeGroup, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        match at {
            [Segment::Step(name), rest @ ..] => {
                let scope = Scope { cluster_uid: self.cluster.as_deref(), ..scope };
                self.zones.get(name)?.consult(def.zone(name)?, scope, rest, query)
            }
            [Segment::Part(key)] if key != OBSERVATION_PART => {
                self.consult_change(def, scope, &self.changes.in_flight.get(key)?.change, query)
            }
            _ => reconcile::consult(self, def, scope, query),
        }
    }

    fn convergence(&self) -> Convergence {
        let has_zone = |wanted| self.zones.values().any(|zone| zone.convergence() == wanted);
        if self.reconciler.failures().is_some()
            || !self.changes.backoffs.is_empty()
            || has_zone(Convergence::Degraded)
        {
            Convergence::Degraded
        } else if self.is_settled() && !has_zone(Convergence::Working) {
            Convergence::Converged
        } else {
            Convergence::Working
        }
    }
}
