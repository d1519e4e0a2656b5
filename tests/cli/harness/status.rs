//! What the program says of a run, through `--json`.

use chrono::{DateTime, Utc};
use serde_json::Value;

use super::{Bed, PATIENCE, until};

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
pub fn time(value: &Value) -> DateTime<Utc> {
    text(value).parse().unwrap()
}

/// One text field of each item of a list.
#[track_caller]
pub fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| text(&item[field])).collect()
}

/// The output of `status --json`.
pub struct Status(pub Value);

impl std::ops::Deref for Status {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Status {
    pub fn state(&self) -> &str {
        text(&self["state"])
    }

    pub fn is_driven(&self) -> bool {
        !self["driver"].is_null()
    }

    /// Such as `"a succeeded, b pending"`.
    pub fn members(&self) -> String {
        self.pairs("members", "id", "state")
    }

    /// Such as `"build succeeded, deploy pending"`.
    pub fn steps(&self) -> String {
        self.pairs("steps", "name", "state")
    }

    /// Such as `"mute, drain a"`.
    pub fn holds(&self) -> String {
        self.pairs("holds", "step", "member")
    }

    pub fn waits(&self) -> &[Value] {
        self["waits"].as_array().unwrap()
    }

    /// The one thing that the run waits for, whose reason must have these words.
    #[track_caller]
    pub fn waits_for(&self, words: &str) -> &Value {
        assert_eq!(self.waits().len(), 1, "{:#}", self.0);
        assert!(text(&self.waits()[0]["reason"]).contains(words), "no `{words}` in {:#}", self["waits"]);
        &self.waits()[0]
    }

    /// Whether a wait or an open piece of work has these words.
    pub fn mentions(&self, words: &str) -> bool {
        ["waits", "activity"].iter().any(|list| self[list].to_string().contains(words))
    }

    fn pairs(&self, list: &str, first: &str, second: &str) -> String {
        let pair = |item: &Value| {
            [first, second].iter().filter_map(|key| item[key].as_str()).collect::<Vec<_>>().join(" ")
        };
        self[list].as_array().unwrap().iter().map(pair).collect::<Vec<_>>().join(", ")
    }
}

impl Bed {
    #[track_caller]
    pub fn status(&self, run: &str) -> Status {
        Status(self.json(&format!("status {run}")))
    }

    /// Waits until the run exists and its status passes `check`.
    #[track_caller]
    pub fn await_status(&self, run: &str, what: &str, check: impl Fn(&Status) -> bool) -> Status {
        let mut last = None;
        until(&format!("{run}: {what}"), || {
            let (status, said) = self.spawn(&format!("status {run} --json")).end(PATIENCE);
            assert!(matches!(status.code(), Some(0 | 2)), "status ended with {status}\n{said}");
            last = status.success().then(|| Status(said.json()));
            last.as_ref().is_some_and(&check)
        });
        last.unwrap()
    }

    #[track_caller]
    pub fn await_state(&self, run: &str, state: &str) -> Status {
        self.await_status(run, state, |status| status.state() == state)
    }

    /// The run's events of one type.
    #[track_caller]
    pub fn events(&self, run: &str, kind: &str) -> Vec<Value> {
        let mut events = self.ok(&format!("history {run} --json")).json_lines();
        events.retain(|event| event["type"] == kind);
        events
    }

    #[track_caller]
    pub fn await_event(&self, run: &str, kind: &str) -> Value {
        self.await_status(run, "to exist", |_| true);
        until(&format!("{kind} in the history of {run}"), || !self.events(run, kind).is_empty());
        self.events(run, kind).remove(0)
    }

    /// Runs the command that a wait or a hold offers as its `fix`.
    #[track_caller]
    pub fn follow_fix(&self, item: &Value) {
        self.ok(text(&item["fix"]).strip_prefix("rollbook ").unwrap());
    }
}
