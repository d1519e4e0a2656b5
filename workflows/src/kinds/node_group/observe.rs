//! Observes a node group's cluster, and builds the requests for the changes that follow.

use super::{
    NodeGroup, NodeGroupEvent, NodeGroupMachine,
    events::NodeGroupObservation,
    machine::{RETRY, is_looping},
    rules::{self, ClusterChange, ClusterView, RuleInput, ZoneInstance},
};
use crate::{
    kubernetes::{KubernetesOperation, KubernetesRequest},
    prelude::*,
    reconcile::{LockNeed, LoopEvent, Policy, QueuedChange, Reconcile, Reconciler},
    run::parse,
};

/// The interval between observations. Lists come from watches, so an observation costs the API server nothing.
const EVERY: Period = Period::seconds(2);
/// The longest wait for a change in the lists, while the group is at rest. What only depends on the time, such as a new
/// epoch, can be this late.
const AT_REST: Period = Period::seconds(25);
/// The delay after a round, which lets the watches catch up with its changes.
const AFTER_ROUND: Period = Period::millis(200);
const REQUEST_TIMEOUT: Period = Period::seconds(30);
const CONFLICT: i32 = 409;
const NOT_FOUND: i32 = 404;

/// The note that ties a group's name to its cluster, for every run in the store.
pub fn cluster_key(def: &NodeGroup) -> String {
    format!("node-group/{}/cluster", def.name)
}

/// What follows [`cluster_key`] in the key of the note that says that the autoscaler's priorities may name the group.
/// Without it, a group that has no priority does not read them, and so needs no right to.
pub const PRIORITY_NOTE: &str = "/priority";

impl Reconcile<&NodeGroup> for NodeGroupMachine {
    type Observed = NodeGroupObservation;

    fn reconciler(&self) -> &Reconciler {
        &self.reconciler
    }

    fn policy(&self, def: &NodeGroup, scope: Scope) -> Policy {
        let follows_round = self.cluster.is_some() && !self.reconciler.is_watching();
        Policy {
            is_looping: is_looping(scope),
            interval: EVERY,
            retry: RETRY,
            delay: if follows_round { AFTER_ROUND } else { Period::default() },
            lock: LockNeed::wanted_if(self.needs_lock(scope)),
            is_asking: false,
            // An observation that only watches must not hide that a zone waits for a person.
            is_background: self.reconciler.is_settled(),
            is_done: self.is_done(def, scope, HoldPolicy::Release),
            // A failing change or zone is fatal too, so `decide` checks them all at once.
            fatal_error: None,
        }
    }

    fn stored(event: LoopEvent<NodeGroupObservation>) -> Event {
        Event::NodeGroup(match event {
            LoopEvent::Started { locked } => NodeGroupEvent::Looking { locked },
            LoopEvent::Drifted => NodeGroupEvent::Drifted {},
            LoopEvent::Observed(observed) => NodeGroupEvent::Read(observed.into()),
            LoopEvent::Failed(error) => NodeGroupEvent::Failed { error },
            LoopEvent::Dropped => NodeGroupEvent::Dropped {},
        })
    }

    fn query(&self, def: &NodeGroup, renderer: Renderer) -> EffectRequest {
        let lists = rules::lists(def, self.reads_priorities(def)).into_iter();
        let lists = Vec::from_iter(lists.map(|(kind, selection)| {
            self.request(def, KubernetesOperation::Objects(kind.resource(def), selection))
        }));
        let reads = lists.iter().map(|list| {
            let target = Target::Kubernetes(list.clone().into());
            renderer.effect(|renderer| Ok(Work::Read(renderer.request_to(target, REQUEST_TIMEOUT)?)))
        });
        let read =
            EffectRequest::Many([EffectRequest::Notes(cluster_key(def))].into_iter().chain(reads).collect());
        if self.is_at_rest(renderer.scope) {
            EffectRequest::OnChange { lists, longest: AT_REST, read: read.into() }
        } else {
            read
        }
    }

    fn is_news(&self, def: &NodeGroup, scope: Scope, observed: &NodeGroupObservation) -> bool {
        let NodeGroupObservation { found, outstanding, .. } = observed;
        let last = self.reconciler.observed.seq;
        // A run only ends on an observation that follows the last change in its zones.
        let confirms_end = last < self.last_zone_event && self.are_zones_done(def, scope);
        let is_same = found.view == self.view && *outstanding == self.outstanding;
        let has_work = !found.changes.is_empty() || !found.condemned.is_empty();
        !is_same || has_work || last <= scope.run.epoch || confirms_end
    }

