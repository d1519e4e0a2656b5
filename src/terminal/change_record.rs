//! The output of `report`: who changed what and when, for a change ticket.

use std::collections::{BTreeMap, BTreeSet};

use chrono::SecondsFormat;
use rollbook_engine::Time;
use rollbook_workflows::kinds::rolling_update::PREPARE;
use serde_json::Value;

use super::{line::sentence, member_step, sanitize, status::count_states};
use crate::prelude::*;

/// The events that say how a run's waves and guards went.
const OBSERVATIONS: [&str; 6] =
    ["guard_good", "guard_bad", "guard_no_data", "guard_tripped", "wave_baking", "wave_passed"];

#[derive(Serialize)]
pub struct ChangeRecord {
    pub id: String,
    name: String,
    kind: String,
    state: State,
    cause: Option<String>,
    submitted_by: Option<String>,
    reason: Option<String>,
    params: BTreeMap<String, String>,
    /// The members that `--only` has limited the run to, and those that `--exclude` has left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    only: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    excluded: Vec<String>,
    /// The name of each step of the definition, and what it does.
    actions: Vec<[String; 2]>,
    submitted: Time,
    ended: Option<Time>,
    /// How many of the run's oldest events were pruned, with the decisions among them.
    #[serde(skip_serializing_if = "Option::is_none")]
    trimmed: Option<u64>,
    /// The approvals, and all else that people have asked of the run.
    decisions: Vec<Decision>,
    /// What its guards found, and when its waves passed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    waves: Vec<Observation>,
    members: Vec<Row>,
    /// The steps that are not a member's.
    steps: Vec<Row>,
    holds: Vec<String>,
    /// The position of each row, by its member or else by its step.
    #[serde(skip)]
    positions: HashMap<(Option<String>, Option<String>), usize>,
    /// The positions of the members that have only been prepared so far.
    #[serde(skip)]
    prepared: BTreeSet<usize>,
    #[serde(skip)]
    head: u64,
}

#[derive(Serialize)]
struct Decision {
    time: Time,
    by: String,
    what: String,
    reason: Option<String>,
}

#[derive(Serialize)]
struct Observation {
    time: Time,
    what: String,
}

#[derive(Serialize)]
struct Row {
    name: String,
    state: State,
    started: Option<Time>,
    ended: Option<Time>,
    seconds: Option<f64>,
    note: Option<String>,
}

impl Row {
    fn new(name: String, state: State, note: Option<String>) -> Self {
        Self { name, state, started: None, ended: None, seconds: None, note }
    }

    fn note_event(&mut self, line: &Line) {
        // A member that failed long ago is halted and assessed when its run ends.
        if self.state == State::Failed
            && ["member_halted", "member_assessing", "member_assessed"].contains(&&*line.r#type)
        {
            return;
        }
        if line.r#type.ends_with("_started") {
            self.started.get_or_insert(line.time);
        }
        if let Some(started) = self
            .started
            .filter(|_| self.state.is_final() || matches!(self.state, State::Skipped | State::Unchanged))
        {
            self.ended = Some(line.time);
            self.seconds = Some(Period::between(started, line.time).as_millis() as f64 / 1000.0);
        }
    }

    fn cells(&self, duration: impl Fn(f64) -> String) -> [String; 6] {
        let Self { name, state, started, ended, seconds, note } = self;
        let [started, ended] = [started, ended].map(|time| time.map(moment).unwrap_or_default());
        [
            name.clone(),
            state.to_string(),
            started,
            ended,
            seconds.map(duration).unwrap_or_default(),
            note.clone().unwrap_or_default(),
        ]
    }
}

