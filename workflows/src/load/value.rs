//! Durations, counts, names and the like. Each may be a template over params.

use std::ops::RangeInclusive;

use chrono::{NaiveTime, Weekday};
use rollbook_engine::PeriodError;

use crate::{
    prelude::*,
    syntax::{
        source::closest,
        template::{is_literal, truth_of},
    },
};

pub const WEEK: [Weekday; 7] =
    [Weekday::Mon, Weekday::Tue, Weekday::Wed, Weekday::Thu, Weekday::Fri, Weekday::Sat, Weekday::Sun];

/// Reads a field if it is there.
pub fn optional<F, T>(
    field: &Option<F>,
    read: impl FnOnce(&F) -> Result<T, Problem>,
) -> Result<Option<T>, Problem> {
    field.as_ref().map(read).transpose()
}

/// Refuses a field that is there, but would mean nothing.
pub fn refuse(field: &str, span: Option<Span>, reason: &str) -> Result<(), Problem> {
    let problem =
        |span: Span| span.problem(format!("`{field}` means nothing here: {reason}")).suggest("remove it");
    span.map(problem).map_or(Ok(()), Err)
}

/// Checks the name of a definition, a fleet or a step.
pub fn name(text: &str, span: Span) -> Result<String, Problem> {
    let fault = match text {
        _ if text.trim().is_empty() => "is empty",
        _ if text.contains('/') => "holds a `/`, which separates a child's steps from their parent",
        _ if text.contains(char::is_control) => "holds a control character",
        _ if !is_literal(text) => "is a template",
        _ => return Ok(text.to_owned()),
    };
    Err(span.problem(format!("the name {text:?} {fault}")).suggest("use letters, digits, `-` and `_`"))
}

/// The name of a definition for an InfraKit name, which may hold `/`.
pub fn flat_name(text: &Text) -> Result<String, Problem> {
    name(&text.replace('/', "-"), text.span)
}

pub fn is_zero(count: Count) -> bool {
    matches!(count, Count::Number(0) | Count::Percent(0))
}

/// Checks the name of an environment variable.
pub fn variable(text: &Text) -> Result<String, Problem> {
    let is_word = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_word && text.starts_with(|c: char| !c.is_ascii_digit()) {
        return Ok(text.to_string());
    }
    let problem = text.span.problem(format!("`{text}` is not the name of an environment variable"));
    Err(problem.suggest("use letters, digits and `_`, and do not start with a digit"))
}

pub fn whole_number(text: &str, span: Span, range: RangeInclusive<u32>) -> Result<u32, Problem> {
    text.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        let problem = span.problem(format!("`{text}` is not a valid number here"));
        problem.suggest(format!("write a whole number, {}", describe_range(&range)))
    })
}

/// A range as error messages word it.
pub fn describe_range(range: &RangeInclusive<u32>) -> String {
    let (least, most) = (range.start(), range.end());
    if *most == u32::MAX { format!("{least} or more") } else { format!("from {least} to {most}") }
}

