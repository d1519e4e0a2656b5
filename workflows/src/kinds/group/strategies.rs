//! The steps that a member of a group goes through, for each strategy.

use std::sync::Arc;

use super::{CREATE_STEP, DESTROY_STEP, Group, Provide, action::Provision};
use crate::{
    prelude::*,
    rollout::{HEALTH_STEP, MemberSteps, Strategy},
};

const LABEL_STEP: &str = "label";

impl MemberSteps for Group {
    fn steps(&self, strategy: Strategy) -> &Steps {
        let [add, remove, surge, swap, spare, label] = self.steps_cache.0.get_or_init(|| self.build_steps());
        match strategy {
            Strategy::Add => add,
            Strategy::Remove => remove,
            Strategy::Surge => surge,
            Strategy::Swap | Strategy::Replace | Strategy::Update | Strategy::Prepare | Strategy::Keep => {
                swap
            }
            Strategy::Spare => spare,
            Strategy::Label => label,
        }
    }
}

impl Group {
    fn build_steps(&self) -> [Steps; 6] {
        let group = Arc::new(self.clone());
        let provide = |name: &str, provision| {
            let is_repeatable = provision != Provision::Create || self.provider.deduplicates;
            let on_unknown = if is_repeatable { OnUnknown::Repeat } else { OnUnknown::Ask };
            let action = Action::Provide(Provide { provision, group: group.clone() });
            vec![Step::plain(name, Task { action, timeout: None, retry: self.provider.retry, on_unknown })]
        };
        let create = provide(CREATE_STEP, Provision::Create);
        let gate = |task| Step { is_about_created: true, ..Step::plain(HEALTH_STEP, task) };
        let health = Vec::from_iter(self.health.clone().map(gate));
        let replace = provide(DESTROY_STEP, Provision::Replace);
        let remove = provide(DESTROY_STEP, Provision::Remove);
        let drain = if self.skip_drain { &[] } else { &self.drain[..] };
        [
            in_turn(&[&create, &health]),
            in_turn(&[&self.drain, &remove]),
            in_turn(&[&create, &health, drain, &replace]),
            in_turn(&[drain, &replace, &create, &health]),
            in_turn(&[drain]),
            in_turn(&[&provide(LABEL_STEP, Provision::Label)]),
        ]
    }
}

/// Joins several graphs into one, in which each part waits for the whole of the part before.
fn in_turn(parts: &[&[Step]]) -> Steps {
    let (mut list, mut before) = (Vec::new(), Vec::new());
    for part in parts.iter().filter(|part| !part.is_empty()) {
        for step in *part {
            let needs = if step.needs.is_empty() { &before } else { &step.needs };
            list.push(Step { needs: needs.clone(), ..step.clone() });
        }
        before = part.iter().map(|step| step.name.clone()).collect();
    }
    // The loader refuses a `drain` step with a reserved name. If one got through, the empty graph would touch no
    // member.
    Steps::try_from(list).unwrap_or_default()
}
