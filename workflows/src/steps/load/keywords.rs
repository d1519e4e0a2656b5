//! The keyword of each action, and the function that loads it.

use super::{
    Calls, WrittenGate, WrittenHttp, WrittenProbe, WrittenRetry, one_of,
    written::{WrittenAnswer, WrittenProbing, WrittenReversal},
};
use crate::{
    definition::ApprovalRule,
    kubernetes::WrittenNodeStep,
    prelude::*,
    steps::{
        Undo,
        actions::{
            approve, check, child, copy, http, node, reboot, run, script, silence, sleep, ssh, withdraw,
        },
    },
    syntax::forms::Named,
};

/// One action, with its options.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Step", deny_unknown_fields)]
pub struct WrittenStep {
    /// Runs shell text, or a program with a list of arguments. Never a template: values come as variables.
    pub run: Option<Spanned<Several>>,
    /// Runs shell text on the member, or on `host`.
    pub ssh: Option<Text>,
    /// Runs a local file on the member, or on `host`, by its own `#!` line. A list is the file and its arguments.
    pub script: Option<Spanned<Several>>,
    /// Puts a file or a folder on the member, or on `host`. A rollback restores what was there.
    pub copy: Option<Spanned<copy::WrittenCopy>>,
    /// Reboots over ssh and waits for a new boot id: `true`, or the command that does it.
    pub reboot: Option<Text>,
    /// Sends a request. A bare URL is a GET.
    pub http: Option<Spanned<Short<WrittenHttp>>>,
    /// Polls until a health gate passes.
    pub check: Option<Spanned<WrittenGate>>,
    /// Waits for a duration, such as `90s`.
    pub sleep: Option<Text>,
    /// Puts this question to a person. A map also says who must approve.
    pub approve: Option<Spanned<Short<approve::WrittenApproval>>>,
    /// Runs another definition: a file, the name of a supporting document, or one written here.
    #[serde(rename = "use")]
    pub child: Option<child::WrittenUse>,
    /// Takes the member out of the target of the sync with this name, as a hold.
    pub withdraw: Option<Text>,
    /// Silences alerts in Alertmanager, as a hold that lapses if rollbook is gone and ends if something fails.
    pub silence: Option<Spanned<silence::WrittenSilence>>,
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
    /// A read-only check. Exit status 1 skips the step. Bare text runs where the step runs.
    pub only_if: Option<Spanned<Short<WrittenProbe>>>,
    /// For its commands over ssh: `true`, `false`, or the user to run them as. By default, as the definition says.
    pub sudo: Option<Text>,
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

/// What an action's loader is given, and what it may add to its step.
pub struct StepLoader<'a, 'files> {
    pub library: &'a mut Library<'files>,
    pub place: Place<'a>,
    pub name: &'a str,
    pub written: &'a WrittenStep,
    pub node: &'a Node,
    /// Loads commands and requests, and notes whether the step's `host` and `env` have a use.
    pub calls: &'a Calls<'a>,
    /// The step's `timeout`. If this stays `None`, the action's default applies.
    pub timeout: Option<Period>,
    /// Set by an action that is a hold which releases itself.
    pub release: Option<Box<Task>>,
    /// Set by an action that undoes itself.
    pub undo: Option<Box<Undo>>,
    /// Set by an `approve` that has a rule.
    pub approval: Option<Box<ApprovalRule>>,
    /// What follows a failure, unless the step says.
    pub retry: Retry,
    /// What follows an unknown outcome, unless the step says.
    pub on_unknown: OnUnknown,
}

impl StepLoader<'_, '_> {
    pub fn refuse_retry(&self, reason: &str) -> Result<(), Problem> {
        refuse("retry", self.written.retry.as_ref().map(|retry| retry.span), reason)
    }
}

type LoadAction<'a> = Box<dyn Fn(&mut StepLoader) -> Result<Action, Problem> + 'a>;

/// The loader of the one action that a step has.
pub fn action_of<'a>(step: &'a WrittenStep, span: Span) -> Result<LoadAction<'a>, Problem> {
    macro_rules! choice {
        ($keyword:literal, $field:expr, $load:path) => {
            choice!($keyword, $field, $load, |written| written.span)
        };
        ($keyword:literal, $field:expr, $load:path, |$written:ident| $span:expr) => {
            (
                $keyword,
                $field.as_ref().map(|$written| {
                    let load: LoadAction = Box::new(move |step| $load($written, step));
                    ($span, load)
                }),
            )
        };
    }
    // Every field is named here, so that a new keyword cannot be left without its loader.
    #[rustfmt::skip]
    let WrittenStep {
        run: _, ssh: _, script: _, copy: _, reboot: _, http: _, check: _, sleep: _, approve: _, child: _, withdraw: _, silence: _, cordon: _, drain: _,
        name: _, needs: _, condition: _, only_if: _, sudo: _, env: _, host: _, params: _, timeout: _, retry: _, on_unknown: _, undo: _, release: _,
    } = step;
    let choices = [
        choice!("run", step.run, run::load),
        choice!("ssh", step.ssh, ssh::load),
        choice!("script", step.script, script::load),
        choice!("copy", step.copy, copy::load),
        choice!("reboot", step.reboot, reboot::load),
        choice!("http", step.http, http::load),
        choice!("check", step.check, check::load),
        choice!("sleep", step.sleep, sleep::load),
        choice!("approve", step.approve, approve::load),
        choice!("use", step.child, child::load, |written| written.span()),
        choice!("withdraw", step.withdraw, withdraw::load),
        choice!("silence", step.silence, silence::load),
        choice!("cordon", step.cordon, node::load_cordon),
        choice!("drain", step.drain, node::load_drain),
    ];
    one_of("action", span, choices)
}
