//! A standing budget as a run stores it, and what a plan says of it.

use crate::{
    permits::Limit,
    prelude::*,
    steps::{Gate, cluster_of},
};

/// What the name of a budget's run ends in.
pub(super) const SUFFIX: &str = "-budget";

/// A limit that every run and every permit that touches one of its members obeys.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StandingBudget {
    /// Its name, as its owner wrote it.
    pub name: String,
    /// Where its members come from.
    pub members: Source,
    /// Keeps its members apart from others with the same ids.
    pub scope: Option<String>,
    /// Members that may be out or down at once, unless `min_available` is set.
    pub max_unavailable: Count,
    /// Members that must stay in service.
    pub min_available: Option<Count>,
    /// For each of these fields, the members with one value of it that may be out or down at once.
    pub max_per: BTreeMap<String, Count>,
    /// The gate whose poll tells whether a member is up. Its action is a `check`.
    pub health: Option<Task>,
    /// The service's own veto, with the time that it has.
    pub allow: Option<(Call, Period)>,
}

/// What a standing budget allows. Each limit is a number or a percentage, as it was written.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct StandingBudgetStatus {
    /// Its name.
    pub name: String,
    /// The members that may be out of service or down at once, unless it has `min_available`.
    pub max_unavailable: Option<String>,
    /// The members that must stay in service.
    pub min_available: Option<String>,
    /// For each of these fields, the members with one value of it that may be out of service or down at once.
    pub max_per: BTreeMap<String, String>,
    /// The ids of its members as they were submitted, unless it lists them anew for a permit.
    pub members: Option<Vec<String>>,
    /// Which of `health` and `allow` it has.
    pub checks: Vec<String>,
}

impl Spec for StandingBudget {
    fn traits(&self) -> KindTraits {
        KindTraits {
            looping_suffix: Some("budget"),
            is_standing: true,
            starts_in_freeze: true,
            ..KindTraits::named("budget")
        }
    }

    fn lock(&self) -> Option<String> {
        None
    }

    fn parts(&self) -> Vec<DefinitionPart<'_>> {
        vec![DefinitionPart::Source(&self.members)]
    }

    fn written_name(&self) -> Option<&str> {
        Some(&self.name)
    }
}

impl StandingBudget {
    /// The budget that a definition describes, if it describes one.
    pub fn of(definition: &Definition) -> Option<&Self> {
        if let Body::Budget(budget) = &definition.body { Some(budget) } else { None }
    }

    /// The definition of its run, without params or secrets.
    pub fn definition(self) -> Definition {
        Definition::bare(format!("{}{SUFFIX}", self.name), Body::Budget(self.into()))
    }

    pub(crate) fn gate(&self) -> Option<&Gate> {
        if let Action::Check(gate) = &self.health.as_ref()?.action { Some(gate) } else { None }
    }

    pub(super) fn status(&self) -> StandingBudgetStatus {
        let checks = [("health", self.health.is_some()), ("allow", self.allow.is_some())];
        StandingBudgetStatus {
            name: self.name.clone(),
            max_unavailable: self.min_available.is_none().then(|| self.max_unavailable.to_string()),
            min_available: self.min_available.map(|count| count.to_string()),
            max_per: self.max_per.iter().map(|(field, count)| (field.clone(), count.to_string())).collect(),
            members: match &self.members {
                Source::List(members) => Some(members.iter().map(|member| member.id.clone()).collect()),
                _ => None,
            },
            checks: checks.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.into()).collect(),
        }
    }

    /// The limit for a list of this size.
    pub fn limit(&self, size: usize) -> Limit {
        let max_unavailable = match self.min_available {
            Some(least) => size.saturating_sub(least.ceil(size)),
            None if self.max_unavailable.ceil(size) == 0 => 0,
            None => self.max_unavailable.floor(size).max(1),
        };
        Limit { max_unavailable, max_per: self.max_per.clone() }
    }

    /// The members in the outcome of a listing.
    pub(crate) fn listed(&self, outcome: &Outcome) -> Result<Vec<Member>, String> {
        let mut members = self.members.members(outcome)?;
        if let Some(nodes) = self.members.nodes() {
            members.retain(|node| nodes.includes(node));
        }
        for (member, field) in members.iter().flat_map(|it| self.max_per.keys().map(move |field| (it, field)))
        {
            member
                .text(field)
                .ok_or_else(|| format!("{} has no field `{field}`, which max_per names", member.id))?;
        }
        if members.is_empty() { Err("the list is empty".into()) } else { Ok(members) }
    }

    /// The scope of these members' ids.
    pub(crate) fn scope_of(&self, members: &[Member]) -> String {
        self.scope
            .clone()
            .or_else(|| self.members.nodes().and(cluster_of(members.iter())))
            .unwrap_or_default()
    }
}

impl Preview for StandingBudget {
    fn plan(&self, planner: &mut Planner, at: &Address, scope: Scope, _: Certainty) {
        let (name, listing) =
            (&self.name, (planner.read)(self.members.effect(Renderer::new(scope, at, planner.context))));
        match self.listed(&listing).map(|members| members.len()) {
            Err(error) => planner
                .plan
                .blockers
                .push(format!("the members of budget {name} could not be listed: {error}")),
            Ok(size) if self.limit(size).max_unavailable == 0 => planner
                .plan
                .warnings
                .push(format!("budget {name} lets none of its {size} members be taken out of service")),
            Ok(_) => {}
        }
    }
}
