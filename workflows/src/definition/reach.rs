//! The ways to AWS that a definition and its children use.

use std::collections::BTreeSet;

use super::Definition;
use crate::{
    aws::Access,
    kinds::{Body, group::Group, instance_group::ACCESS},
    members::Source,
    provider::Backend,
    steps::{Action, Call, Steps},
};

#[derive(Default)]
struct Reach<'a>(BTreeSet<&'a Access>);

impl Definition {
    /// The ways to AWS whose accounts a run of it records.
    pub fn aws(&self) -> BTreeSet<&Access> {
        let mut reach = Reach::default();
        reach.definition(self);
        reach.0
    }
}

impl<'a> Reach<'a> {
    fn definition(&mut self, definition: &'a Definition) {
        match &definition.body {
            Body::Workflow(workflow) => self.steps(&workflow.steps),
            Body::InPlace(update) => {
                self.source(&update.members);
                self.steps(&update.each);
                self.steps(&update.rollout.around);
            }
            Body::Group(group) => self.group(group),
            Body::Sync(sync) => {
                self.source(&sync.members);
                self.backend(&sync.target.backend);
            }
            Body::NodeGroup(group) => {
                group
                    .cloud
                    .iter()
                    .flat_map(|cloud| cloud.machines.values())
                    .for_each(|zone| self.group(zone));
            }
            Body::Provisioning(_) => self.0.extend([&ACCESS]),
            // A withdrawal uses the accounts of its sync, and each run of a schedule records its own.
            Body::Withdrawal(_) | Body::Schedule(_) => {}
        }
    }

    fn group(&mut self, group: &'a Group) {
        self.backend(&group.provider.backend);
        self.steps(&group.drain);
        self.steps(&group.rollout.around);
    }

    fn steps(&mut self, steps: &'a Steps) {
        for step in steps.iter() {
            match &step.task.action {
                Action::Use(child) => self.definition(&child.definition),
                Action::Call(Call::TerminateEc2(access)) => self.0.extend([&**access]),
                _ => {}
            }
        }
    }

    fn source(&mut self, source: &'a Source) {
        if let Source::Ec2(ec2) = source {
            self.0.insert(&ec2.access);
        }
    }

    fn backend(&mut self, backend: &'a Backend) {
        self.0.extend(match backend {
            Backend::Ec2(ec2) => Some(&ec2.access),
            Backend::Elb(elb) => Some(&elb.access),
            _ => None,
        });
    }
}
