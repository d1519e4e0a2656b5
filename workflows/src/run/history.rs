//! A recorded event as a line of a run's history.

use serde_json::Map;

use crate::prelude::*;

/// The fields of events that a history shows. The others are internal.
#[rustfmt::skip]
const SHOWN_FIELDS: [&str; 40] = [
    "attempt", "cause", "deadline", "definition", "done", "down", "due", "entries", "entry",
    "error", "fleet", "folder", "gone", "guard", "holder", "host", "instance", "key", "lacking",
    "members", "node", "of", "output", "params", "question", "rest", "retry_at", "run", "selection",
    "state", "submitters", "tolerated", "unfinished", "until", "up", "value", "values", "verdict",
    "wait", "wave",
];

/// One line of a run's history. Its JSON is part of the interface.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Event")]
pub struct Line {
    /// Its place in the history, from 1.
    pub seq: u64,
    /// When it was recorded.
    pub time: Time,
    /// What happened, such as `step_started`.
    pub r#type: String,
    /// The step that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// The member that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// The operator who asked for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The reason that they gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What happened, in words that follow the member and the step.
    pub message: String,
    /// The event's own fields.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
    /// How much it matters to someone who watches the run.
    #[serde(skip)]
    pub weight: Weight,
}

/// How much an event matters to someone who watches a run, from least to most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Weight {
    /// Bookkeeping.
    #[default]
    Routine,
    /// A step began, or ended well.
    Step,
    /// Any other change.
    News,
    /// A step failed, or nobody knows whether it did.
    Trouble,
}

impl Line {
    /// The line for an event, without the event's own fields.
    pub fn brief(entry: &Entry<Event>) -> Self {
        let event = entry.event.payload();
        let prefix = match entry.event {
            Event::Redo(_) => "(again) ",
            Event::Undo(_) => "undo ",
            Event::Release(_) => "release ",
            _ => "",
        };
        let (message, weight) = match event.describe() {
            Description::Routine(message) => (message.into(), Weight::Routine),
            Description::News(message) => (format!("{prefix}{message}"), event.weight(&entry.at)),
        };
        Self {
            seq: entry.seq,
            time: entry.time,
            r#type: String::new(),
            step: entry.at.step(),
            member: entry.at.member().map(str::to_owned),
            by: entry.by.as_ref().map(|by| by.who.clone()),
            reason: entry.by.as_ref().and_then(|by| by.reason.clone()),
            message,
            fields: Map::new(),
            weight,
        }
    }

    /// The line for an event, with the event's own fields.
    pub fn full(entry: &Entry<Event>) -> Self {
        let variant = |value: Value| match value {
            Value::Object(map) => map.into_iter().next(),
            _ => None,
        };
        let (family, event) = variant(serde_json::json!(entry.event)).unwrap_or_default();
        let (name, fields) = variant(event).unwrap_or_default();
        let family = if family == "run" && !entry.at.0.is_empty() { "child" } else { &family };
        let mut fields = if let Value::Object(fields) = fields { fields } else { Map::new() };
        if let ("checkpoint", Some(Value::Object(submission))) = (&*name, fields.remove("submission")) {
            fields.extend(submission);
        }
        fields.retain(|name, value| !value.is_null() && SHOWN_FIELDS.contains(&name.as_str()));
        Self { r#type: format!("{family}_{name}"), fields, ..Self::brief(entry) }
    }
}
