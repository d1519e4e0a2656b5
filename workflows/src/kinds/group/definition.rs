//! A group as a run stores it.

use crate::{
    prelude::*,
    provider::{Dialect, Flavor, Provider, Tags},
    rollout::{RolloutSettings, RolloutSpec, Strategy},
    steps::Gate,
};

/// The name of the step that creates an instance.
pub const CREATE_STEP: &str = "create";

/// The name of the step that destroys one.
pub const DESTROY_STEP: &str = "destroy";

/// A group of instances that are replaced, not changed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// The value of its instances' group tag, and its name as a member source.
    pub name: String,
    /// What the instances should be.
    pub goal: Goal,
    /// If set, the goal's size is only a minimum, and the group keeps the instances that it has up to this many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_size: Option<usize>,
    /// What lists, creates and destroys the instances.
    pub provider: Provider,
    /// Whether the tags have rollbook's names or InfraKit's.
    pub dialect: Dialect,
    /// Steps before a member is destroyed.
    pub drain: Steps,
    /// True if a member that is replaced is not drained. A member that is only removed always is.
    pub skip_drain: bool,
    /// The gate that a new instance must pass. Its action is a `check`.
    pub health: Option<Task>,
    /// Instances that may exist beyond the group's size.
    pub max_surge: Count,
    /// Members that may be under way at once.
    pub max_parallel: usize,
    /// The id or logical id of the member that runs this process.
    pub own_host: Option<String>,
    /// If set, the run goes on supervising the group, and observes it this often.
    pub every: Option<Period>,
    /// The plugins that InfraKit would start for it.
    pub plugins: Vec<String>,
    /// The budget, the windows and the steps around the rollout.
    pub rollout: RolloutSettings,
    /// The step graphs that are made from the fields above when they are first needed.
    #[serde(skip)]
    pub(crate) steps_cache: StrategySteps,
}

/// Each strategy's steps. This is a cache, so it never makes two groups unequal.
#[derive(Debug, Clone, Default)]
pub(crate) struct StrategySteps(pub std::sync::OnceLock<[Steps; 6]>);

impl PartialEq for StrategySteps {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// What a group's instances should be. A rollback returns to an earlier one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Goal {
    /// How many, or which.
    pub allocation: Allocation,
    /// What the provider makes each instance from.
    pub spec: Value,
    /// The flavor that prepares the spec.
    pub flavor: Option<Flavor>,
    /// The hash of the spec and the flavor. An instance with another hash is replaced.
    pub hash: String,
}

/// How many instances a group has, or which.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Allocation {
    /// This many instances.
    Size(usize),
    /// One instance for each of these logical ids.
    LogicalIds(Vec<String>),
}

impl Allocation {
    pub(crate) fn has(&self, logical_id: &str) -> bool {
        matches!(self, Self::LogicalIds(ids) if ids.iter().any(|id| id == logical_id))
    }

    /// The number of instances.
    pub fn size(&self) -> usize {
        match self {
            Self::Size(size) => *size,
            Self::LogicalIds(ids) => ids.len(),
        }
    }
}

impl Spec for Group {
    fn traits(&self) -> KindTraits {
        KindTraits {
            looping_suffix: self.every.map(|_| "group"),
            owns_resources: true,
            ..KindTraits::named("rolling-update")
        }
    }

    fn lock(&self) -> Option<String> {
        Some(self.rollout.fleet.clone())
    }

    fn parts(&self) -> Vec<DefinitionPart<'_>> {
        vec![
            DefinitionPart::Provider(&self.provider),
            DefinitionPart::Steps(&self.rollout.around),
            DefinitionPart::Steps(&self.drain),
        ]
    }

    fn instance_hash(&self) -> Option<&str> {
        Some(&self.goal.hash)
    }
}

impl Group {
    /// The tags that select the group's instances in a listing.
    pub(crate) fn tags(&self) -> Tags {
        Tags::from([(self.dialect.group_tag().into(), self.name.clone())])
    }

    /// The tags of an instance that is made for this goal.
    pub(crate) fn tags_for(&self, goal: &Goal) -> Tags {
        self.tags().into_iter().chain([(self.dialect.hash_tag().into(), goal.hash.clone())]).collect()
    }

    pub(crate) fn owns(&self, instance: &Member) -> bool {
        instance.tag(self.dialect.group_tag()) == Some(&self.name)
    }

    pub(crate) fn logical_id<'a>(&self, instance: &'a Member) -> Option<&'a str> {
        let field = instance.fields.get("logical_id").and_then(|id| id.as_str()).filter(|id| !id.is_empty());
        field.or_else(|| instance.tag(self.dialect.logical_id_tag()))
    }

    pub(crate) fn gate(&self) -> Option<&Gate> {
        if let Action::Check(gate) = &self.health.as_ref()?.action { Some(gate) } else { None }
    }

    /// The rollout spec for a first round with this strategy.
    pub(super) fn spec(&self, strategy: Strategy) -> RolloutSpec<'_> {
        RolloutSpec {
            strategy,
            max_surge: self.max_surge,
            max_parallel: self.max_parallel,
            has_canary: matches!(strategy, Strategy::Add | Strategy::Replace),
            is_release: matches!(strategy, Strategy::Add | Strategy::Replace),
            ..RolloutSpec::new(&self.rollout, self, self.gate())
        }
    }
}
