//! The changes that take a group from what a survey found to what its definition says, in their order.

mod eks;
mod managed;

use super::{AwsOperation, Discovery, Found, ManagedKind, Names, Owner, ResourceChange, Shift, Standard};
use crate::kinds::instance_group::{Provisioner, Provisioning};

pub const TEMPLATE_STEP: &str = "launch-template";
pub const SCALING_GROUP_STEP: &str = "scaling-group";

/// All that a run has to do.
#[derive(Debug, Default)]
pub struct ResourceDifference {
    /// The name of the scaling group, node group or Fargate profile.
    pub name: String,
    pub exists: bool,
    /// The changes before instances are replaced.
    pub first: Vec<Item>,
    /// What a person must confirm, after so many of those changes.
    pub admission: Option<(usize, String)>,
    pub upgrade: Option<Upgrade>,
    /// The changes after that.
    pub then: Vec<Item>,
    /// The poll that passes once the group is in service.
    pub readiness: Option<AwsOperation>,
    /// The removal of what only the old instances needed.
    pub last: Vec<Item>,
    /// What a rollback has to replace, once the group launches what it did before.
    pub restoration: Option<Upgrade>,
    /// Whether outdated instances stay.
    pub is_locked: bool,
    /// What the run does not do, and why.
    pub left_out: Vec<String>,
}

/// One change, as a step.
#[derive(Debug)]
pub struct Item {
    pub step: String,
    /// What it does, in words.
    pub said: String,
    /// The resource's name.
    pub name: String,
    pub change: ResourceChange,
    pub undo: Option<ResourceChange>,
}

/// The replacement of outdated instances.
#[derive(Debug)]
pub struct Upgrade {
    pub standard: Standard,
    /// How many instances may be down at once.
    pub budget: usize,
    /// How many the survey found.
    pub outdated: usize,
}

/// Fails if the group cannot be had as it is defined, and then nothing is to be changed.
pub fn compare(
    def: &Provisioning,
    survey: &Discovery,
    is_destroying: bool,
) -> Result<ResourceDifference, String> {
    if !survey.faults.is_empty() {
        return Err(survey.faults.join("; "));
    }
    let sides = Sides { def, survey, owner: Owner::of(def) };
    let mut difference = match &def.provisioner {
        Provisioner::Eks(eks) if is_destroying => sides.remove_scaling_group(eks),
        Provisioner::Eks(eks) => sides.scaling_group(eks)?,
        Provisioner::Managed(_) if is_destroying => sides.remove_managed(ManagedKind::NodeGroup),
        Provisioner::Managed(group) => sides.node_group(group)?,
        Provisioner::Fargate(_) if is_destroying => sides.remove_managed(ManagedKind::FargateProfile),
        Provisioner::Fargate(profile) => sides.fargate_profile(profile)?,
    };
    // What was destroyed would come back empty, under the same name and with another identity.
    difference.first.iter_mut().filter(|_| is_destroying).for_each(|item| item.undo = None);
    Ok(difference)
}

struct Sides<'a> {
    def: &'a Provisioning,
    survey: &'a Discovery,
    owner: Owner,
}

fn item(step: &str, said: String, name: &str, change: ResourceChange) -> Item {
    Item { step: step.into(), said, name: name.into(), undo: change.reversed(), change }
}

fn creation<T>(state: T) -> Shift<Option<T>> {
    Shift { from: None, to: Some(state) }
}

fn removal<T>(state: T) -> Shift<Option<T>> {
    Shift { from: Some(state), to: None }
}

/// The change to a set of names, with the words for adding one and for taking one away.
fn edit(
    step: &str,
    [add, remove]: [&str; 2],
    name: &str,
    shift: Shift<Names>,
    change: fn(Shift<Names>) -> ResourceChange,
) -> Option<Item> {
    let Shift { from, to } = &shift;
    let listed = |(verb, names): (&str, Vec<&String>)| {
        let short: Vec<&str> = names.iter().filter_map(|name| name.rsplit('/').next()).collect();
        (!short.is_empty()).then(|| format!("{verb} {}", short.join(", ")))
    };
    let parts = [(add, to.difference(from).collect()), (remove, from.difference(to).collect())];
    let said: Vec<String> = parts.into_iter().filter_map(listed).collect();
    (!said.is_empty()).then(|| item(step, said.join("; "), name, change(shift)))
}

/// The names of the parts that differ, if any does.
fn differing<const N: usize>(parts: [(&str, bool); N]) -> Option<String> {
    let names: Vec<&str> = parts.iter().filter(|(_, differs)| *differs).map(|(name, _)| *name).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

impl<T> Found<T> {
    /// The name that the group's own has, or is to have.
    fn name(&self, what: &str, names: Vec<String>) -> Result<String, String> {
        let own = self.own.as_ref().map(|(name, _)| name.clone());
        let name = own.or_else(|| names.iter().find(|name| !self.taken.contains_key(*name)).cloned());
        name.ok_or_else(|| format!("the {what} {} exists, and lacks this group's tags", names.join(" or ")))
    }

    /// The same for capacity, of which a second lot under another name is nobody's wish.
    fn sole_name(&self, what: &str, mut names: Vec<String>) -> Result<String, String> {
        if let Some(unmarked) = names.iter().position(|name| self.taken.get(name) == Some(&false)) {
            names = vec![names.swap_remove(unmarked)];
        }
        self.name(what, names)
    }
}

impl Sides<'_> {
    fn iam_names(&self) -> Vec<String> {
        self.owner.in_region(self.survey.account.as_ref().map_or("", |account| &account.region)).names(None)
    }

    /// It has no path, which is also how `aws-auth` wants the ARN of a role that has one.
    fn role_arn(&self, name: &str) -> String {
        let account = self.survey.account.as_ref().map_or("", |account| &account.id);
        format!("arn:{}:iam::{account}:role/{name}", self.survey.partition)
    }

    /// Sees to the group's own role and its policies, and gives its name.
    fn role(&self, service: &str, policies: &[String], items: &mut Vec<Item>) -> Result<String, String> {
        let (name, found) = (self.survey.role.name("role", self.iam_names())?, self.survey.role.state());
        if found.is_none() {
            items.push(item(
                "role",
                format!("create role {name}"),
                &name,
                ResourceChange::Role(creation(service.into())),
            ));
        }
        let arn = |policy: &String| match policy.starts_with("arn:") {
            true => policy.clone(),
            false => format!("arn:{}:iam::aws:policy/{policy}", self.survey.partition),
        };
        let shift =
            Shift { from: found.cloned().unwrap_or_default(), to: policies.iter().map(arn).collect() };
        items.extend(edit("policies", ["attach", "detach"], &name, shift, ResourceChange::Policies));
        Ok(name)
    }

    /// Removes the group's own role, in steps whose names begin with `prefix`.
    fn remove_role(&self, prefix: &str, service: &str, items: &mut Vec<Item>) {
        let Some((name, policies)) = &self.survey.role.own else { return };
        let shift = Shift { from: policies.clone(), to: Names::new() };
        items.extend(edit(
            &format!("{prefix}policies"),
            ["attach", "detach"],
            name,
            shift,
            ResourceChange::Policies,
        ));
        let change = ResourceChange::Role(removal(service.into()));
        items.push(item(&format!("{prefix}role"), format!("delete role {name}"), name, change));
    }
}
