//! What is particular to members that are Kubernetes nodes.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::{
    kubernetes::Nodes,
    prelude::*,
    steps::{ClusterMemory, field},
};

/// True if the node runs this process.
pub fn is_own(member: &Member) -> bool {
    field(member, "own").is_some_and(|own| own == "true")
}

impl Nodes {
    /// False for a node of the control plane, unless those are asked for.
    pub(crate) fn includes(&self, node: &Member) -> bool {
        self.control_plane || field(node, "control_plane").is_none_or(|flag| flag != "true")
    }

    /// Splits a listing into the nodes to take, in order, and those that only count towards the budget.
    pub(crate) fn choose(
        &self,
        listed: &[Member],
        memory: &ClusterMemory,
        scope: Scope,
    ) -> (Vec<Member>, Vec<Member>) {
        let counts = |node: &&Member| {
            self.includes(node) && field(node, "uid").is_none_or(|uid| !memory.passed_over.contains(&uid))
        };
        let is_due = |node: &Member| {
            let created = field(node, "created").and_then(|created| created.parse::<Time>().ok());
            self.older_than
                .is_none_or(|age| created.is_some_and(|created| created + age < scope.run.wall_clock()))
        };
        let (mut due, kept): (Vec<_>, Vec<_>) = listed.iter().filter(counts).cloned().partition(is_due);
        if self.is_shuffled {
            due.sort_by_cached_key(|node| {
                let mut hasher = DefaultHasher::new();
                (scope.run.uid, field(node, "uid")).hash(&mut hasher);
                hasher.finish()
            });
        }
        (due, kept)
    }
}
