//! Compares what discovery found with the definition, and lists the changes in the order in which they must be made.

mod eks;
mod identity;
mod image;
mod instance_types;
mod managed;
mod rebalance;
mod wanted;

pub use self::{eks::LAUNCH, rebalance::REBALANCE};
use super::{AwsOperation, Discovery, Found, ManagedKind, Names, Owner, ResourceChange, Shift, Standard};
use crate::{
    kinds::instance_group::{Provisioner, Provisioning, rules::UpgradeResource},
    prelude::some_of,
};

pub const TEMPLATE_STEP: &str = "launch-template";
pub const SCALING_GROUP_STEP: &str = "scaling-group";

/// Everything that a run has to do.
#[derive(Debug, Default)]
pub struct ResourceDiff {
    /// The name of the scaling group, node group or Fargate profile.
    pub name: String,
    pub exists: bool,
    /// What a person must approve before anything is changed.
    pub questions: Vec<Question>,
    /// The removal of instances that the group is no longer to have, which comes first.
    pub shrink: Option<Shrink>,
    /// The changes before instances are replaced.
    pub before: Vec<ResourceStep>,
    /// A question that a person must approve, and how many of the changes in `before` come before it.
    pub admission: Option<(usize, Question)>,
    pub upgrade: Option<Upgrade>,
    /// The changes after instances are replaced.
    pub after: Vec<ResourceStep>,
    /// The poll that passes once the group is in service.
    pub readiness: Option<AwsOperation>,
    /// The removal of what only the old instances needed.
    pub cleanup: Vec<ResourceStep>,
    /// What a rollback has to replace, once the group launches what it did before.
    pub restoration: Option<Upgrade>,
    /// How a rollback empties a group that the run has created.
    pub evacuation: Option<Shrink>,
    /// Whether outdated instances stay.
    pub is_locked: bool,
    /// What the run does not do, and why.
    pub left_out: Vec<String>,
    /// What a destroy cannot remove, and why.
    pub remains: Vec<String>,
}

impl ResourceDiff {
    fn new(name: &str, exists: bool) -> Self {
        Self { name: name.into(), exists, ..Self::default() }
    }

    /// What the run changes, in words and in order.
    pub fn summaries(&self) -> Vec<String> {
        let asking = self.questions.iter().map(|question| format!("ask: {}", question.text));
        let shrinking = self.shrink.iter().map(|Shrink { sizes, budget, .. }| match sizes.to.1 {
            0 => format!("drain and terminate every instance, {budget} at a time"),
            size => format!("drain and terminate the instances above {size}, {budget} at a time"),
        });
        let replacing = self.upgrade.iter().filter(|upgrade| upgrade.outdated > 0).map(|upgrade| {
            match &upgrade.resource {
                Some(resource) => {
                    format!("submit a {} to replace {} outdated instances", resource.kind(), upgrade.outdated)
                }
                None => {
                    format!("replace {} outdated instances, {} at a time", upgrade.outdated, upgrade.budget)
                }
            }
        });
        let summary = |item: &ResourceStep| item.summary.clone();
        let later = self.after.iter().chain(&self.cleanup).map(summary);
        asking.chain(shrinking).chain(self.before.iter().map(summary)).chain(replacing).chain(later).collect()
    }

    fn for_removal<T>(found: &Found<T>) -> Self {
        found.own.as_ref().map_or_else(Self::default, |(name, _)| Self::new(name, true))
    }
}

/// One change, as a step.
#[derive(Debug)]
pub struct ResourceStep {
    pub step: String,
    /// What it does, in words.
    pub summary: String,
    /// The resource's name.
    pub name: String,
    pub change: ResourceChange,
    pub undo: Option<ResourceChange>,
}

impl ResourceStep {
    pub fn new(step: &str, summary: String, name: &str, change: ResourceChange) -> Self {
        Self { step: step.into(), summary, name: name.into(), undo: change.reversed(), change }
    }
}

type StepList = Vec<ResourceStep>;

/// A step that waits for `approve`.
#[derive(Debug)]
pub struct Question {
    pub step: &'static str,
    pub text: String,
}

/// The removal of the instances above a smaller size.
#[derive(Debug)]
pub struct Shrink {
    pub group: String,
    /// The group's fewest instances, and its most.
    pub sizes: Shift<(u32, u32)>,
    /// The processes that are suspended anyway.
    pub processes: Names,
    /// How many instances may be down at once.
    pub budget: usize,
    /// True if a rollback returns the group to its former sizes.
    pub has_undo: bool,
}

/// The replacement of outdated instances.
#[derive(Debug)]
pub struct Upgrade {
    pub standard: Standard,
    /// How many instances may be down at once.
    pub budget: usize,
    /// How many outdated instances discovery found.
    pub outdated: usize,
    /// Under the `crd` strategy, the resource that has another controller replace them.
    pub resource: Option<UpgradeResource>,
}

