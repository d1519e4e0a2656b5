//! The state machine of a Deckhouse node group. It runs the loop of [`crate::reconcile`], with these differences:
//!
//! | Subject | Rule |
//! |---|---|
//! | drains | They take long, so the next observation does not wait for them. A drain that is no longer wanted is stopped. |
//! | zones | They only act after a good observation by this process, which proves that the cluster is the right one. |
//! | doubts | While a person is asked one of the questions in `doubt.rs`, the zones do nothing. |
//! | `maxConcurrent` | Node updates and the machines that the zones take down share this one budget. |
//! | stopping | The drains are stopped, and their nodes are uncordoned. |
//! | the end | A run that does not loop ends only on an observation that follows the last event of its zones. |
//!
//! The changes to the cluster are patches to nodes, answers to certificate requests, drains and the standby
//! Deployment. The machines are left to one [`GroupMachine`] for each zone, under the zone's name.

use super::{
    NodeGroup,
    doubt::Doubt,
    events::*,
    observe::{PRIORITY_NOTE, cluster_key},
    rules::*,
};
use crate::{
    kinds::group::{DESTROY_STEP, Group, GroupMachine},
    limits::PARALLEL_STEPS,
    permits::{PERMITS_PART, Permits},
    prelude::*,
    reconcile::{self, ChangeQueue, OBSERVATION_PART, QueuedChange, Reconciler, at_observation},
    run::{RunEvent, Signal, note},
};

/// For observations and changes alike. A run that loops goes on past the last attempt, at the longest backoff.
pub const RETRY: Retry = Retry { attempts: 3, backoff: Period::seconds(1), max_backoff: Period::seconds(60) };

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NodeGroupMachine {
    pub(super) reconciler: Reconciler,
    pub(super) cluster: Option<String>,
    pub(super) view: ClusterView,
    /// For each node with a concern, the event at which that concern was first observed.
    pub(super) concerns_since: BTreeMap<String, Stamp>,
    pub(super) outstanding: Vec<String>,
    pub(super) changes: ChangeQueue<ClusterChange>,
    /// For each node, the attempts to uncordon it since the last observation that failed or had an unknown outcome.
    pub(super) failed_releases: BTreeMap<String, u32>,
    /// The UIDs of the nodes that have been drained since the last observation.
    pub(super) drained: BTreeSet<String>,
    /// The machines that this run has destroyed. Each is kept here until its Node is deleted too.
    pub(super) destroyed: BTreeSet<String>,
    pub(super) last_pick: Option<Time>,
    pub(super) zones: BTreeMap<String, GroupMachine>,
    /// The sequence number of the last event in any zone.
    pub(super) last_zone_event: u64,
    pub(super) permits: Permits,
    /// The nodes that are registered for permits.
    pub(super) registered_names: BTreeSet<String>,
    /// True if the run destroys the group.
    pub(super) is_leaving: bool,
    /// What a person is asked, with the reason in words, and since when.
    pub(super) doubt: Option<((Doubt, String), Stamp)>,
    pub(super) accepted: BTreeSet<Doubt>,
}

/// A zone's name, with the state and the definition of its group.
type Zone<'a> = (&'a str, &'a GroupMachine, &'a Group);

pub(super) fn is_looping(scope: Scope) -> bool {
    scope.purpose() == Purpose::Keep
}

impl NodeGroup {
    fn zone(&self, name: &str) -> Option<&Group> {
        self.cloud.as_ref()?.machines.get(name)
    }
}

impl NodeGroupMachine {
    pub(super) fn zones<'a>(&'a self, def: &'a NodeGroup) -> impl Iterator<Item = Zone<'a>> {
        self.zones.iter().filter_map(|(name, zone)| Some((name.as_str(), zone, def.zone(name)?)))
    }

    fn on_observed(&mut self, def: &NodeGroup, new: &NodeGroupObservation, stamp: Stamp, notes: &mut Notes) {
        let NodeGroupObservation { cluster, is_leaving, found, outstanding } = new;
        if self.cluster.replace(cluster.clone()).is_none() {
            notes.push(note(cluster_key(def), if *is_leaving { None } else { Some(cluster) }));
        }
        if found.view.has_priority != self.view.has_priority {
            notes.push(note(cluster_key(def) + PRIORITY_NOTE, found.view.has_priority.then_some(&true)));
        }
        let concerns = &found.view.concerns;
        self.concerns_since.retain(|node, _| concerns.get(node) == self.view.concerns.get(node));
        for node in concerns.keys() {
            self.concerns_since.entry(node.clone()).or_insert(stamp);
        }
        for id in found.condemned.keys() {
            self.zones.values_mut().for_each(|zone| zone.condemn(id));
            self.last_pick = Some(stamp.time);
        }
        self.changes.refill(&found.changes, |key| outstanding.contains(key));
        self.destroyed.retain(|id| outstanding.contains(&ClusterChange::of_orphan(id).key()));
        self.drained.clear();
        self.failed_releases.clear();
        self.view = found.view.clone();
        self.outstanding = outstanding.clone();
        // Drains take long, so the loop goes on watching beside them.
        let is_resting = found.changes.iter().all(ClusterChange::is_drain) && found.condemned.is_empty();
        self.reconciler.on_observed(stamp, is_resting);
        self.follow_updates(stamp, notes);
        self.is_leaving = *is_leaving;
        self.update_doubt(def, stamp);
    }

