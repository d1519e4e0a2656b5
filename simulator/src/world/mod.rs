//! The fleet as it really is: machines, the accounts of providers, and a cluster.

mod aws;
mod cloud;
mod cluster;
mod monitoring;

use self::{aws::GroupResources, cluster::Cluster};
use crate::{kinds, parts, prelude::*};

pub use self::{cloud::Account, cluster::disrupted_node, monitoring::Monitoring};

/// Everything outside rollbook. A machine is healthy unless it is recorded here as unhealthy.
#[derive(Clone, Default)]
pub struct World {
    /// What every live source of members lists.
    pub inventory: Vec<Member>,
    /// The members for which every `only_if` says no.
    pub needless: BTreeSet<String>,
    /// What guards are told.
    pub monitoring: Monitoring,
    /// The notifications that have arrived.
    pub notices: Vec<String>,
    /// Until this time every listing of members, instances or entries succeeds and is empty, as with the wrong account.
    pub listings_empty_until: Time,
    /// The fields that a new instance or node has, besides its own.
    pub(crate) fields: BTreeMap<String, Value>,
    /// The files of the definitions that have been submitted.
    pub(crate) files: Vec<std::sync::Arc<rollbook_workflows::definition::Contents>>,
    /// What steps print, by their own names.
    pub(crate) outputs: BTreeMap<String, String>,
    unhealthy: BTreeMap<String, Unhealthy>,
    /// When each machine that was changed, created or terminated is in service again, itself or through its
    /// replacement.
    back_at: BTreeMap<String, Time>,
    gone: BTreeSet<String>,
    boots: BTreeMap<String, u32>,
    accounts: Vec<Account>,
    pub(crate) groups: BTreeMap<String, GroupState>,
    /// The instance last made for each member of a round.
    successors: BTreeMap<String, String>,
    pub(crate) cluster: Cluster,
    /// The AWS resources, by the name of their instance group.
    aws_groups: BTreeMap<String, GroupResources>,
    /// How many instances and entries have been created.
    made: usize,
}

/// Why a machine is unhealthy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unhealthy {
    /// It was unhealthy before any run began.
    Old,
    /// It fell ill by itself at this time.
    Chance(Time),
    /// A run's change broke it.
    Broken,
}

/// One group of instances.
#[derive(Clone)]
pub struct GroupState {
    pub live: BTreeMap<String, Member>,
    /// The smallest and the largest size that the group has had or been asked for.
    pub sizes: (usize, usize),
    /// How many instances were terminated from outside any run.
    pub vanished: usize,
    tag: &'static str,
    /// The node group that the group's machines join.
    pool: Option<String>,
}

/// The randomly drawn side effects of a change.
#[derive(Clone, Copy, Default)]
pub struct Impact {
    /// How long listings lag behind the change, as a percentage of the provider's `settle`.
    pub lag: u64,
    /// The time that a machine takes to come back.
    pub recovery: Period,
    pub breaks: bool,
}

pub fn printed(stdout: impl Into<String>) -> Outcome {
    Outcome::Done(Output { stdout: stdout.into(), stderr: String::new() })
}

impl World {
    /// Makes a machine unhealthy until it is changed or healed. `since` is when it fell ill, unless that was before
    /// any run began.
    pub fn make_unhealthy(&mut self, id: &str, since: Option<Time>) {
        self.unhealthy.entry(id.to_owned()).or_insert(since.map_or(Unhealthy::Old, Unhealthy::Chance));
    }

    /// Takes a machine out of service, as a person who has its permit does.
    pub(crate) fn stop(&mut self, id: &str) {
        self.break_member(id);
    }

    /// Starts a machine again, which is back in service after `recovery`.
    pub fn start(&mut self, id: &str, recovery: Period, now: Time) {
        self.restart(id, Impact { recovery, ..Impact::default() }, now);
    }

    /// True if a machine is down, and a poll at the time `polled` must have shown that. One that fell ill by itself may
    /// go unnoticed for `grace`.
    pub(crate) fn is_down_since(&self, id: &str, polled: Time, grace: Period, now: Time) -> bool {
        match self.unhealthy.get(id) {
            Some(Unhealthy::Chance(since)) => *since + grace < polled,
            _ => self.health_error(id, now).is_some(),
        }
    }

    /// Makes every machine healthy.
    pub fn heal(&mut self) {
        self.unhealthy.clear();
    }

    /// The instances that a group has.
    pub fn instances(&self, group: &str) -> Vec<&Member> {
        self.groups.get(group).iter().flat_map(|state| state.live.values()).collect()
    }

    /// Registers the providers and groups that a run will use.
    pub(crate) fn register(&mut self, submission: &Submission) {
        self.files.extend(submission.definition.files.iter().flat_map(|files| files.contents.clone()));
        for definition in parts::definitions(&submission.definition) {
            let facts = kinds::facts(&definition.body);
            if let Some(sync) = facts.sync {
                self.open_account(&sync.target).sync = Some(sync.clone().into());
            }
            for group in facts.groups {
                self.open_account(&group.provider);
                let pool = facts.joins_cluster.then(|| definition.name.clone());
                let (tag, size) = (group.dialect.group_tag(), group.goal.allocation.size());
                let state = GroupState { live: BTreeMap::new(), sizes: (size, size), vanished: 0, tag, pool };
                let state = self.groups.entry(group.name.clone()).or_insert(state);
                let least =
                    if submission.purpose == Purpose::Destroy { 0 } else { size.min(state.live.len()) };
                state.sizes = (state.sizes.0.min(least), state.sizes.1.max(size));
            }
        }
    }