    fn observe(&self, def: &NodeGroup, scope: Scope, outcome: &Outcome) -> Result<Self::Observed, String> {
        let Outcome::Many(outcomes) = outcome else { return Err(outcome.error_message()) };
        let [Outcome::Notes(notes), listings @ ..] = &outcomes[..] else {
            return Err("the node group's record could not be read from the store".into());
        };
        let recorded: Option<String> =
            notes.get("").map(|text| parse(&cluster_key(def), text)).transpose()?;
        let mut input = self.rule_input(def, scope);
        for listing in listings {
            let Outcome::Objects(cluster, objects) = listing else {
                return Err(format!("the cluster could not be read: {}", listing.error_message()));
            };
            if let Some(recorded) = recorded.as_ref().filter(|recorded| *recorded != cluster) {
                return Err(format!(
                    "node group {} is in the cluster {recorded}, and the kubeconfig leads to another cluster, {cluster}",
                    def.name
                ));
            }
            input.cluster = cluster;
            input.lists.push(objects);
        }
        let mut found = input.evaluate(def);
        let mut outstanding = Vec::new();
        if self.reads_priorities(def) {
            input.evaluate_priority(def, &mut found)?;
        } else if notes.contains_key(PRIORITY_NOTE) {
            found.view.has_priority = true;
            outstanding.push("read the autoscaler's priorities".into());
        }
        outstanding.extend(found.changes.iter().map(ClusterChange::key));
        found.changes.retain(|change| self.changes.is_due(change, scope.run.now));
        let cluster = input.cluster.to_owned();
        Ok(NodeGroupObservation { cluster, is_leaving: input.is_destroying, found, outstanding })
    }
}

impl NodeGroupMachine {
    fn reads_priorities(&self, def: &NodeGroup) -> bool {
        def.priority.is_some() || self.view.has_priority
    }
    /// True if no node and no machine has anything under way or waits for anything, so that no deadline is near.
    fn is_at_rest(&self, scope: Scope) -> bool {
        let ClusterView { updating, waiting, concerns, .. } = &self.view;
        is_looping(scope)
            && self.reconciler.is_settled()
            && self.reconciler.observed.seq > scope.run.epoch
            && self.outstanding.is_empty()
            && updating.is_empty()
            && waiting.is_empty()
            && concerns.is_empty()
            && self.zones.values().all(|zone| zone.convergence() == Convergence::Converged)
    }

    fn rule_input<'a>(&'a self, def: &'a NodeGroup, scope: Scope<'a>) -> RuleInput<'a> {
        let machines = self.zones(def).flat_map(|(zone, group, def)| {
            let machines = group.instances(def, scope.run.host);
            machines.map(move |(id, is_replaceable)| (id, ZoneInstance { zone, is_replaceable }))
        });
        let listed = self.zones(def).filter(|(_, zone, _)| zone.has_observed());
        RuleInput {
            now: scope.run.wall_clock(),
            cluster: "",
            lists: Vec::new(),
            machines: machines.collect(),
            listed_zones: listed.map(|(name, ..)| name).collect(),
            going: self.zones.values().flat_map(|zone| zone.taken().chain(zone.condemned())).collect(),
            is_steady: self.zones.values().all(|zone| zone.convergence() == Convergence::Converged),
            destroyed: self.destroyed.iter().map(String::as_str).collect(),
            drained: self.drained.iter().map(String::as_str).collect(),
            excused: self.view.excused.iter().map(String::as_str).collect(),
            granted: self.view.granted.clone(),
            permitted: (!scope.run.is_planning)
                .then(|| self.permits.held().keys().map(String::as_str).collect()),
            last_pick: self.last_pick.map(|time| time + scope.run.clock_offset),
            seed: is_looping(scope).then_some(scope.run.uid),
            is_destroying: scope.purpose().destroys(),
        }
    }

    fn request(&self, def: &NodeGroup, operation: KubernetesOperation) -> KubernetesRequest {
        KubernetesRequest { context: def.context.clone(), cluster: self.cluster.clone(), operation }
    }

    pub fn consult_change(
        &self,
        def: &NodeGroup,
        scope: Scope,
        change: &ClusterChange,
        query: WorkQuery,
    ) -> Option<WorkReply> {
        if let WorkQuery::Lookup = query {
            return Some(Channel::Request.into());
        }
        let most = if change.is_drain() { def.drain_timeout } else { REQUEST_TIMEOUT };
        let timeout =
            change.until().map_or(most, |until| Period::between(scope.run.wall_clock(), until).min(most));
        let work = |renderer: Renderer| {
            let target = Target::Kubernetes(self.request(def, change.operation(def)).into());
            Ok(Work::Change(renderer.request_to(target, timeout)?))
        };
        query.reply(scope, work, |ending| {
            let Ending::Outcome(outcome) = ending else { return None };
            Some(match outcome {
                Outcome::Done(_) => NodeGroupEvent::Changed { what: change.describe() },
                Outcome::Failed { code: Some(CONFLICT | NOT_FOUND), .. } if change.is_patch() => {
                    NodeGroupEvent::Missed {}
                }
                Outcome::Failed { .. } => NodeGroupEvent::Refused {
                    error: format!("could not {}: {}", change.key(), outcome.error_message()),
                },
                _ => NodeGroupEvent::Missed {},
            })
        })
    }
}