    pub(super) fn needs_lock(&self, scope: Scope) -> bool {
        !(is_looping(scope) && self.reconciler.is_watching() && self.changes.is_empty())
    }

    fn is_settled(&self) -> bool {
        self.reconciler.is_settled() && self.outstanding.is_empty() && self.view.wanted.is_none()
    }

    pub(super) fn are_zones_done(&self, def: &NodeGroup, scope: Scope) -> bool {
        self.zones(def).all(|(_, zone, def)| zone.is_done(def, scope, HoldPolicy::Release))
    }

    /// True if the run does not loop, and an observation has confirmed that it has nothing left to do.
    fn is_at_end(&self, def: &NodeGroup, scope: Scope) -> bool {
        let is_confirmed = !self.reconciler.is_observing()
            && self.changes.in_flight.is_empty()
            && self.reconciler.observed.seq > self.last_zone_event;
        !is_looping(scope) && self.is_settled() && is_confirmed && self.are_zones_done(def, scope)
    }

    /// The error that makes the run fail. A run that loops never gives up, so it has none.
    pub(super) fn fatal_error(&self, def: &NodeGroup, scope: Scope) -> Option<String> {
        if is_looping(scope) {
            return None;
        }
        let exhausted = self.changes.backoffs.values().find(|backoff| backoff.attempts >= RETRY.attempts);
        let own = self.reconciler.error_after(RETRY.attempts).or_else(|| exhausted?.error.clone());
        // A destroy that cannot reach some machines removes the others, and then fails.
        let stranded =
            self.view.concerns.iter().next().filter(|_| self.is_leaving && self.is_at_end(def, scope));
        let own = own.or_else(|| stranded.map(|(node, concern)| concern.describe(def, node)));
        own.or_else(|| self.zones(def).find_map(|(_, zone, _)| zone.fatal_error(scope)))
    }

    /// The nodes whose updates count against `maxConcurrent`. A node whose machine is to be replaced is counted by
    /// its zone instead.
    pub(super) fn updating(&self) -> impl Iterator<Item = &String> {
        let is_picked =
            |id: &String| self.zones.values().flat_map(GroupMachine::condemned).any(|it| it == id);
        self.view.updating.iter().filter(move |id| !is_picked(id))
    }

    /// True if `maxConcurrent` allows one more machine to be taken down.
    fn has_room(&self, scope: Scope) -> bool {
        let going = self.zones.values().flat_map(GroupMachine::taken);
        // A node that asks for its permit, or has just got it, is about to be approved.
        let approved = self.view.wanted.iter().map(|(node, _)| node).chain(self.permits.held().keys());
        let taken: BTreeSet<&str> =
            self.updating().chain(approved).map(String::as_str).chain(going).collect();
        self.reconciler.observed.seq > scope.run.epoch && taken.len() < self.view.limit
    }

    fn decide_running(&self, def: &NodeGroup, scope: Scope, directive: Directive) -> Option<Decision> {
        if let Some(key) = self.running_drains().find(|key| !self.outstanding.contains(key)) {
            return Some(stop(key));
        }
        let short_changes = self.changes.in_flight.values().filter(|it| !it.change.is_drain()).count();
        match self.changes.pending.front() {
            None if short_changes == 0 => reconcile::decide(self, def, scope, directive),
            _ if directive.stop_mode != StopMode::Continue => None,
            // What was observed before a restart or a pause is not acted on after it.
            Some(_) if self.reconciler.observed.seq < scope.run.epoch => {
                Some(at_observation(Decision::record(NodeGroupEvent::Dropped {})))
            }
            Some(change) if short_changes < PARALLEL_STEPS => Some(begin(change)),
            _ => None,
        }
    }

    /// The keys of the drains that have not been asked to stop.
    fn running_drains(&self) -> impl Iterator<Item = &String> {
        let changes = self.changes.in_flight.iter();
        changes.filter(|(_, it)| it.change.is_drain() && !it.is_stopping).map(|(key, _)| key)
    }

    /// Stops the drains, and then uncordons their nodes. A cordon that cannot be lifted is reported as a hold.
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
        self.view.releases.iter().find(has_attempts).map(begin)
    }
}

