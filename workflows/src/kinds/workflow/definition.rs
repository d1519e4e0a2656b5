//! A workflow as a run stores it.

use crate::{guards::Guard, kinds::contract::ChildRole, prelude::*};

/// A graph of steps.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Workflow {
    /// How many steps may run at once.
    pub max_parallel: usize,
    /// The steps.
    pub steps: Steps,
    /// The fleet that it locks from its start to its end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fleet: Option<String>,
    /// What watches the service, from before the first step until after the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<Guard>,
}

impl Workflow {
    /// A workflow that runs one step at a time, locks nothing and has no guards.
    pub(crate) fn sequential(steps: Steps) -> Self {
        Self { max_parallel: 1, steps, fleet: None, guards: Vec::new() }
    }
}

impl Spec for Workflow {
    fn traits(&self) -> KindTraits {
        KindTraits { as_child: ChildRole::SharesHolds, ..KindTraits::named("workflow") }
    }

    fn lock(&self) -> Option<String> {
        self.fleet.clone()
    }

    fn parts(&self) -> Vec<DefinitionPart<'_>> {
        vec![DefinitionPart::Steps(&self.steps)]
    }
}

impl Preview for Workflow {
    fn plan(&self, planner: &mut Planner, at: &Address, scope: Scope, certainty: Certainty) {
        planner.plan.fleets.extend(self.fleet.clone());
        if certainty == Certainty::Known {
            planner.guards(&self.guards, &[], at, scope);
        }
        planner.steps(&self.steps, at, &[], scope, certainty);
    }
}
