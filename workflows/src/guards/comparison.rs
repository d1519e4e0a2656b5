//! `worse_than_rest`: whether a wave's values have got worse than those of the members that are not yet updated.
//!
//! Members differ, and one member's samples depend on each other, so a test on the samples would raise false alarms.
//! Here each member gives one number: the log of its geometric mean during the bake over that before the wave. What
//! all members go through together, such as the time of day, is in every such number and cancels out. The spread of
//! the rest's numbers says how far the wave's may differ by chance.

use super::{
    GuardVerdict, Metric, Rule,
    judge::{Judgement, Subject, SubjectStage, rounded},
    prometheus::{self, Series, SeriesByMember},
};
use crate::prelude::*;

/// With fewer members that are not yet updated, their spread says too little.
pub const FEWEST_TO_COMPARE: usize = 10;

/// By how many standard errors a wave must be worse.
const STANDARD_ERRORS: f64 = 4.0;

/// How a wave's changes compare with the rest's.
#[derive(Debug, Clone, Copy)]
pub struct Comparison {
    /// The wave's mean change over the rest's, where 0.2 is 20% higher.
    pub difference: f64,
    pub is_worse: bool,
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// One member's change between two periods. There is none unless both have samples, and all of those are positive.
pub fn change(before: &[f64], after: &[f64]) -> Option<f64> {
    let mean_log = |samples: &[f64]| {
        let logs = Vec::from_iter(samples.iter().filter(|sample| !sample.is_nan()).map(|sample| sample.ln()));
        Some(mean(&logs)).filter(|mean| mean.is_finite())
    };
    Some(mean_log(after)? - mean_log(before)?)
}

/// Compares the changes of a wave's members with those of the rest.
pub fn compare(wave: &[f64], rest: &[f64], margin: f64, higher_is_better: bool) -> Comparison {
    let (rest_mean, rest_size) = (mean(rest), rest.len() as f64);
    let variance = rest.iter().map(|change| (change - rest_mean).powi(2)).sum::<f64>() / (rest_size - 1.0);
    let standard_error = (variance * (1.0 / wave.len() as f64 + 1.0 / rest_size)).sqrt();
    let gap = mean(wave) - rest_mean;
    let (worsening, least) =
        if higher_is_better { (-gap, -(-margin).ln_1p()) } else { (gap, margin.ln_1p()) };
    Comparison { difference: gap.exp_m1(), is_worse: worsening > least.max(STANDARD_ERRORS * standard_error) }
}

/// Judges the outcomes of the two range queries: for the time before the wave, and for its bake so far.
pub fn judge(metric: &Metric, subjects: &[Subject], outcome: &Outcome) -> Result<Judgement, String> {
    let (Rule::WorseThanRest { margin, higher_is_better }, Some(label), Outcome::Many(outcomes)) =
        (metric.rule, &metric.member_label, outcome)
    else {
        return Err(outcome.error_message());
    };
    let periods = outcomes.iter().zip(["before the wave", "during the bake"]);
    let series = periods
        .map(|(outcome, when)| prometheus::series(outcome).map_err(|error| format!("{when}, {error}")));
    let [before, after] = &series.collect::<Result<Vec<Vec<Series>>, _>>()?[..] else {
        return Err(outcome.error_message());
    };
    let (before, after) = (SeriesByMember::new(before, label), SeriesByMember::new(after, label));
    let change_of = |member: &Member| match (before.of(member), after.of(member)) {
        ([before], [after]) => {
            change(&before.values, &after.values).ok_or("has values that are not positive")
        }
        ([], _) => Err("has no values from before the wave"),
        (_, []) => Err("has no values during the bake"),
        _ => Err("has several series; make them one, as `sum by` does"),
    };
    let (mut wave, mut rest, mut by_member) = (Vec::new(), Vec::new(), Vec::new());
    for Subject { member, stage } in subjects {
        match stage {
            SubjectStage::Updated { is_in_wave: true, .. } => {
                let change = change_of(member).map_err(|fault| format!("{} {fault}", member.id))?;
                wave.push(change);
                by_member.push(&member.id);
            }
            SubjectStage::Untouched => rest.extend(change_of(member)),
            SubjectStage::Updated { .. } | SubjectStage::Unjudged => {}
        }
    }
    if wave.is_empty() {
        return Ok(Judgement::new(GuardVerdict::Good, "the wave has no member left to compare"));
    }
    if rest.len() < FEWEST_TO_COMPARE {
        let found = rest.len();
        return Err(format!(
            "only {found} of the members not yet updated have values, and a comparison needs {FEWEST_TO_COMPARE}"
        ));
    }
    let Comparison { difference, is_worse } = compare(&wave, &rest, margin, higher_is_better);
    let cause = format!(
        "the values of {} have {} by {:.0}% relative to those of the {} members not yet updated",
        some_of(by_member.into_iter()),
        if difference < 0.0 { "fallen" } else { "risen" },
        difference.abs() * 100.0,
        rest.len()
    );
    let verdict = if is_worse { GuardVerdict::Bad } else { GuardVerdict::Good };
    Ok(Judgement::new(verdict, cause).with_value(rounded(difference)))
}