impl Kind for NodeGroupMachine {
    type Spec = NodeGroup;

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
                let (zone, group) =
                    self.zones.get_mut(name).zip(def.zone(name)).ok_or_else(|| illegal("a zone"))?;
                self.last_zone_event = stamp.seq;
                if let ([Segment::Member(id), Segment::Step(step)], Event::Step(JobEvent::Succeeded { .. })) =
                    (rest, event)
                    && step == DESTROY_STEP
                {
                    self.destroyed.insert(id.clone());
                }
                zone.apply(group, rest, event, stamp, notes)?;
                self.update_doubt(def, stamp);
                return Ok(());
            }
            (_, Event::Permit(event)) => {
                self.apply_permits(event, stamp, notes);
                return Ok(());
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
            NodeGroupEvent::Read(observed) => self.on_observed(def, observed, stamp, notes),
            NodeGroupEvent::Accepted { doubt } => {
                self.accepted.insert(*doubt);
                self.update_doubt(def, stamp);
            }
            NodeGroupEvent::Excused { node } => {
                self.view.excused.insert(node.clone());
                self.view.concerns.remove(node);
                self.reconciler.wake();
            }
            NodeGroupEvent::Changing { change } => self.changes.begin((**change).clone(), stamp),
            NodeGroupEvent::Stopping {} => self.changes.get_mut(key)?.is_stopping = true,
            NodeGroupEvent::Changed { .. } | NodeGroupEvent::Missed {} | NodeGroupEvent::Refused { .. } => {
                let change = self.changes.end(key)?.change;
                self.reconciler.wake();
                let is_made = matches!(event, NodeGroupEvent::Changed { .. });
                if is_made {
                    self.view.releases.retain(|release| *release != change);
                } else if self.view.releases.contains(&change) {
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

    fn reopen(&mut self, _: &NodeGroup) {
        self.reconciler.start_over();
        self.changes.backoffs.clear();
        self.zones.values_mut().for_each(GroupMachine::start_over);
    }

    fn admit(&self, _: &NodeGroup, signal: &Signal) -> Option<Result<Vec<Decision>, Refusal>> {
        let Signal::Release { target, .. } = signal else { return None };
        let is_meant = target.step.is_none() && (target.member.is_some() || target.all);
        self.give_back(target.member.as_ref()).filter(|_| is_meant).map(|decision| Ok(vec![decision]))
    }

    fn lasting_permits(&mut self) -> Option<&mut Permits> {
        Some(&mut self.permits)
    }

    fn status_flags(&self) -> StatusFlags {
        let busy = self.reconciler.is_observing() || !self.changes.in_flight.is_empty();
        let own = StatusFlags { busy, waiting: self.doubt.is_some(), ..StatusFlags::default() }
            | self.permits.status_flags();
        self.zones.values().map(GroupMachine::status_flags).fold(own, |sum, zone| sum | zone)
    }

    /// A run that loops only locks its group while it or one of its zones has something to change.
    fn wants_lock(&self, def: &NodeGroup, scope: Scope) -> bool {
        self.needs_lock(scope) || self.zones(def).any(|(_, zone, def)| zone.wants_lock(def, scope))
    }

    fn is_done(&self, def: &NodeGroup, scope: Scope, _: HoldPolicy) -> bool {
        self.is_at_end(def, scope) && (!self.is_leaving || self.view.concerns.is_empty())
    }

    fn decide(&self, def: &NodeGroup, scope: Scope, directive: Directive) -> Option<Decision> {
        if directive.stop_mode == StopMode::Continue
            && let Some(cause) = self.fatal_error(def, scope)
        {
            return Some(Decision::record(RunEvent::Failing { cause }));
        }
        let own = if directive.is_winding_up() {
            self.wind_up(def, scope, directive)
        } else {
            self.decide_running(def, scope, directive)
        };
        let own = own.or_else(|| self.decide_permits(def, scope, directive));
        let is_cluster_known = self.reconciler.is_current(scope.run);
        if own.is_some() || !(is_cluster_known && self.doubt.is_none() || directive.is_winding_up()) {
            return own;
        }
        let has_room = self.has_room(scope);
        self.zones(def).find_map(|(name, zone, def)| {
            let decision = zone.decide_within(def, scope, directive, has_room)?;
            Some(decision.under(Segment::Step(name.into())))
        })
    }

    fn consult(&self, def: &NodeGroup, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        match at {
            [Segment::Step(name), rest @ ..] => {
                let scope = Scope { cluster_uid: self.cluster.as_deref(), ..scope };
                self.zones.get(name)?.consult(def.zone(name)?, scope, rest, query)
            }
            [Segment::Part(key)] if key == PERMITS_PART => self.permits.consult(|| self.want(), scope, query),
            [Segment::Part(key)] if key != OBSERVATION_PART => {
                self.consult_change(def, scope, &self.changes.in_flight.get(key)?.change, query)
            }
            _ => reconcile::consult(self, def, scope, query),
        }
    }

    fn convergence(&self) -> Convergence {
        let has_zone = |wanted| self.zones.values().any(|zone| zone.convergence() == wanted);
        let is_failing = self.reconciler.failures().is_some() || !self.changes.backoffs.is_empty();
        if is_failing || has_zone(Convergence::Degraded) {
            Convergence::Degraded
        } else if self.is_settled() && !has_zone(Convergence::Working) {
            Convergence::Converged
        } else {
            Convergence::Working
        }
    }

    /// A node group has no rollback, and its next run corrects whatever this one did.
    fn has_changed(&self, _: &NodeGroup) -> bool {
        false
    }

    fn rollback(&self) -> Option<&dyn Rollback<NodeGroup>> {
        None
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
