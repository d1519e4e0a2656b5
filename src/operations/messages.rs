//! What is asked of the operations and what they answer, at a terminal and through the API alike.

use std::{fmt, str::FromStr};

use chrono::{DateTime, SecondsFormat};
use rollbook_engine::Time;
use serde_json::Value;

use crate::{limits::LONGEST_PAGE, prelude::*};

/// Which runs to list.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunQuery {
    /// Only runs in this state.
    pub state: Option<State>,
    /// Only runs of this kind.
    pub kind: Option<String>,
    /// Only runs with this name.
    pub name: Option<String>,
    /// Only the run with this id.
    pub id: Option<String>,
    /// Only runs that are not finished.
    #[serde(default)]
    pub unfinished: bool,
    /// The `next` of the page before.
    pub before: Option<u64>,
    /// At most this many. The default is 100.
    #[schemars(range(min = 1, max = LONGEST_PAGE))]
    pub limit: Option<usize>,
}

/// A run's line in a list.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RunSummary {
    /// Its id.
    #[schemars(with = "String")]
    pub id: RunId,
    /// Its definition's name.
    pub name: String,
    #[serde(flatten)]
    pub summary: Summary,
}

/// A page of runs.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RunPage {
    /// The runs, newest first.
    pub runs: Vec<RunSummary>,
    /// The `before` of the next page, if there is one.
    pub next: Option<u64>,
}

/// A point in a run's history.
#[derive(Clone, Copy)]
pub enum At {
    Seq(u64),
    Time(Time),
}

impl FromStr for At {
    type Err = chrono::ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self::Seq).or_else(|_| Ok(Self::Time(DateTime::parse_from_rfc3339(text)?.to_utc())))
    }
}

impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Seq(seq) => seq.fmt(f),
            Self::Time(time) => time.to_rfc3339_opts(SecondsFormat::AutoSi, true).fmt(f),
        }
    }
}

/// When to look at a run.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StatusQuery {
    /// Show the run as it was after the event with this number, or at this RFC 3339 time.
    pub at: Option<String>,
    /// Add this member's own steps, as `member_steps`.
    pub member: Option<String>,
}

/// Which events to show.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HistoryQuery {
    /// Only events with a higher `seq`.
    pub after: Option<u64>,
    /// At most this many. The default is 100 for a page, and no limit for a stream.
    #[schemars(range(min = 1, max = LONGEST_PAGE))]
    pub limit: Option<usize>,
    /// Only this member's.
    pub member: Option<String>,
    /// Only those of this step, and of the steps in it.
    pub step: Option<String>,
    /// Only those with this text in their words or their output, in any letter case.
    pub search: Option<String>,
    /// Only those whose `type` starts or ends with one of these, which are separated by commas: `guard_,_failed`.
    pub types: Option<String>,
    /// Leave out the engine's own bookkeeping, such as locks and looks.
    #[serde(default)]
    pub brief: bool,
}

/// A page of a run's history.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct HistoryPage {
    /// The events, oldest first.
    #[schemars(with = "Vec<Line>")]
    pub events: Vec<Value>,
    /// The `after` of the next page, if there is one.
    pub next: Option<u64>,
}

/// Whose output to show.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LogQuery {
    /// The step's name. The default is the steps that have failed or are running, or with `member` or `after` every step.
    pub step: Option<String>,
    /// Only for this member.
    pub member: Option<String>,
    /// Only the attempts that are running, or that have ended after the event with this `seq`.
    pub after: Option<u64>,
}

/// What one attempt printed.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Log")]
pub struct StepLog {
    /// Its step.
    #[serde(default)]
    pub step: String,
    /// The event that ended it.
    pub seq: Option<u64>,
    /// The member that it was for.
    pub member: Option<String>,
    /// How it ended, or that it has not.
    pub message: String,
    /// Whether it failed, or has an unknown outcome.
    #[serde(default)]
    pub failed: bool,
    /// When it ended.
    pub time: Option<Time>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

/// The steps of a definition, with what each needs.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Graph {
    /// The definition's name.
    pub name: String,
    /// The steps, in an order in which they could run.
    pub steps: Vec<PlannedStep>,
}

/// A definition that has passed every check.
#[derive(Serialize, JsonSchema)]
pub struct Validated {
    /// The word after `kind:`.
    pub kind: &'static str,
    /// Its name.
    pub name: String,
    /// The definition, with its defaults and all that it includes. Of an `InstanceGroup`, the resource.
    pub resolved: Value,
    /// What in its files has no effect, though it seems to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The hash of a group's spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
}

/// A run that is stored.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    /// Its id.
    #[schemars(with = "String")]
    pub id: RunId,
    /// What the submission came to.
    pub outcome: Outcome,
    /// What the process that stored it lacks to run it, such as a secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lacking: Option<String>,
    /// Its state, if the request has waited for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
}

/// What a submission came to.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The run is new.
    Created,
    /// It was there already, with the same definition.
    Existing,
    /// It loops, and has this definition now.
    Redefined,
    /// The same, but it was to converge once, and goes on looping because a process keeps it.
    Handed,
    /// It loops with another definition, which it keeps because of `only_new`.
    Kept,
}

/// How to look at a rollback.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RollbackQuery {
    /// Answer with the refusal, if the run would refuse a rollback now.
    pub vet: bool,
    /// Vet a rollback that takes members even while no window is open.
    pub ignore_windows: bool,
}

/// An operator's request. Each action takes some of the fields.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Order {
    /// Why, for the history.
    pub reason: Option<String>,
    /// The id of the wait to answer.
    pub wait: Option<String>,
    /// The ids of several waits to answer. If one has gone, none is answered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits: Vec<String>,
    /// Only for this member.
    pub member: Option<String>,
    /// Refuse unless that member is in this state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// Refuse unless the rollback would do what the plan with this `id` says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    /// Refuse unless the run's `destroys_on_cancel` is this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destroys: Option<bool>,
    /// Only for this step.
    pub step: Option<String>,
    /// Every wait or hold that is meant, where there are several.
    pub all: bool,
    /// Run nothing: record that a person has released the hold.
    pub forget: bool,
    /// Take members even while no window is open.
    pub ignore_windows: bool,
    /// The folder that the definition has moved to. It needs the role `submit`.
    pub folder: Option<String>,
    /// Go past the freezes that are in force. It needs a `reason`, and the role `submit`.
    pub break_freeze: bool,
}

/// A run just after an operator's request was recorded.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    /// Its id.
    #[schemars(with = "String")]
    pub id: RunId,
    /// The word after `kind:`.
    pub kind: String,
    /// Its state.
    pub state: State,
    /// The process that drives it.
    pub driver: Option<String>,
    /// Whether it has nothing left to do.
    pub finished: bool,
    /// Whether that process has yet to read the request.
    pub unread: bool,
}

/// Why a request was not carried out, as in RFC 9457.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// Always `about:blank`: the status says what kind of problem it is.
    pub r#type: Box<str>,
    /// The name of the HTTP status.
    pub title: Box<str>,
    /// The HTTP status.
    pub status: u16,
    /// What is wrong, as the command would say it.
    pub detail: String,
    /// The file of a faulty definition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Box<str>>,
    /// The line of the fault, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// Its column, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
    /// What to write instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<Box<str>>,
}