fn moment(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

impl ChangeRecord {
    /// A record without the facts that only the run's history has.
    pub fn new(
        Status { id, name, summary, cause, members, mut steps, holds, seq, trimmed, .. }: Status,
    ) -> Self {
        steps.retain(|step| step.progress.is_none());
        let of_members =
            members.iter().map(|member| (Some(member.id.clone()), member.rollout.clone())).zip(0..);
        let positions =
            of_members.chain(steps.iter().map(|step| (None, Some(step.name.clone()))).zip(0..)).collect();
        let name_in = |id: String, rollout: Option<String>| {
            rollout.map_or(id.clone(), |rollout| format!("{id} ({rollout})"))
        };
        Self {
            id,
            name,
            kind: summary.kind,
            state: summary.state,
            cause,
            submitted_by: None,
            reason: None,
            params: BTreeMap::new(),
            only: Vec::new(),
            excluded: Vec::new(),
            actions: Vec::new(),
            submitted: summary.created,
            ended: summary.state.is_final().then_some(summary.updated),
            trimmed: Some(trimmed).filter(|events| *events > 0),
            decisions: Vec::new(),
            waves: Vec::new(),
            members: members
                .into_iter()
                .map(|it| Row::new(name_in(it.id, it.rollout), it.state, it.note))
                .collect(),
            steps: steps.into_iter().map(|step| Row::new(step.name, step.state, step.error)).collect(),
            holds: holds.iter().map(|hold| member_step(&hold.member, &hold.step)).collect(),
            positions,
            prepared: BTreeSet::new(),
            head: seq,
        }
    }

    /// Takes in one line of the history, with its event's own fields.
    pub fn add(&mut self, line: Line) {
        let is_own = line.r#type.starts_with(if line.member.is_some() { "member_" } else { "step_" });
        let mut position = self.positions.get(&(line.member.clone(), line.step.clone())).filter(|_| is_own);
        // A member's times are those of its preparation, until its update begins.
        if let (Some(&position), "member_started") = (position, &*line.r#type)
            && self.prepared.remove(&position)
        {
            self.members[position].started = None;
        } else if is_own
            && position.is_none()
            && line.member.is_some()
            && line.step.as_deref() == Some(PREPARE)
        {
            // A member that is prepared and still pending has not been started on.
            let is_reached = |position: &&usize| self.members[**position].state != State::Pending;
            position = self.positions.get(&(line.member.clone(), None)).filter(is_reached);
            self.prepared.extend(position);
        }
        match position {
            _ if line.seq > self.head => return,
            Some(&position) if line.member.is_some() => self.members[position].note_event(&line),
            Some(&position) => self.steps[position].note_event(&line),
            None => {}
        }
        if line.seq == self.trimmed.unwrap_or(0) + 1 {
            // A checkpoint is nobody's request, but names who submitted the run.
            let submitter = line.fields.get("submitters").and_then(|names| names[0].as_str());
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            if let Some(definition) = line.fields.get("definition") {
                let params = definition["params"].as_object().into_iter().flatten();
                self.params = params.map(|(name, value)| (name.clone(), text(value))).collect();
                gather_actions(definition, &mut self.actions);
            }
            let selected = |key: &str| {
                let ids = line.fields.get("selection").and_then(|selection| selection[key].as_array());
                ids.into_iter().flatten().map(text).collect()
            };
            (self.only, self.excluded) = (selected("only"), selected("exclude"));
            (self.submitted_by, self.reason) = (line.by.or(submitter.map(str::to_owned)), line.reason);
        } else if let Some(by) = line.by.clone().filter(|_| line.r#type != "run_refused") {
            let (time, reason) = (line.time, line.reason.clone());
            self.decisions.push(Decision { time, by, what: sentence(&Line { by: None, ..line }), reason });
        } else if OBSERVATIONS.contains(&line.r#type.as_str()) {
            self.waves.push(Observation { time: line.time, what: sentence(&line) });
        }
    }

    pub fn markdown(&self) -> String {
        let params = Vec::from_iter(self.params.iter().map(|(name, value)| format!("{name}={value}")));
        let listed = |items: &[String]| (!items.is_empty()).then(|| items.join(", "));
        let facts = [
            ("Definition", Some(format!("{} {}", self.kind, self.name))),
            ("Result", Some(self.state.to_string())),
            (
                "Members",
                (!self.members.is_empty()).then(|| count_states(self.members.iter().map(|row| row.state))),
            ),
            ("Limited to", listed(&self.only)),
            ("Excluded", listed(&self.excluded)),
            ("Cause", self.cause.clone()),
            ("Submitted by", self.submitted_by.clone()),
            ("Reason", self.reason.clone()),
            ("Parameters", listed(&params)),
            ("Submitted", Some(moment(self.submitted))),
            ("Ended", self.ended.map(moment)),
            ("Pruned from its history", self.trimmed.map(|events| format!("events 1 to {events}"))),
            ("Holds in force", listed(&self.holds)),
        ];
        let facts = facts
            .into_iter()
            .filter_map(|(name, value)| Some(format!("- {name}: {}\n", escape_markdown(&value?))));
        let decision = |it: &Decision| {
            [moment(it.time), it.by.clone(), it.what.clone(), it.reason.clone().unwrap_or_default()]
        };
        let duration = |seconds: f64| Period::millis((seconds * 1000.0) as u64).rounded().to_string();
        let rows = |heading: &str, what: &str, rows: &[Row]| {
            table(
                heading,
                [what, "Result", "Started", "Ended", "Duration", "Note"],
                rows.iter().map(|row| row.cells(duration)),
            )
        };
        [
            format!("# Run {}\n\n{}", escape_markdown(&self.id), String::from_iter(facts)),
            table("What it runs", ["Step", "Action"], self.actions.iter().cloned()),
            table(
                "Approvals and other decisions",
                ["When", "Who", "What", "Reason"],
                self.decisions.iter().map(decision),
            ),
            table(
                "Waves and guards",
                ["When", "What"],
                self.waves.iter().map(|it| [moment(it.time), it.what.clone()]),
            ),
            rows("Members", "Member", &self.members),
            rows("Steps", "Step", &self.steps),
        ]
        .concat()
    }

    /// A line for each member, or for each step if the run has no members.
    pub fn csv(&self) -> std::io::Result<String> {
        let (what, rows) =
            if self.members.is_empty() { ("step", &self.steps) } else { ("member", &self.members) };
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record([
            what,
            "result",
            "started",
            "ended",
            "seconds",
            "note",
            "run",
            "submitted_by",
            "decisions",
        ])?;
        let decisions = Vec::from_iter(self.decisions.iter().map(|Decision { time, by, what, reason }| {
            let reason = reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
            format!("{} {by}: {what}{reason}", moment(*time))
        }));
        let of_run = [self.id.clone(), self.submitted_by.clone().unwrap_or_default(), decisions.join("; ")];
        for row in rows {
            writer.write_record(
                row.cells(|seconds| seconds.to_string())
                    .iter()
                    .chain(&of_run)
                    .map(|cell| escape_formula(cell)),
            )?;
        }
        String::from_utf8(writer.into_inner().map_err(|error| error.into_error())?)
            .map_err(std::io::Error::other)
    }
}

/// The part of a stored action that says most about it: its command, file, URL, address or alerts.
fn subject(action: &Value) -> Option<&Value> {
    const PLACES: [&str; 10] =
        ["script", "shell", "arguments", "to", "url", "poll", "run", "ssh", "http", "tcp"];
    if !action.is_object() {
        return Some(action);
    }
    action.pointer("/alerts/labels").or_else(|| PLACES.iter().find_map(|key| subject(action.get(key)?)))
}

/// Finds the steps in the JSON of a stored definition, each with its command, or else with the name of its action.
fn gather_actions(json: &Value, actions: &mut Vec<[String; 2]>) {
    if let Some((name, action)) = json["name"].as_str().zip(json.pointer("/task/action")) {
        let (keyword, detail) =
            action.get("call").unwrap_or(action).as_object().and_then(|it| it.iter().next()).unzip();
        let shown = detail
            .filter(|_| keyword.is_some_and(|it| it != "reboot"))
            .and_then(subject)
            .map(|value| format!(": {}", value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
        if keyword.is_some_and(|keyword| keyword != "recheck") {
            actions
                .push([name.to_owned(), keyword.cloned().unwrap_or_default() + &shown.unwrap_or_default()]);
        }
    }
    // A preparation is stored after the steps that it comes before.
    let mut parts = Vec::from_iter(json.as_object().into_iter().flatten());
    parts.sort_by_key(|(key, _)| *key != "preparation");
    parts
        .into_iter()
        .map(|(_, part)| part)
        .chain(json.as_array().into_iter().flatten())
        .for_each(|part| gather_actions(part, actions));
}

fn table<const N: usize>(
    heading: &str,
    columns: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows = String::from_iter(
        rows.map(|row| format!("| {} |\n", row.map(|cell| escape_markdown(&cell)).join(" | "))),
    );
    if rows.is_empty() {
        rows
    } else {
        format!("\n## {heading}\n\n| {} |\n{}|\n{rows}", columns.join(" | "), "|---".repeat(N))
    }
}

/// Text on one line, in which nothing is markup, HTML, a link or the end of a cell.
fn escape_markdown(text: &str) -> String {
    let escape = |character: char| match character {
        '\n' | '\t' => " ".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '#' | '$' => {
            format!("\\{character}")
        }
        _ => character.into(),
    };
    String::from_iter(sanitize(text).chars().map(escape)).replace("://", "\\://")
}

/// A cell that a spreadsheet shows as text, and does not calculate.
fn escape_formula(cell: &str) -> String {
    let cell = sanitize(cell);
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell.into() }
}
