//! The fleet as it really is: machines, the accounts of providers, and a cluster.

mod aws;
mod cloud;
mod cluster;

use std::collections::{BTreeMap, BTreeSet};

use rollbook_engine::{Period, Time};
use rollbook_workflows::{
    effect::{Outcome, Output, ProviderOperation, Request, Target},
    kinds::Body,
    members::Member,
    run::{Purpose, Submission},
};
use serde_json::Value;

use self::{aws::Estate, cluster::Cluster};
pub use self::{cloud::Account, cluster::disrupted_node};
use crate::{
    parts,
    scene::{Phase, Role, Scene},
};

/// All that is outside rollbook. A machine that it has not heard of is healthy.
#[derive(Clone, Default)]
pub struct World {
    /// What every live source of members lists.
    pub inventory: Vec<Member>,
    /// The notifications that have arrived.
    pub notices: Vec<String>,
    /// Until this time every listing of members, instances or entries succeeds and is empty, as with the wrong account.
    pub listings_empty_until: Time,
    /// The fields that a new instance or node has, besides its own.
    pub(crate) fields: BTreeMap<String, Value>,
    /// What steps print, by their own names.
    pub(crate) outputs: BTreeMap<String, String>,
    ailing: BTreeMap<String, Ailment>,
    /// When a machine that was changed, made or terminated is back, itself or in its replacement.
    back_at: BTreeMap<String, Time>,
    gone: BTreeSet<String>,
    boots: BTreeMap<String, u32>,
    accounts: Vec<Account>,
    pub(crate) groups: BTreeMap<String, Herd>,
    /// The instance last made for each member of a round.
    successors: BTreeMap<String, String>,
    pub(crate) cluster: Cluster,
    /// By the names of their instance groups.
    estates: BTreeMap<String, Estate>,
    /// Instances and entries made so far.
    made: usize,
}

/// Why a machine is unhealthy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ailment {
    /// It was so before any run began.
    Old,
    Chance,
    /// A run's change broke it.
    Broken,
}

/// One group of instances.
#[derive(Clone)]
pub struct Herd {
    pub live: BTreeMap<String, Member>,
    /// The smallest and the largest size that it has had or been asked for.
    pub sizes: (usize, usize),
    /// Instances that ended by themselves.
    pub vanished: usize,
    tag: &'static str,
    /// The node group that its machines join.
    pool: Option<String>,
}

/// How a change turns out.
#[derive(Clone, Copy, Default)]
pub struct Luck {
    /// The part of its provider's `settle` for which listings lag, in percent.
    pub lag: u64,
    /// The time that a machine takes to come back.
    pub recovery: Period,
    pub breaks: bool,
}

pub fn printed(stdout: impl Into<String>) -> Outcome {
    Outcome::Done(Output { stdout: stdout.into(), stderr: String::new() })
}

impl World {
    /// Makes a machine unhealthy until it is changed or healed. With `is_old`, every run must count it as down.
    pub fn sicken(&mut self, id: &str, is_old: bool) {
        self.ailing.entry(id.to_owned()).or_insert(if is_old { Ailment::Old } else { Ailment::Chance });
    }

    /// Makes every machine healthy.
    pub fn heal(&mut self) {
        self.ailing.clear();
    }

    /// The instances that a group has.
    pub fn instances(&self, group: &str) -> Vec<&Member> {
        self.groups.get(group).iter().flat_map(|herd| herd.live.values()).collect()
    }

    /// Learns of the providers and groups that a run will use.
    pub(crate) fn meet(&mut self, submission: &Submission) {
        for definition in parts::definitions(&submission.definition) {
            if let Body::Sync(sync) = &definition.body {
                self.open_account(&sync.target).sync = Some(sync.as_ref().clone().into());
            }
            for group in parts::groups(&definition.body) {
                self.open_account(&group.provider);
                let pool = matches!(definition.body, Body::NodeGroup(_)).then(|| definition.name.clone());
                let (tag, size) = (group.dialect.group_tag(), group.goal.allocation.size());
                let herd = Herd { live: BTreeMap::new(), sizes: (size, size), vanished: 0, tag, pool };
                let herd = self.groups.entry(group.name.clone()).or_insert(herd);
                let least =
                    if submission.purpose == Purpose::Destroy { 0 } else { size.min(herd.live.len()) };
                herd.sizes = (herd.sizes.0.min(least), herd.sizes.1.max(size));
            }
        }
    }

