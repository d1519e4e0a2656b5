//! A rollout's settings as a run stores them. These types are part of the stored format.

use super::window::Window;
use crate::{guards::Guard, prelude::*};

/// The name of the step that a rollout's `health` becomes.
pub const HEALTH_STEP: &str = "health";

/// What every rollout has, whatever it does to a member.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RolloutSettings {
    /// The fleet that it locks.
    pub fleet: String,
    /// How many members may be down, and may fail.
    pub budget: Budget,
    /// When members may be taken. None listed means at any time.
    pub windows: Vec<Window>,
    /// Steps before the first member, whose holds last as long as members are being taken.
    pub around: Steps,
    /// Keeps its members apart from others with the same ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// True if `health` passes only on members that are updated, so that no other is polled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after_update: bool,
    /// What watches the service, from before the first member to the end of the last bake.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<Guard>,
}

impl RolloutSettings {
    /// The settings of a rollout that has no canary, no windows and no steps around it, and that tolerates no failure.
    pub(crate) fn with_max_unavailable(fleet: String, members: usize) -> Self {
        let budget = Budget {
            max_unavailable: Count::Number(members),
            canary: Count::Number(0),
            approve_after_canary: false,
            max_failures: Count::Number(0),
            one_at_a_time: None,
            min_available: None,
            max_per: BTreeMap::new(),
            waves: Vec::new(),
            bake: None,
            approve_after_wave: false,
        };
        Self {
            fleet,
            budget,
            windows: Vec::new(),
            around: Steps::default(),
            scope: None,
            after_update: false,
            guards: Vec::new(),
        }
    }

    /// True if anything happens at the end of a wave. A canary alone needs none of that.
    pub fn has_waves(&self) -> bool {
        !self.budget.waves.is_empty() || self.budget.approve_after_wave || self.watches_waves()
    }

    /// True if a wave must show that it serves well.
    pub fn watches_waves(&self) -> bool {
        self.budget.bake.is_some() || !self.guards.is_empty()
    }

    /// The zone that a member is shown in.
    pub(crate) fn zone_of(&self, member: &Member) -> Option<String> {
        let zone = member.text(self.budget.one_at_a_time.as_deref().unwrap_or("zone"))?;
        (!zone.is_empty()).then(|| zone.into_owned())
    }
}

/// How many members may be down, and may fail.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    /// Members that may be down at once, unless `min_available` is set.
    pub max_unavailable: Count,
    /// Healthy members that go first, alone.
    pub canary: Count,
    /// Whether a person must approve before the rest follow.
    pub approve_after_canary: bool,
    /// Failed members that the whole run tolerates.
    pub max_failures: Count,
    /// A field: all members with one value of it are finished before the next value.
    pub one_at_a_time: Option<String>,
    /// Members that must stay in service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_available: Option<Count>,
    /// For each of these fields, the members with one value of it that may be down at once.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub max_per: BTreeMap<String, Count>,
    /// The running total of members at the end of each wave but the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waves: Vec<Count>,
    /// How long each wave serves before the next starts, or the run ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bake: Option<Period>,
    /// Whether a person must approve each wave but the first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approve_after_wave: bool,
}

impl Budget {
    /// The members of the first wave, which are the canaries, in a fleet of this size. Without waves there are none.
    pub fn first_wave(&self, size: usize) -> usize {
        let mut counts = [self.canary].into_iter().chain(self.waves.first().copied());
        counts.find_map(|count| Some(count.ceil(size)).filter(|first| *first > 0)).unwrap_or(0)
    }

    /// The running total at the end of each wave, when `changed` members of a fleet of this size are to be changed.
    pub fn wave_totals(&self, size: usize, changed: usize) -> Vec<usize> {
        let mut totals = Vec::new();
        for total in [&self.canary].into_iter().chain(&self.waves).map(|count| count.ceil(size)) {
            if total > totals.last().copied().unwrap_or(0) && total < changed {
                totals.push(total);
            }
        }
        totals.push(changed);
        totals
    }
    /// How many members of a fleet of this size may be down at once.
    pub fn most_down(&self, size: usize) -> usize {
        self.min_available
            .map_or(self.max_unavailable.floor(size), |least| size.saturating_sub(least.ceil(size)))
    }
}
