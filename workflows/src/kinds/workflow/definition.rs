//! A workflow as a run stores it.

use crate::{kinds::contract::ChildRole, prelude::*};

/// A graph of steps.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Workflow {
    /// How many steps may run at once.
    pub max_parallel: usize,
    /// The steps.
    pub steps: Steps,
}

impl Spec for Workflow {
    fn traits(&self) -> KindTraits {
        KindTraits { as_child: ChildRole::SharesHolds, ..KindTraits::named("workflow") }
    }

    fn lock(&self) -> Option<String> {
        None
    }

    fn parts(&self) -> Vec<DefinitionPart<'_>> {
        vec![DefinitionPart::Steps(&self.steps)]
    }
}

impl Preview for Workflow {
    fn plan(&self, planner: &mut Planner, at: &Address, scope: Scope, certainty: Certainty) {
        planner.steps(&self.steps, at, &[], scope, certainty);
    }
}