    /// Takes the world as it is for the one that the next runs start from.
    pub(crate) fn take_stock(&mut self) {
        for herd in self.groups.values_mut() {
            (herd.sizes, herd.vanished) = ((herd.live.len(), herd.live.len()), 0);
        }
    }

    /// Why a health poll of this machine is bad, if it is.
    pub(crate) fn flaw(&self, id: &str, now: Time) -> Option<&'static str> {
        match self.ailing.get(id) {
            _ if self.gone.contains(id) => Some("it is gone"),
            Some(_) => Some("it is unhealthy"),
            None => (!self.is_back(id, now)).then_some("it is starting"),
        }
    }

    /// Whether nothing that a run did keeps this machine's place empty.
    pub(crate) fn is_back(&self, id: &str, now: Time) -> bool {
        self.ailing.get(id) != Some(&Ailment::Broken) && self.back_at.get(id).is_none_or(|at| *at <= now)
    }

    pub(crate) fn is_gone(&self, id: &str) -> bool {
        self.gone.contains(id)
    }

    pub(crate) fn long_ailing(&self) -> impl Iterator<Item = &String> {
        self.ailing.iter().filter(|(_, ailment)| **ailment == Ailment::Old).map(|(id, _)| id)
    }

    pub(crate) fn spoil(&mut self, id: &str) {
        self.ailing.insert(id.to_owned(), Ailment::Broken);
    }

    /// The machine that a poll for a member is about. A URL does not say, and a gate is about the new instance.
    pub(crate) fn subject<'a>(&'a self, poll: &'a Request, member: &'a str, is_gate: bool) -> &'a str {
        match (&poll.target, poll.env.get("MEMBER_ID")) {
            (Target::FlavorHealth(_, member), _) => &member.id,
            (_, Some(id)) => id,
            _ => self
                .successors
                .get(member)
                .filter(|_| is_gate || self.is_gone(member))
                .map_or(member, |id| id),
        }
    }

    pub(crate) fn boot_id(&self, scene: &Scene) -> String {
        format!("boot-{}", self.boots.get(scene.member.as_ref().unwrap_or(&scene.step)).unwrap_or(&0))
    }

    pub(crate) fn output(&self, scene: &Scene) -> Outcome {
        let name = scene.step.rsplit('/').next().unwrap_or_default();
        printed(self.outputs.get(name).map_or("1", String::as_str))
    }

    /// Carries out a request, if it is for the cluster or for AWS.
    pub(crate) fn answer(&mut self, request: &Request, luck: Luck, now: Time) -> Option<Outcome> {
        match &request.target {
            Target::Kubernetes(asked) => Some(self.operate(&asked.operation, luck, now)),
            Target::Provisioning(asked) => Some(self.provision(asked, luck, now)),
            _ => None,
        }
    }

    /// Makes a change.
    pub(crate) fn apply(&mut self, scene: &Scene, request: &Request, luck: Luck, now: Time) -> Outcome {
        if let Some(outcome) = self.answer(request, luck, now) {
            return outcome;
        }
        match &request.target {
            Target::Provider(backend, operation) if scene.role != Role::Terminate => {
                return match &**operation {
                    ProviderOperation::Create(creation) => {
                        printed(self.create(scene, backend, creation, luck, now))
                    }
                    ProviderOperation::Destroy { member, .. } => {
                        self.destroy(&member.id, Some(backend), luck.lag, now);
                        printed("")
                    }
                    _ => printed(""),
                };
            }
            Target::Http { body: Some(body), .. } if scene.step.is_empty() => self.notices.push(body.clone()),
            _ => {}
        }
        if scene.role == Role::Reboot {
            *self.boots.entry(scene.member.clone().unwrap_or_else(|| scene.step.clone())).or_default() += 1;
        }
        if let Some((id, fleet)) = scene.member.as_ref().zip(scene.fleet.as_ref()) {
            match scene.role {
                Role::Terminate => drop(self.terminate(id, luck.recovery, now)),
                // Without a gate nothing could tell that a member is not back, so there it always is.
                Role::Plain | Role::Reboot
                    if fleet.has_gate && fleet.group.is_none() && scene.phase != Phase::Release =>
                {
                    self.restart(id, luck, now)
                }
                _ => {}
            }
        }
        self.output(scene)
    }

    fn restart(&mut self, id: &str, luck: Luck, now: Time) {
        self.back_at.insert(id.to_owned(), now + luck.recovery);
        if luck.breaks {
            self.spoil(id);
        } else {
            self.ailing.remove(id);
        }
    }
}