/// Fails if the definition cannot be realized in this account. The run then changes nothing.
pub fn compare(def: &Provisioning, discovery: &Discovery, destroys: bool) -> Result<ResourceDiff, String> {
    if !discovery.faults.is_empty() {
        return Err(discovery.faults.join("; "));
    }
    if let Some(other) = discovery.of_other_provisioners.first().filter(|_| !destroys) {
        return Err(format!(
            "the group already has {other}, from another provisioner; destroy that with its own file, or give this \
             group another name"
        ));
    }
    let comparer = Comparer { def, discovery, owner: Owner::of(def) };
    let mut difference = match &def.provisioner {
        Provisioner::Eks(eks) if destroys => comparer.remove_scaling_group(eks)?,
        Provisioner::Eks(eks) => comparer.scaling_group(&comparer.with_instance_types(eks)?)?,
        Provisioner::Managed(_) if destroys => comparer.remove_managed(ManagedKind::NodeGroup),
        Provisioner::Managed(group) => comparer.node_group(group)?,
        Provisioner::Fargate(_) if destroys => comparer.remove_managed(ManagedKind::FargateProfile),
        Provisioner::Fargate(profile) => comparer.fargate_profile(profile)?,
    };
    // A destroy has no undo: the resources would come back empty, with the same names but other identities.
    if destroys {
        difference.before.iter_mut().for_each(|step| step.undo = None);
        let others = discovery.of_other_provisioners.iter();
        difference
            .remains
            .extend(others.map(|other| format!("{other} remains, because another provisioner made it")));
        if let Some((role, _)) = discovery.role.own.as_ref().filter(|_| !discovery.role_users.is_empty()) {
            let users = some_of(discovery.role_users.iter());
            difference
                .left_out
                .push(format!("role {role} and all that goes with it stay while it is in use: {users}"));
        }
    }
    Ok(difference)
}

struct Comparer<'a> {
    def: &'a Provisioning,
    discovery: &'a Discovery,
    owner: Owner,
}

impl Comparer<'_> {
    fn iam_names(&self) -> Vec<String> {
        let region = self.discovery.account.as_ref().map_or("", |account| &account.region);
        self.owner.in_region(region).names(None)
    }

    /// The ARN of a role, without a path. `aws-auth` wants it so even for a role that has a path.
    fn role_arn(&self, name: &str) -> String {
        let account = self.discovery.account.as_ref().map_or("", |account| &account.id);
        format!("arn:{}:iam::{account}:role/{name}", self.discovery.partition)
    }

    /// Plans the group's own role and its policies, and returns the role's name.
    fn role(&self, service: &str, policies: &[String], steps: &mut StepList) -> Result<String, String> {
        let name = self.discovery.role.name("role", self.iam_names())?;
        let found = self.discovery.role.state();
        if found.is_none() {
            let change = ResourceChange::Role(creation(service.into()));
            steps.push(ResourceStep::new("role", format!("create role {name}"), &name, change));
        }
        let prefix = format!("arn:{}:iam::aws:policy/", self.discovery.partition);
        let arn = |policy: &String| {
            if policy.starts_with("arn:") { policy.clone() } else { prefix.clone() + policy }
        };
        let shift =
            Shift { from: found.cloned().unwrap_or_default(), to: policies.iter().map(arn).collect() };
        steps.extend(edit("policies", ["attach", "detach"], &name, shift, ResourceChange::Policies));
        Ok(name)
    }

    /// Removes the group's own role, in steps whose names begin with `prefix`.
    fn remove_role(&self, prefix: &str, service: &str, steps: &mut StepList) {
        let Some((name, policies)) = &self.discovery.role.own else { return };
        let shift = Shift { from: policies.clone(), to: Names::new() };
        let step = format!("{prefix}policies");
        steps.extend(edit(&step, ["attach", "detach"], name, shift, ResourceChange::Policies));
        let change = ResourceChange::Role(removal(service.into()));
        steps.push(ResourceStep::new(&format!("{prefix}role"), format!("delete role {name}"), name, change));
    }
}

fn creation<T>(state: T) -> Shift<Option<T>> {
    Shift { from: None, to: Some(state) }
}

fn removal<T>(state: T) -> Shift<Option<T>> {
    Shift { from: Some(state), to: None }
}

/// The step that changes a set of names, if it differs. `add` and `remove` are the verbs for its summary.
fn edit(
    step: &str,
    [add, remove]: [&str; 2],
    name: &str,
    shift: Shift<Names>,
    change: fn(Shift<Names>) -> ResourceChange,
) -> Option<ResourceStep> {
    let Shift { from, to } = &shift;
    let listed = |(verb, names): (&str, Vec<&String>)| {
        let short: Vec<&str> = names.iter().filter_map(|name| name.rsplit('/').next()).collect();
        (!short.is_empty()).then(|| format!("{verb} {}", short.join(", ")))
    };
    let parts = [(add, to.difference(from).collect()), (remove, from.difference(to).collect())];
    let summary: Vec<String> = parts.into_iter().filter_map(listed).collect();
    (!summary.is_empty()).then(|| ResourceStep::new(step, summary.join("; "), name, change(shift)))
}

/// The names of the parts that differ, if any does.
fn differing<const N: usize>(parts: [(&str, bool); N]) -> Option<String> {
    let names: Vec<&str> = parts.iter().filter(|(_, differs)| *differs).map(|(name, _)| *name).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

impl<T> Found<T> {
    /// The name of the group's own resource or, if it has none yet, the first of `names` that is free.
    fn name(&self, what: &str, names: Vec<String>) -> Result<String, String> {
        let own = self.own.as_ref().map(|(name, _)| name.clone());
        let name = own.or_else(|| names.iter().find(|name| !self.taken.contains_key(*name)).cloned());
        name.ok_or_else(|| format!("the {what} {} exists, and lacks this group's tags", names.join(" or ")))
    }

    /// The resources that have one of the group's names and no group's tags, unless the group has one of its own.
    fn untagged(&self) -> impl Iterator<Item = &String> {
        self.taken
            .iter()
            .filter(|(_, is_anothers)| self.own.is_none() && !**is_anothers)
            .map(|(name, _)| name)
    }

    /// Like `name`, for a resource that provides capacity. If a resource without any group's tags has one of the
    /// names, this fails rather than create a second set of instances under another name.
    fn sole_name(&self, what: &str, mut names: Vec<String>) -> Result<String, String> {
        if let Some(unmarked) = names.iter().position(|name| self.taken.get(name) == Some(&false)) {
            names = vec![names.swap_remove(unmarked)];
        }
        self.name(what, names)
    }
}
