//! Turns the answer to one poll into a verdict. Nothing here has any state.

use super::{
    GuardVerdict, Metric, Rule,
    events::Finding,
    prometheus::{self, Series, SeriesByMember},
};
use crate::prelude::*;

/// The most bad values that are recorded for one poll.
const VALUES_KEPT: usize = 8;

/// A verdict, and what it rests on.
#[derive(Debug, Clone, PartialEq)]
pub struct Judgement {
    pub verdict: GuardVerdict,
    pub finding: Finding,
}

/// A member, as a guard sees it.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub member: &'a Member,
    pub stage: SubjectStage,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SubjectStage {
    /// The run has done nothing to it.
    Untouched,
    /// It is under way, has failed or was given up.
    Unjudged,
    /// It was updated, and has been in service since this time.
    Updated { since: Time, is_in_wave: bool },
}

impl Judgement {
    pub fn new(verdict: GuardVerdict, cause: impl Into<String>) -> Self {
        Self { verdict, finding: Finding { cause: cause.into(), ..Finding::default() } }
    }

    pub fn no_data(cause: impl Into<String>) -> Self {
        Self::new(GuardVerdict::NoData, cause)
    }

    pub fn with_value(mut self, value: f64) -> Self {
        self.finding.value = Some(value).filter(|value| value.is_finite());
        self
    }
}

/// A number with four significant digits.
pub fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

/// Judges a command, a request or a connection.
///
/// A service that refuses a connection or hangs is bad. But a command without an exit status of its own has not said
/// anything, and neither has an assertion that had no answer to test.
pub fn call(call: &Call, outcome: &Outcome) -> Judgement {
    const CANNOT_RUN: [i32; 2] = [126, 127];
    let is_bad = match (call, outcome) {
        (_, Outcome::Done(_)) => return Judgement::new(GuardVerdict::Good, "its poll succeeds"),
        (Call::Http(http), Outcome::Failed { code, .. }) => code.is_some() || http.assertion.is_none(),
        (Call::Tcp(_), Outcome::Failed { .. }) => true,
        (_, Outcome::Failed { code, .. }) => code.is_some_and(|code| !CANNOT_RUN.contains(&code)),
        _ => false,
    };
    let cause = match outcome {
        // A check in the style of Nagios gives its reason on standard output.
        Outcome::Failed { error, output, .. }
            if output.stderr.trim().is_empty() && !matches!(call, Call::Http(_)) =>
        {
            Output { stderr: output.stdout.clone(), ..Output::default() }.explain(error)
        }
        _ => outcome.error_message(),
    };
    Judgement::new(if is_bad { GuardVerdict::Bad } else { GuardVerdict::NoData }, cause)
}

/// Judges the alerts that are neither silenced nor inhibited. Any that has all of `labels` is bad.
pub fn alerts(labels: &BTreeMap<String, String>, outcome: &Outcome) -> Result<Judgement, String> {
    #[derive(Deserialize)]
    struct Alert {
        labels: BTreeMap<String, String>,
    }
    let Outcome::Done(output) = outcome else { return Err(outcome.error_message()) };
    let mut alerts: Vec<Alert> = serde_json::from_str(&output.stdout)
        .map_err(|error| format!("the answer is not a list of alerts: {error}"))?;
    alerts.retain(|alert| labels.iter().all(|(name, value)| alert.labels.get(name) == Some(value)));
    let name = |Alert { labels: mut all }| {
        let name = all.remove("alertname").unwrap_or_default();

        if all.is_empty() { name } else { name + &Series { labels: all, values: Vec::new() }.name() }
    };
    let names = BTreeSet::from_iter(alerts.into_iter().map(name));
    let judgement = match names.len() {
        0 => Judgement::new(GuardVerdict::Good, "no alert is firing"),
        _ => Judgement::new(GuardVerdict::Bad, format!("firing: {}", some_of(names.iter()))),
    };
    Ok(judgement.with_value(names.len() as f64))
}