    /// Makes the present size of each group the baseline that later runs are checked against.
    pub(crate) fn reset_baseline(&mut self) {
        self.monitoring = Monitoring::default();
        for state in self.groups.values_mut() {
            state.sizes = (state.live.len(), state.live.len());
            state.vanished = 0;
        }
    }

    /// Why a health poll of this machine fails, if it does.
    pub(crate) fn health_error(&self, id: &str, now: Time) -> Option<&'static str> {
        match self.unhealthy.get(id) {
            _ if self.gone.contains(id) => Some("it is gone"),
            Some(_) => Some("it is unhealthy"),
            None => (!self.is_back(id, now)).then_some("it is starting"),
        }
    }

    /// True unless a run has broken this machine, or it is still recovering from a change.
    pub(crate) fn is_back(&self, id: &str, now: Time) -> bool {
        self.unhealthy.get(id) != Some(&Unhealthy::Broken) && self.back_at.get(id).is_none_or(|at| *at <= now)
    }

    /// True if the machine has been terminated or destroyed.
    pub fn is_gone(&self, id: &str) -> bool {
        self.gone.contains(id)
    }

    pub(crate) fn unhealthy_from_start(&self) -> impl Iterator<Item = &String> {
        self.unhealthy.iter().filter(|(_, cause)| **cause == Unhealthy::Old).map(|(id, _)| id)
    }

    pub(crate) fn break_member(&mut self, id: &str) {
        self.unhealthy.insert(id.to_owned(), Unhealthy::Broken);
    }

    /// The machine that a health poll for a member is about. An HTTP request does not name it. A gate, or a poll for a
    /// member that is gone, is then taken to be about the member's replacement.
    pub(crate) fn subject<'a>(&'a self, poll: &'a Request, member: &'a str, is_gate: bool) -> &'a str {
        match (&poll.target, poll.env.get("MEMBER_ID")) {
            (Target::FlavorHealth(_, member), _) => &member.id,
            (_, Some(id)) => id,
            _ if is_gate || self.is_gone(member) => self.successors.get(member).map_or(member, |id| id),
            _ => member,
        }
    }

    pub(crate) fn boot_id(&self, info: &TaskInfo) -> String {
        format!("boot-{}", self.boots.get(info.member.as_ref().unwrap_or(&info.step)).unwrap_or(&0))
    }

    pub(crate) fn output(&self, info: &TaskInfo) -> Outcome {
        let name = info.step.rsplit('/').next().unwrap_or_default();
        printed(self.outputs.get(name).map_or("1", String::as_str))
    }

    /// Carries out a request, if it is for the cluster or for AWS.
    pub(crate) fn answer(&mut self, request: &Request, impact: Impact, now: Time) -> Option<Outcome> {
        match &request.target {
            Target::Kubernetes(asked) => Some(self.operate(&asked.operation, impact, now)),
            Target::Provisioning(asked) => Some(self.provision(asked, impact, now)),
            Target::Local { .. }
            | Target::Ssh { .. }
            | Target::Http { .. }
            | Target::Silence(_)
            | Target::Tcp(_)
            | Target::Provider(..)
            | Target::FlavorDrain(..)
            | Target::FlavorHealth(..) => None,
        }
    }

    /// Makes a change.
    pub(crate) fn apply(&mut self, info: &TaskInfo, request: &Request, impact: Impact, now: Time) -> Outcome {
        if let Some(outcome) = self.answer(request, impact, now) {
            return outcome;
        }
        match &request.target {
            Target::Provider(backend, operation) if info.role != Role::Terminate => {
                return match &**operation {
                    ProviderOperation::Create(creation) => {
                        let id = self.create(info, backend, creation, impact, now);
                        if creation.member.is_none() {
                            self.monitoring.put_release_on(&id, now);
                        }
                        printed(id)
                    }
                    ProviderOperation::Destroy { member, .. } => {
                        self.destroy(&member.id, Some(backend), impact.lag, now);
                        printed("")
                    }
                    _ => printed(""),
                };
            }
            Target::Http { body: Some(body), .. } if info.step.is_empty() => self.notices.push(body.clone()),
            _ => {}
        }
        let is_in_place = info.fleet.as_ref().is_none_or(|fleet| fleet.group.is_none());
        if is_in_place
            && !info.step.is_empty()
            && matches!(info.role, Role::Plain | Role::Reboot | Role::Terminate)
        {
            match (info.phase, &info.member) {
                (Phase::Do, Some(id)) => self.monitoring.put_release_on(id, now),
                (Phase::Undo, Some(id)) => self.monitoring.take_release_off(id),
                _ => {}
            }
        }
        if info.role == Role::Reboot {
            *self.boots.entry(info.member.clone().unwrap_or_else(|| info.step.clone())).or_default() += 1;
        }
        if let Some((id, fleet)) = info.member.as_ref().zip(info.fleet.as_ref()) {
            // Without a health gate nothing could tell that a member is not back, so it never goes down.
            let restarts = fleet.has_gate && fleet.group.is_none() && info.phase != Phase::Release;
            match info.role {
                Role::Terminate => drop(self.terminate(id, impact.recovery, now)),
                Role::Plain | Role::Reboot if restarts => self.restart(id, impact, now),
                _ => {}
            }
        }
        self.output(info)
    }

    fn restart(&mut self, id: &str, impact: Impact, now: Time) {
        self.back_at.insert(id.to_owned(), now + impact.recovery);
        if impact.breaks {
            self.break_member(id);
        } else {
            self.unhealthy.remove(id);
        }
    }
}
