//! The keyword of each action, and the function that loads it.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Choice, WrittenCall, WrittenGate, WrittenHttp, WrittenRetry, call, one_of,
    written::{WrittenAnswer, WrittenProbing, WrittenReversal},
};
use crate::{
    kinds::WrittenDocument,
    kubernetes::WrittenNodeStep,
    load::value::refuse,
    syntax::{
        forms::{Either, Later, Named, Several, Short, Text},
        source::Problem,
        yaml::{Node, Spanned},
    },
};

/// One action, with its options.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Step", deny_unknown_fields)]
pub struct WrittenStep {
    /// Runs shell text, or a program with a list of arguments. Never a template: values come as variables.
    pub run: Option<Spanned<Several>>,
    /// Runs shell text on the member, or on `host`.
    pub ssh: Option<Text>,
    /// Reboots over ssh and waits for a new boot id: `true`, or the command that does it.
    pub reboot: Option<Text>,
    /// Sends a request. A bare URL is a GET.
    pub http: Option<Spanned<Short<WrittenHttp>>>,
    /// Polls until a health gate passes.
    pub check: Option<Spanned<WrittenGate>>,
    /// Waits for a duration, such as `90s`.
    pub sleep: Option<Text>,
    /// Puts this question to a person.
    pub approve: Option<Text>,
    /// Runs another definition: a file, the name of a supporting document, or one written here.
    #[serde(rename = "use")]
    pub child: Option<Later<Either<Text, WrittenDocument>>>,
    /// Takes the member out of the target of the sync with this name, as a hold.
    pub withdraw: Option<Text>,
    /// Cordons a Kubernetes node, as a hold: `true` for the member, or a node's name.
    pub cordon: Option<Spanned<Short<WrittenNodeStep>>>,
    /// Evicts the pods of a cordoned node and waits until they are gone: `true` for the member, or a node's name.
    pub drain: Option<Spanned<Short<WrittenNodeStep>>>,
    /// Its name, in a list. By default `step-1`, `step-2` and so on.
    pub name: Option<Text>,
    /// The steps that it waits for, in a map.
    pub needs: Option<Spanned<Several>>,
    /// A condition. When it is false the step is skipped, and its dependents still run.
    #[serde(rename = "if")]
    pub condition: Option<Text>,
    /// Environment variables for its commands.
    pub env: Option<Spanned<Named<Text>>>,
    /// The host for its commands over ssh.
    pub host: Option<Text>,
    /// Parameters for the definition in `use`.
    pub params: Option<Spanned<Named<Text>>>,
    /// The time that one attempt has. By default 1h, or 5m for `http` and `check`.
    pub timeout: Option<Text>,
    /// A number of attempts, or a policy. By default, one attempt.
    pub retry: Option<Spanned<Short<WrittenRetry>>>,
    /// What follows when nobody knows whether the action happened. By default, `ask`.
    pub on_unknown: Option<Spanned<Short<WrittenProbing, WrittenAnswer>>>,
    /// What takes the step back in a rollback. Bare text runs where the step ran.
    pub undo: Option<Spanned<Short<WrittenReversal>>>,
    /// Makes the step a hold, which this ends. Bare text runs where the step ran.
    pub release: Option<Spanned<Short<WrittenReversal>>>,
}

pub(super) enum WrittenAction<'a> {
    Call(WrittenCall<'a>),
    Reboot(&'a Text),
    Check(&'a Spanned<WrittenGate>),
    Sleep(&'a Text),
    Approve(&'a Text),
    Use(&'a Node),
    Withdraw(&'a Text),
    Cordon(&'a Spanned<Short<WrittenNodeStep>>),
    Drain(&'a Spanned<Short<WrittenNodeStep>>),
}

pub(super) fn verb<'a>(step: &'a WrittenStep, node: &'a Node) -> Result<WrittenAction<'a>, Problem> {
    let call = |(word, choice): Choice<WrittenCall<'a>>| {
        (word, choice.map(|(span, call)| (span, WrittenAction::Call(call))))
    };
    let text = |word, field: &'a Option<Text>, verb: fn(&'a Text) -> WrittenAction<'a>| {
        (word, field.as_ref().map(|text| (text.span, verb(text))))
    };
    let choices = [
        call(call::run(&step.run)),
        call(call::ssh(&step.ssh)),
        text("reboot", &step.reboot, WrittenAction::Reboot),
        call(call::http(&step.http)),
        ("check", step.check.as_ref().map(|gate| (gate.span, WrittenAction::Check(gate)))),
        text("sleep", &step.sleep, WrittenAction::Sleep),
        text("approve", &step.approve, WrittenAction::Approve),
        ("use", step.child.as_ref().map(|child| (child.span(), WrittenAction::Use(child.node(node))))),
        text("withdraw", &step.withdraw, WrittenAction::Withdraw),
        ("cordon", step.cordon.as_ref().map(|node| (node.span, WrittenAction::Cordon(node)))),
        ("drain", step.drain.as_ref().map(|node| (node.span, WrittenAction::Drain(node)))),
    ];
    one_of("action", node.span, choices)
}

pub(super) fn refuse_idle_options(step: &WrittenStep, verb: &WrittenAction) -> Result<(), Problem> {
    let retry = step.retry.as_ref().map(|retry| retry.span);
    match verb {
        WrittenAction::Use(_) => return Ok(()),
        WrittenAction::Sleep(_) => {
            refuse(
                "timeout",
                step.timeout.as_ref().map(|text| text.span),
                "a `sleep` takes as long as it says",
            )?;
            refuse("retry", retry, "a `sleep` cannot fail")?;
        }
        WrittenAction::Cordon(_) => {
            refuse(
                "release",
                step.release.as_ref().map(|release| release.span),
                "a `cordon` is a hold that releases itself",
            )?;
        }
        WrittenAction::Approve(_) => refuse("retry", retry, "a person's answer is final")?,
        WrittenAction::Withdraw(_) => {
            let own = "a `withdraw` is a hold that releases itself";
            refuse("release", step.release.as_ref().map(|release| release.span), own)?;
            refuse("undo", step.undo.as_ref().map(|undo| undo.span), own)?;
            refuse("env", step.env.as_ref().map(|env| env.span), "this step runs no command")?;
            let by_sync = "the sync makes the calls, by its own rules";
            refuse("retry", retry, by_sync)?;
            refuse("on_unknown", step.on_unknown.as_ref().map(|written| written.span), by_sync)?;
        }
        _ => {}
    }
    refuse(
        "params",
        step.params.as_ref().map(|params| params.span),
        "it goes with `use`; a command takes `env`",
    )
}
