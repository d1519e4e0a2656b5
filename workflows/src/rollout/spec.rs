//! What a kind of run tells the rollout that it drives.

use super::{RolloutSettings, Strategy, window::Window};
use crate::{prelude::*, steps::Gate};

/// What a kind wants its rollout to do.
#[derive(Clone, Copy)]
pub struct RolloutSpec<'a> {
    pub def: &'a RolloutSettings,
    pub steps: &'a dyn MemberSteps,
    /// The gate whose poll tells whether a member is up.
    pub health: Option<&'a Gate>,
    /// What is done with the members.
    pub strategy: Strategy,
    /// Members that may exist beyond the fleet's size.
    pub max_surge: Count,
    /// Members that may be under way at once, whatever the budget allows.
    pub max_parallel: usize,
    /// False if the change needs no canary, or has passed one already.
    pub has_canary: bool,
    /// False if the change is no new release, such as a repair or a removal, so that it has no waves and no guards.
    pub is_release: bool,
    /// The failures that count against `max_failures` from the start.
    pub earlier_failures: usize,
    /// True if the members are the nodes of a cluster, or the instances that those run on.
    pub are_nodes: bool,
    /// True if the steps of an update end each member, for something else to replace it.
    pub replaces: bool,
    /// True if the kind rolls back by going forward to an earlier goal.
    pub is_rollback: bool,
}

/// The steps that a member goes through, for each strategy.
pub trait MemberSteps {
    fn steps(&self, strategy: Strategy) -> &Steps;
}

impl MemberSteps for Steps {
    fn steps(&self, _: Strategy) -> &Steps {
        self
    }
}

impl<'a> RolloutSpec<'a> {
    /// A rollout that updates each member in place.
    pub fn new(def: &'a RolloutSettings, steps: &'a dyn MemberSteps, health: Option<&'a Gate>) -> Self {
        Self {
            def,
            steps,
            health,
            strategy: Strategy::Update,
            max_surge: Count::Number(0),
            max_parallel: usize::MAX,
            has_canary: true,
            is_release: true,
            earlier_failures: 0,
            are_nodes: false,
            replaces: false,
            is_rollback: false,
        }
    }

    pub fn steps(self, strategy: Strategy) -> &'a Steps {
        self.steps.steps(strategy)
    }

    /// A rollout that takes no member down waits for no window.
    pub(super) fn windows(self) -> &'a [Window] {
        if self.strategy.takes_member_down() { &self.def.windows } else { &[] }
    }
}
