//! The steps that a member of a group goes through, for each thing that can be done with it.

use std::sync::Arc;

use super::{DESTROY_STEP, Group, Provide, action::Provision, definition::CREATE_STEP};
use crate::{
    prelude::*,
    rollout::{HEALTH_STEP, MemberSteps, Strategy},
};

const LABEL_STEP: &str = "label";

impl MemberSteps for Group {
    fn steps(&self, route: Strategy) -> &Steps {
        let [add, remove, surge, swap, spare, label] = self.routes.0.get_or_init(|| self.build_routes());
        match route {
            Strategy::Add => add,
            Strategy::Remove => remove,
            Strategy::Surge => surge,
            Strategy::Swap | Strategy::Replace | Strategy::Update | Strategy::Keep => swap,
            Strategy::Spare => spare,
            Strategy::Label => label,
        }
    }
}

impl Group {
    fn build_routes(&self) -> [Steps; 6] {
        let group = Arc::new(self.clone());
        let provide = |name: &str, provision| {
            let is_repeatable = provision != Provision::Create || self.provider.deduplicates;
            let on_unknown = if is_repeatable { OnUnknown::Repeat } else { OnUnknown::Ask };
            let task = Task {
                action: Action::Provide(Provide { provision, group: group.clone() }),
                timeout: None,
                retry: self.provider.retry,
                on_unknown,
            };
            vec![Step::plain(name, task)]
        };
        let create = provide(CREATE_STEP, Provision::Create);
        let health = Vec::from_iter(
            self.health.clone().map(|task| Step { is_about_created: true, ..Step::plain(HEALTH_STEP, task) }),
        );
        let (replace, remove) =
            (provide(DESTROY_STEP, Provision::Replace), provide(DESTROY_STEP, Provision::Remove));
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

/// One graph from several, each of which waits for the whole of the one before.
fn in_turn(parts: &[&[Step]]) -> Steps {
    let (mut list, mut before) = (Vec::new(), Vec::new());
    for part in parts.iter().filter(|part| !part.is_empty()) {
        list.extend(
            part.iter().cloned().map(|step| {
                if step.needs.is_empty() { Step { needs: before.clone(), ..step } } else { step }
            }),
        );
        before = part.iter().map(|step| step.name.clone()).collect();
    }
    // The loader keeps these names from `drain`. Were one there all the same, no member would be touched.
    Steps::try_from(list).unwrap_or_default()
}
