//! Tells a resource's readers how it stands, in its status and in Events.

use chrono::SecondsFormat;
use rollbook_workflows::{kinds::instance_group::Observation, run::Wait};
use serde_json::{Value, json};

use super::{
    Controller, Key,
    kinds::{Kind, Subject},
    situation::RunView,
    text,
    worker::Interruption,
};
use crate::{
    limits::{EVENT_MESSAGE_BYTES, WAITS_IN_STATUS},
    prelude::*,
};

/// How a resource stands. Its name is the reason of the condition `Ready`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The resource, or something that it is made from, cannot be read as a definition.
    Invalid,
    /// No run can be made of it as things are, or its account cannot be read.
    Blocked,
    /// Its change waits for another resource's.
    Queued,
    /// A run is at work.
    Reconciling,
    /// A run is removing it.
    Deleting,
    /// Its run waits for a person, or for something else that the message names.
    Waiting,
    /// Its last run has not brought it to its definition, and no other starts by itself.
    Stopped,
    /// No run has anything to do, and not all of it is in service.
    NotReady,
    /// It keeps outdated instances, as it is told to.
    Locked,
    Ready,
    Deleted,
}

impl Phase {
    /// True if somebody should have a look.
    pub fn is_warning(self) -> bool {
        matches!(self, Self::Invalid | Self::Blocked | Self::Waiting | Self::Stopped | Self::NotReady)
    }
}

pub struct Standing {
    pub phase: Phase,
    pub message: String,
}

impl Standing {
    pub fn new(phase: Phase, message: impl Into<String>) -> Self {
        Self { phase, message: message.into() }
    }

    /// The standing of a resource whose run has not ended.
    pub fn of_run(kind: Kind, run: &RunView, destroys: bool) -> Self {
        let Status { id, waits, .. } = &run.status;
        if waits.is_empty() {
            let at_work = if destroys { Phase::Deleting } else { Phase::Reconciling };
            return kind
                .settled(run)
                .filter(|_| !destroys)
                .unwrap_or_else(|| Self::new(at_work, format!("run {id} is under way{}", open_steps(run))));
        }
        let describe =
            |Wait { reason, fix, .. }: &Wait| format!("{}. Next: {fix}", reason.trim_end_matches('.'));
        let mut lines = Vec::from_iter(waits.iter().take(WAITS_IN_STATUS).map(describe));
        lines.extend(
            (waits.len() > WAITS_IN_STATUS).then(|| format!("`rollbook status {id}` shows the rest")),
        );
        Self::new(Phase::Waiting, format!("run {id} waits: {}", lines.join("; ")))
    }

    /// The standing of a group that has no drift.
    pub fn at_rest(found: &Observation) -> Self {
        match &found.unready {
            _ if found.is_locked => {
                Self::new(Phase::Locked, "its outdated instances stay, because upgrades are locked")
            }
            Some(cause) => Self::new(Phase::NotReady, cause),
            None => Self::new(Phase::Ready, "it is as defined, and in service"),
        }
    }
}

/// The steps that a run's first members are at, after a colon. It is empty if there are none.
pub fn open_steps(run: &RunView) -> String {
    let steps = run.status.activity.iter().filter_map(|work| {
        let member = work.member.as_ref().map(|id| format!(" of {id}")).unwrap_or_default();
        let cause = work.last_line.as_ref().map(|line| format!(" ({line})")).unwrap_or_default();
        Some(format!("{}{member}{cause}", work.step.as_ref().filter(|_| work.member.is_some())?))
    });
    let steps = Vec::from_iter(steps.take(WAITS_IN_STATUS));
    if steps.is_empty() { String::new() } else { format!(": {}", steps.join(", ")) }
}

/// A condition, as `kubectl wait` reads it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    last_transition_time: String,
}

