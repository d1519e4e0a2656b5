//! The parts of a step as users write them. The comments here are the descriptions in the JSON Schema.

use super::WrittenStep;
use crate::{
    prelude::*,
    syntax::forms::{Either, Later, Named},
};

pub type WrittenSteps = Later<Either<Vec<WrittenStep>, Named<WrittenStep>>>;

/// How to reach a host. What is not given comes from the parent definition, then from the user's ssh config.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Ssh", deny_unknown_fields)]
pub struct WrittenSsh {
    /// The host. By default the member's `ansible_host`, or else its id.
    pub host: Option<Text>,
    /// The user to log in as.
    pub user: Option<Text>,
    /// The port.
    pub port: Option<Text>,
    /// A file to read in place of the user's ssh config.
    pub config: Option<Text>,
}

/// An HTTP request.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Http", deny_unknown_fields)]
pub struct WrittenHttp {
    /// The method. By default, GET.
    pub method: Option<Text>,
    /// The URL.
    pub url: Text,
    /// The headers.
    pub headers: Option<Named<Text>>,
    /// Text is sent as it is, and a map or a list as JSON.
    pub body: Option<Spanned<WrittenBody>>,
    /// The statuses that count as success. By default, 200 to 299.
    pub expect: Option<Several>,
    /// In a gate or a guard: a condition over `response.status`, `response.text` and `response.json`.
    pub assert: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(untagged, inline)]
pub enum WrittenBody {
    Text(Text),
    List(serde_json::Value),
    Map(serde_json::Value),
}

/// A health gate, which polls one of `http`, `tcp`, `run` and `ssh`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Gate", deny_unknown_fields)]
pub struct WrittenGate {
    /// A request that must succeed.
    pub http: Option<Spanned<Short<WrittenHttp>>>,
    /// For `http`: a condition over `response.status`, `response.text` and `response.json`.
    pub assert: Option<Text>,
    /// A `host:port` that must take a connection.
    pub tcp: Option<Text>,
    /// A command that must exit with 0.
    pub run: Option<Spanned<Several>>,
    /// Shell text that must exit with 0 on the member, or on `host`.
    pub ssh: Option<Text>,
    /// The host for `ssh`.
    pub host: Option<Text>,
    /// For `ssh`: `true`, `false`, or the user to run it as. By default, as the step or the definition says.
    pub sudo: Option<Text>,
    /// Good polls in a row that pass the gate. By default, 1.
    pub count: Option<Text>,
    /// In place of `count`, how long the polls must all be good.
    pub duration: Option<Text>,
    /// The pause between polls. By default, 2s.
    pub interval: Option<Text>,
    /// The time that one poll has. By default, 10s.
    pub poll_timeout: Option<Text>,
    /// The time that the gate has to pass. By default, 5m.
    pub timeout: Option<Text>,
    /// For the `health` of an update in place: whether it passes only on updated members, so that no other is polled.
    pub after_update: Option<Text>,
}

/// How often to try, and how long to wait in between.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Retry", deny_unknown_fields)]
pub struct WrittenRetry {
    /// Tries in all, the first included.
    pub attempts: Text,
    /// The wait after the first failure, which doubles with each further one. By default, 1s.
    pub backoff: Option<Text>,
    /// The longest wait. By default, 5m.
    pub max_backoff: Option<Text>,
}

/// What to do about an unknown outcome.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Answer", rename_all = "snake_case")]
pub enum WrittenAnswer {
    /// Wait for a person.
    Ask,
    /// Do it again.
    Repeat,
}

/// Finds out whether the action happened.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Probing", deny_unknown_fields)]
pub struct WrittenProbing {
    /// Success means done, exit status 1 or HTTP 404 means not done, and anything else asks a person.
    pub probe: Spanned<Short<WrittenProbe>>,
}

/// One of `run`, `ssh` and `http`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Probe", deny_unknown_fields)]
pub struct WrittenProbe {
    /// A command on this host.
    pub run: Option<Spanned<Several>>,
    /// Shell text on the member, or on `host`.
    pub ssh: Option<Text>,
    /// A request.
    pub http: Option<Spanned<Short<WrittenHttp>>>,
    /// The host for `ssh`. By default, the step's.
    pub host: Option<Text>,
    /// For `ssh`: `true`, `false`, or the user to run it as. By default, as the step or the definition says.
    pub sudo: Option<Text>,
}

/// An `undo` or a `release`: one of `run`, `ssh` and `http`, with its options.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Reversal", deny_unknown_fields)]
pub struct WrittenReversal {
    /// A command on this host.
    pub run: Option<Spanned<Several>>,
    /// Shell text on the member, or on `host`.
    pub ssh: Option<Text>,
    /// A request.
    pub http: Option<Spanned<Short<WrittenHttp>>>,
    /// The host for `ssh`. By default, the step's.
    pub host: Option<Text>,
    /// For `ssh`: `true`, `false`, or the user to run it as. By default, as the step or the definition says.
    pub sudo: Option<Text>,
    /// The time that one attempt has. By default the step's, if the step is a command.
    pub timeout: Option<Text>,
    /// A number of attempts, or a policy. By default, the step's.
    pub retry: Option<Spanned<Short<WrittenRetry>>>,
    /// What follows an unknown outcome. By default `repeat` if the step says so, and otherwise `ask`.
    pub on_unknown: Option<Spanned<Short<WrittenProbing, WrittenAnswer>>>,
    /// For `undo`: whether it also runs when the step itself failed. By default it does not.
    pub after_failure: Option<Text>,
}
