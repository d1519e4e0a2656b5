//! A guard as a run stores it. These types are part of the stored format.

use crate::{prelude::*, steps::Http};

/// What the last part of a guard's address starts with. It is stored.
const PART_PREFIX: &str = "guard ";

/// A check of the whole service, which is polled for as long as the run changes anything.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    /// Unique among the guards of its definition.
    pub name: String,
    /// What is polled.
    pub source: GuardSource,
    /// The pause between polls.
    pub interval: Period,
    /// The time that one poll has.
    pub poll_timeout: Period,
    /// The bad polls in one wave that trip it.
    pub failures: u32,
    /// How long it may have no data before a person is asked.
    pub no_data_timeout: Period,
}

/// What a guard polls.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GuardSource {
    /// A command, a request or a connection, which must succeed.
    Call(Call),
    /// A query, whose values must keep to a rule.
    Prometheus(Box<Metric>),
    /// Alerts, none of which may be firing.
    Alertmanager(Box<AlertMatch>),
}

/// A Prometheus query, and how its values are judged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    /// The server's base URL, with the headers for it.
    pub server: Http,
    /// The PromQL.
    pub query: Template,
    /// The label that names each series' member. With it, only updated members are judged.
    pub member_label: Option<String>,
    /// How long after its return to service a member is first judged.
    pub warm_up: Period,
    /// What makes a value bad.
    pub rule: Rule,
}

/// What makes a query's values bad.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// Any value outside these bounds is bad.
    Within {
        /// The lowest good value.
        min: Option<f64>,
        /// The highest good value.
        max: Option<f64>,
    },
    /// A wave whose values have got worse than those of the members not yet updated is bad.
    WorseThanRest {
        /// By how much, where 0.2 is 20%.
        margin: f64,
        /// False if a rise is worse.
        higher_is_better: bool,
    },
}

/// The alerts of an Alertmanager that have some labels.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AlertMatch {
    /// The server's base URL, with the headers for it.
    pub server: Http,
    /// The value that each label must have.
    pub labels: BTreeMap<String, Template>,
}

impl Guard {
    /// The address segment of its polls.
    pub fn part(&self) -> Segment {
        Segment::Part(format!("{PART_PREFIX}{}", self.name))
    }

    /// The position of the guard that an address names.
    pub fn find(guards: &[Self], at: &[Segment]) -> Option<usize> {
        let [Segment::Part(part)] = at else { return None };
        let name = part.strip_prefix(PART_PREFIX)?;
        guards.iter().position(|guard| guard.name == name)
    }

    /// Its query, if it polls Prometheus.
    pub fn metric(&self) -> Option<&Metric> {
        if let GuardSource::Prometheus(metric) = &self.source { Some(metric) } else { None }
    }

    /// Whether it compares each wave with the members not yet updated.
    pub fn compares(&self) -> bool {
        self.metric().is_some_and(|metric| matches!(metric.rule, Rule::WorseThanRest { .. }))
    }

    /// The lowest and the highest value that is always good.
    pub fn bounds(&self) -> (Option<f64>, Option<f64>) {
        match self.metric().map(|metric| metric.rule) {
            Some(Rule::Within { min, max }) => (min, max),
            Some(Rule::WorseThanRest { margin, higher_is_better: true }) => (Some(-margin), None),
            Some(Rule::WorseThanRest { margin, higher_is_better: false }) => (None, Some(margin)),
            None => (None, matches!(self.source, GuardSource::Alertmanager(_)).then_some(0.0)),
        }
    }

    /// Whether a value has come nearer to a bound by enough to be recorded: a fifth of the way that was left.
    pub(super) fn has_worsened(&self, earlier: f64, value: f64) -> bool {
        let (min, max) = self.bounds();
        let room = |value: f64| {
            [min.map(|min| value - min), max.map(|max| max - value)]
                .into_iter()
                .flatten()
                .fold(f64::INFINITY, f64::min)
        };
        // The steps get ever smaller, so they end where the difference no longer shows in four digits.
        room(earlier) - room(value) > (room(earlier) / 5.0).max(earlier.abs() / 1000.0).max(1e-6)
    }

    /// The time after its return to service by which all of these guards judge a member.
    pub fn longest_warm_up(guards: &[Self]) -> Period {
        guards.iter().filter_map(Self::metric).map(|metric| metric.warm_up).max().unwrap_or_default()
    }
}

impl Metric {
    /// The longest range in its query, as in `rate(x[5m])`.
    pub(crate) fn longest_range(&self) -> Option<Period> {
        let ranges = self.query.as_str().split('[').skip(1).filter_map(|rest| rest.split([']', ':']).next());
        ranges.filter_map(|range| range.parse().ok()).max()
    }
}

impl AlertMatch {
    /// The labels with their values. An empty value is refused, since it would match every alert that lacks the label.
    pub(crate) fn render_labels(&self, scope: Scope) -> Result<BTreeMap<String, String>, String> {
        let render = |(name, value): (&String, &Template)| match scope.render(value)? {
            value if value.trim().is_empty() => {
                Err(format!("the value of the label `{name}` in `match` is empty"))
            }
            value => Ok((name.clone(), value)),
        };
        self.labels.iter().map(render).collect()
    }
}