impl Condition {
    pub fn new(name: &str, holds: bool) -> Self {
        Self { r#type: name.into(), status: if holds { "True" } else { "False" }.into(), ..Self::default() }
    }

    pub fn saying(self, message: &str) -> Self {
        Self { message: message.into(), ..self }
    }
}

/// The part of a status that both kinds have.
#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CommonStatus {
    observed_generation: Option<i64>,
    /// The id of the latest run.
    run: Option<String>,
    conditions: Vec<Condition>,
    /// What in the resource or its defaults has no effect, though it seems to.
    warnings: Option<Vec<String>>,
}

/// Something that a status has come to say, as an Event.
pub struct News {
    pub reason: String,
    pub message: String,
    pub is_warning: bool,
}

impl Controller {
    /// Writes the status if it has changed, and then its Events. Returns the resource as it is afterwards.
    ///
    /// The write names the version that was read, so of two servers only one tells the news.
    pub(super) async fn report(
        &self,
        key: &Key,
        object: &Value,
        subject: &Subject<'_>,
    ) -> Result<Value, Interruption> {
        let (old, metadata, Standing { phase, message }) =
            (&object["status"], &object["metadata"], subject.standing);
        let before: CommonStatus = serde_json::from_value(old.clone()).unwrap_or_default();
        let (mut status, mut conditions, mut news) = key.kind.status(subject, old);
        let (reason, now) = (format!("{phase:?}"), Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true));
        let ready = Condition {
            reason: reason.clone(),
            ..Condition::new("Ready", *phase == Phase::Ready).saying(message)
        };
        let is_told = |it: &Condition| it.reason == reason && (it.message == *message || !phase.is_warning());
        if !before.conditions.iter().any(|it| it.r#type == ready.r#type && is_told(it)) {
            news.push(News { reason, message: message.clone(), is_warning: phase.is_warning() });
        }
        conditions.insert(0, ready);
        for condition in &mut conditions {
            let same = before
                .conditions
                .iter()
                .find(|it| (&it.r#type, &it.status) == (&condition.r#type, &condition.status));
            condition.last_transition_time = same.map_or(&now, |it| &it.last_transition_time).clone();
        }
        let run = subject.run.map(|run| run.status.id.clone()).or(before.run);
        let warnings = subject.definition.map(|it| it.warnings()).filter(|warnings| !warnings.is_empty());
        let observed_generation = metadata["generation"].as_i64();
        let common = json!(CommonStatus { observed_generation, run, conditions, warnings });
        status.extend(common.as_object().cloned().unwrap_or_default());
        if status.iter().all(|(field, value)| old[field] == *value) {
            return Ok(object.clone());
        }
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status});
        let written = self.cluster.patch(&key.resource(), &key.name, Some("status"), &patch).await?;
        // Only what the status has kept is told, since an older definition of the resource drops the field.
        let kept = written["status"]["warnings"].as_array().into_iter().flatten().map(text);
        let untold = kept.filter(|it| !before.warnings.iter().flatten().any(|told| told == it));
        news.extend(untold.map(|it| News {
            reason: "NoEffect".into(),
            message: it.into(),
            is_warning: true,
        }));
        for news in news {
            self.tell(key, metadata, news, &now).await;
        }
        Ok(written)
    }

    /// Creates an Event. The status says the same, so one that cannot be made is only logged.
    async fn tell(&self, key: &Key, metadata: &Value, News { reason, message, is_warning }: News, now: &str) {
        tracing::info!("{key}: {reason}: {message}");
        let namespace = if key.namespace.is_empty() { "default" } else { &key.namespace };
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": format!("{}.", key.name)},
            "involvedObject": {
                "apiVersion": key.resource().api_version,
                "kind": key.kind.names().kind,
                "namespace": key.namespace,
                "name": key.name,
                "uid": text(&metadata["uid"]),
            },
            "type": if is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": &message[..message.floor_char_boundary(EVENT_MESSAGE_BYTES)],
            "source": {"component": "rollbook"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        if let Err(error) =
            self.cluster.create(&rollbook_providers::resource("v1", "events", Some(namespace)), &event).await
        {
            tracing::warn!("{key}: {error}");
        }
    }
}