/// Judges the present values of a query. A value that is bad outweighs another that is missing.
pub fn metric(
    metric: &Metric,
    subjects: &[Subject],
    now: Time,
    outcome: &Outcome,
) -> Result<Judgement, String> {
    let (series, mut dead) = match outcome {
        Outcome::Many(outcomes) if let [values, targets] = &outcomes[..] => (
            prometheus::series(values)?,
            prometheus::any_series(targets).map_err(|error| format!("`up` cannot be read: {error}"))?,
        ),
        _ => (prometheus::series(outcome)?, Vec::new()),
    };
    dead.retain(|target| {
        target.labels.get("__name__").is_some_and(|name| name == "up") && target.values == [0.0]
    });
    let (mut judged, mut missing, mut rest) = (Vec::new(), Vec::new(), Vec::new());
    if let Some(label) = &metric.member_label {
        let (index, dead) = (SeriesByMember::new(&series, label), SeriesByMember::new(&dead, label));
        if !subjects.is_empty() && subjects.iter().all(|subject| index.of(subject.member).is_empty()) {
            let example = series.first().map(Series::name).filter(|name| name.starts_with('{'));
            let example = example.unwrap_or_else(|| "no labels".into());
            return Err(format!(
                "no series has a label `{label}` that names a member; the first has {example}. If the \
                 label's values are not member ids, give each member a field `{label}` with its value"
            ));
        }
        for Subject { member, .. } in subjects.iter().filter(|it| it.stage == SubjectStage::Untouched) {
            let values = index.of(member).iter().flat_map(|series| &series.values);
            rest.extend(values.filter(|value| value.is_finite()).map(|value| (member.id.clone(), *value)));
        }
        let is_warm = |subject: &&Subject| matches!(subject.stage, SubjectStage::Updated { since, .. } if since + metric.warm_up <= now);
        for Subject { member, .. } in subjects.iter().filter(is_warm) {
            missing.extend(
                dead.of(member)
                    .first()
                    .map(|target| format!("{}, whose target {} is down", member.id, target.name())),
            );
            match index.of(member) {
                [] if dead.of(member).is_empty() => missing.push(member.id.clone()),
                [only] => judged.push((member.id.clone(), *only)),
                several => judged.extend(several.iter().map(|series| (series.name(), *series))),
            }
        }
    } else {
        judged.extend(series.iter().map(|series| (series.name(), series)));
    }
    let mut values = Vec::new();
    for (name, series) in judged {
        match series.values[..] {
            [value] if !value.is_nan() => values.push((name, value)),
            [_, _, ..] => {
                return Err("the query gives a range of values; it must give one for each series".into());
            }
            _ => missing.push(name),
        }
    }
    let mut judgement = by_rule(metric.rule, values)?;
    if judgement.verdict != GuardVerdict::Bad && !missing.is_empty() {
        return Err(format!("there is no current value for {}", some_of(missing.iter())));
    }
    judgement.finding.rest = by_rule(metric.rule, rest).ok().and_then(|of_rest| of_rest.finding.value);
    Ok(judgement)
}

fn by_rule(rule: Rule, mut values: Vec<(String, f64)>) -> Result<Judgement, String> {
    let Rule::Within { min, max } = rule else {
        return match values.iter().find(|(_, value)| *value <= 0.0) {
            Some((name, value)) => {
                Err(format!("{name} is {value}, and only positive values can be compared"))
            }
            None => Ok(Judgement::new(GuardVerdict::Good, "it has data to compare")),
        };
    };
    // How far a value is beyond its nearer bound, which is negative for a good one.
    let excess = |value: f64| {
        let (above, below) = (max.map(|max| value - max), min.map(|min| min - value));
        above.into_iter().chain(below).fold(f64::NEG_INFINITY, f64::max)
    };
    values.sort_by(|(_, a), (_, b)| excess(*b).total_cmp(&excess(*a)));
    let Some((name, worst)) = values.first().cloned() else {
        return Ok(Judgement::new(
            GuardVerdict::Good,
            "it has data, and no updated member has finished its `warm_up` yet",
        ));
    };
    values.retain(|(_, value)| excess(*value) > 0.0);
    let bound = match (min, max) {
        _ if values.is_empty() => {
            return Ok(
                Judgement::new(GuardVerdict::Good, format!("{name} is {}", rounded(worst))).with_value(worst)
            );
        }
        (Some(min), _) if worst < min => format!("below the min of {min}"),
        (_, max) => format!("above the max of {}", max.unwrap_or_default()),
    };
    let more =
        if values.len() > 1 { format!(" (and {} more are bad)", values.len() - 1) } else { String::new() };
    let mut judgement =
        Judgement::new(GuardVerdict::Bad, format!("{name} is {}, {bound}{more}", rounded(worst)));
    judgement.finding.values =
        values.into_iter().filter(|(_, value)| value.is_finite()).take(VALUES_KEPT).collect();
    Ok(judgement.with_value(worst))
}