impl Place<'_> {
    /// Text that is not blank.
    pub fn non_empty(&self, text: &Text) -> Result<Text, Problem> {
        let blank = || text.span.problem("this is empty").suggest("give it a value");
        Some(self.fixed(text)?).filter(|text| !text.trim().is_empty()).ok_or_else(blank)
    }

    /// A copy of a node with each template in it rendered.
    pub fn fixed_tree(&self, node: &Node) -> Result<Node, Problem> {
        node.rewritten(&|text: &str, span| {
            let template = (!is_literal(text)).then(|| Text { value: text.to_owned(), span });
            optional(&template, |template| Ok(self.fixed(template)?.value))
        })
    }

    pub fn period(&self, text: &Text) -> Result<Period, Problem> {
        let refuse = |error: PeriodError| text.span.problem(error.to_string()).suggest(error.suggestion);
        self.fixed(text)?.parse().map_err(refuse)
    }

    /// A period that is longer than zero.
    pub fn positive_period(&self, text: &Text) -> Result<Period, Problem> {
        let fix = "write a longer one, or leave it out for the default";
        let zero = || text.span.problem("this duration cannot be zero").suggest(fix);
        Some(self.period(text)?).filter(|period| period.as_millis() > 0).ok_or_else(zero)
    }

    /// A whole number from 1.
    pub fn positive(&self, text: &Text) -> Result<u32, Problem> {
        whole_number(&self.fixed(text)?, text.span, 1..=u32::MAX)
    }

    pub fn flag(&self, text: &Text) -> Result<bool, Problem> {
        let text = self.fixed(text)?;
        let problem = || text.span.problem(format!("`{text}` is neither true nor false"));
        truth_of(&text).ok_or_else(|| problem().suggest("write `true` or `false`"))
    }

    pub fn count(&self, text: &Text) -> Result<Count, Problem> {
        let text = self.fixed(text)?;
        let refuse = |cause: &str| text.span.problem(format!("`{text}` is not a count: {cause}"));
        let share = text.trim().strip_suffix('%');
        let number = share.unwrap_or(&text).trim();
        match (number.parse(), share) {
            (Ok(number), None) => Ok(Count::Number(number)),
            (Ok(percent @ ..=100), Some(_)) => Ok(Count::Percent(percent)),
            (Ok(_), Some(_)) => Err(refuse("it is more than the whole fleet").suggest("the most is `100%`")),
            (Err(_), _) => Err(match number.parse::<f64>() {
                Ok(fraction) if share.is_none() && (0.01..1.0).contains(&fraction) => {
                    refuse("it is a fraction").suggest(format!("did you mean `{:.0}%`?", fraction * 100.0))
                }
                _ => refuse("it is not a whole number")
                    .suggest("write a number such as `2`, or a share such as `25%`"),
            }),
        }
    }

    /// A day, or a run of days such as `Mon-Fri`.
    pub fn days(&self, text: &Text) -> Result<Vec<Weekday>, Problem> {
        const NAMES: [&str; 7] =
            ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
        let text = self.fixed(text)?;
        let day = |word: &str| {
            let unknown = |_| text.span.problem(format!("unknown day `{word}`")).choose(word, NAMES);
            word.parse::<Weekday>().map_err(unknown)
        };
        let (first, last) = text.split_once('-').unwrap_or((&text, &text));
        let (first, last) = (day(first.trim())?, day(last.trim())?);
        Ok(std::iter::successors(Some(first), |day| (*day != last).then(|| day.succ())).collect())
    }

    pub fn time_of_day(&self, text: &Text) -> Result<NaiveTime, Problem> {
        let text = self.fixed(text)?;
        NaiveTime::parse_from_str(&text, "%H:%M").map_err(|_| {
            let problem = text.span.problem(format!("`{text}` is not a time of day"));
            problem.suggest("write hours and minutes on a 24-hour clock, such as `22:00`")
        })
    }

    pub fn time_zone(&self, text: &Text) -> Result<Zone, Problem> {
        let text = self.fixed(text)?;
        Zone::try_from(text.value.clone()).map_err(|unknown| {
            let names = Zone::names();
            let zones = || names.iter().map(String::as_str);
            let city = text.rsplit('/').next().unwrap_or_default().replace(' ', "_");
            let by_city = zones()
                .find(|zone| zone.rsplit('/').next().is_some_and(|last| last.eq_ignore_ascii_case(&city)));
            // Only `Area/City` names get a spelling suggestion: abbreviations and offsets that differ by one letter
            // are different zones.
            let meant = by_city
                .or_else(|| closest(&text, zones()).filter(|zone| zone.contains('/') && text.contains('/')));
            let problem = text.span.problem(unknown);
            let fix = "write a name such as `Europe/Oslo` or `UTC`";
            problem.choose(meant.unwrap_or_default(), meant).or_suggest(fix)
        })
    }
}
