//! One step: its action, its options, and what reverses it.

use std::collections::BTreeMap;

use rollbook_engine::{Period, Retry};

use super::{
    Calls, REQUEST_TIMEOUT, WrittenRetry, WrittenStep,
    call::{self, COMMAND_TIMEOUT},
    child,
    keywords::{WrittenAction, refuse_idle_options, verb},
    one_of,
    written::{WrittenAnswer, WrittenProbing, WrittenReversal},
};
use crate::{
    definition::Definition,
    kubernetes::{self, DRAIN_TIMEOUT},
    load::{
        Library, Place,
        value::{self, optional, refuse},
    },
    steps::{Action, Call, Child, OnUnknown, Step, Task, Undo},
    syntax::{
        forms::{Several, Short, Text},
        source::{Problem, Span},
        template::truth_of,
        yaml::{Node, Spanned},
    },
};

const REBOOT: &str = r#"if [ "$(id -u)" = 0 ]; then reboot; else sudo -n reboot; fi"#;
type WrittenOnUnknown = Option<Spanned<Short<WrittenProbing, WrittenAnswer>>>;

/// Lowers a step, but for its `needs` and `exports`, which belong to the graph.
pub fn lower(
    library: &mut Library,
    mut place: Place,
    name: String,
    step: &WrittenStep,
    node: &Node,
) -> Result<Step, Problem> {
    let verb = verb(step, node)?;
    let condition = optional(&step.condition, |text| place.condition(text))?.map(|(condition, need)| {
        place.need = need;
        condition
    });
    refuse_idle_options(step, &verb)?;
    let calls = Calls::new(step.host.as_ref());
    let given = optional(&step.timeout, |text| place.lasting(text))?;
    let (action, timeout) = match verb {
        WrittenAction::Call(written) => {
            let call = calls.call(place, written, None)?;
            let timeout = given.unwrap_or(default_timeout(&call));
            (Action::Call(call), Some(timeout))
        }
        WrittenAction::Reboot(text) => {
            (Action::Reboot(calls.remote(place, &reboot(text)?, None)?), given.or(Some(COMMAND_TIMEOUT)))
        }
        WrittenAction::Check(gate) => {
            calls.gate(place, gate, given).map(|(action, timeout)| (action, Some(timeout)))?
        }
        WrittenAction::Cordon(node) => (
            Action::Call(Call::Node(kubernetes::action(place, node, false)?.into())),
            given.or(Some(REQUEST_TIMEOUT)),
        ),
        WrittenAction::Drain(node) => (
            Action::Call(Call::Node(kubernetes::action(place, node, true)?.into())),
            given.or(Some(DRAIN_TIMEOUT)),
        ),
        WrittenAction::Sleep(text) => (Action::Sleep(place.period(text)?), None),
        WrittenAction::Approve(text) => (Action::Approve(place.stored().template(text)?), given),
        WrittenAction::Use(target) => {
            let params = step.params.as_ref().map_or(&[][..], |params| &params.0);
            (Action::Use(child::lower(library, place, &name, target, params)?.into()), given)
        }
        WrittenAction::Withdraw(sync) => {
            refuse(
                "host",
                step.host.as_ref().map(|host| host.span),
                "nothing in this step goes there over ssh",
            )?;
            return Ok(Step { condition, ..withdraw(place, &name, sync, given)? });
        }
    };
    let task = Task {
        retry: optional(&step.retry, |written| retry(place, written, Retry::NEVER))?.unwrap_or(Retry::NEVER),
        on_unknown: on_unknown(&calls, place, &action, &step.on_unknown, None, OnUnknown::Ask)?,
        action,
        timeout,
    };

    let repeats = step.on_unknown.is_some() && task.on_unknown == OnUnknown::Repeat;
    let reversing = Reversing {
        calls: &calls,
        place: place.after_own_step(),
        action: &task.action,
        timeout: given.filter(|_| matches!(task.action, Action::Call(Call::Run(_) | Call::Ssh(_)))),
        retry: task.retry,
        on_unknown: if repeats { OnUnknown::Repeat } else { OnUnknown::Ask },
    };
    let undo = optional(&step.undo, |undo| {
        let after_failure = after_failure(undo).map(|text| place.flag(text)).transpose()?.unwrap_or(false);
        Ok(Box::new(Undo { task: reversing.task(undo)?, after_failure }))
    })?;
    let release = optional(&step.release, |release| {
        refuse("after_failure", after_failure(release).map(|text| text.span), "it goes with `undo`")?;
        reversing.task(release).map(Box::new)
    })?;
    let release = match &task.action {
        Action::Call(Call::Node(call)) if step.cordon.is_some() => Some(kubernetes::uncordon(call).into()),
        _ => release,
    };

    if !calls.used_host.get() {
        refuse("host", step.host.as_ref().map(|host| host.span), "nothing in this step goes there over ssh")?;
    }
    if !calls.has_command.get() && !matches!(task.action, Action::Use(_)) {
        refuse("env", step.env.as_ref().map(|env| env.span), "this step runs no command")?;
    }
    let mut env = BTreeMap::new();
    for (name, text) in step.env.iter().flat_map(|env| &env.0) {
        env.insert(value::variable(name)?, place.template(text)?);
    }
    Ok(Step { name, needs: Vec::new(), condition, env, task, undo, release, exports: false })
}

/// Runs a definition in its parent's folder.
pub fn inline(definition: Definition, timeout: Option<Period>) -> Task {
    let child = Child { definition, folder: String::new(), params: BTreeMap::new() };
    Task { action: Action::Use(child.into()), timeout, retry: Retry::NEVER, on_unknown: OnUnknown::Ask }
}

fn withdraw(place: Place, name: &str, sync: &Text, timeout: Option<Period>) -> Result<Step, Problem> {
    if place.fleet.is_none() {
        let problem = sync.span.problem("there is no member here to withdraw");
        return Err(problem.suggest("move the step to a rolling update's `each`, or to a group's `drain`"));
    }
    let sync = place.fixed(sync)?;
    value::flat_name(&sync)?;
    Ok(Step::withdraw(name, &sync, timeout))
}

fn reboot(text: &Text) -> Result<Text, Problem> {
    match truth_of(text) {
        Some(true) => Ok(Text { value: REBOOT.to_owned(), span: text.span }),
        Some(false) => {
            Err(text.span.problem("`reboot` takes `true` or a command").suggest("to skip the step, use `if`"))
        }
        None => Ok(text.clone()),
    }
}

fn default_timeout(call: &Call) -> Period {
    if matches!(call, Call::Run(_) | Call::Ssh(_)) { COMMAND_TIMEOUT } else { REQUEST_TIMEOUT }
}

/// Lowers a policy, with the waits of `default` where it gives none.
pub fn retry(place: Place, written: &Short<WrittenRetry>, default: Retry) -> Result<Retry, Problem> {
    let policy = match written {
        Short::Text(attempts) => return Ok(Retry { attempts: place.positive(attempts)?, ..default }),
        Short::Map(policy) => policy,
    };
    let period = |field| optional(field, |text| place.period(text));
    let retry = Retry {
        attempts: place.positive(&policy.attempts)?,
        backoff: period(&policy.backoff)?.unwrap_or(default.backoff),
        max_backoff: period(&policy.max_backoff)?.unwrap_or(default.max_backoff),
    };
    let too_short = policy.max_backoff.as_ref().filter(|_| retry.max_backoff < retry.backoff);
    refuse("max_backoff", too_short.map(|text| text.span), "it is shorter than `backoff`")?;
    Ok(retry)
}

/// Bare text runs where the action that it follows ran.
fn bare(
    calls: &Calls,
    place: Place,
    text: &Text,
    follows: &Action,
    host: Option<&Text>,
) -> Result<Call, Problem> {
    if text.starts_with("http://") || text.starts_with("https://") {
        let problem = text.span.problem("bare text here is a command, and this is a URL");
        return Err(problem.suggest("write `{http: URL}`, or `{http: {method: POST, url: URL}}`"));
    }
    match follows {
        Action::Call(Call::Ssh(_)) | Action::Reboot(_) => calls.remote(place, text, host).map(Call::Ssh),
        _ => calls.local(&Several::Text(text.clone()), text.span),
    }
}

/// Lowers the `on_unknown` of an action, which goes to `host` if that is not the step's.
fn on_unknown(
    calls: &Calls,
    place: Place,
    action: &Action,
    written: &WrittenOnUnknown,
    host: Option<&Text>,
    default: OnUnknown,
) -> Result<OnUnknown, Problem> {
    let never_unknown = match action {
        Action::Call(Call::Http(http)) if http.method == "GET" => Some("a GET is simply sent again"),
        Action::Call(Call::Node(_)) => Some("a cordon or a drain is simply done again"),
        Action::Check(_) => Some("a `check` simply polls again"),
        Action::Sleep(_) | Action::Approve(_) => Some("waiting has no unknown outcome"),
        Action::Use(_) => Some("each of the child's steps has its own"),
        _ => None,
    };
    if let Some(reason) = never_unknown {
        refuse("on_unknown", written.as_ref().map(|written| written.span), reason)?;
        return Ok(if matches!(action, Action::Use(_)) { default } else { OnUnknown::Repeat });
    }
    let probe = match written.as_deref() {
        None => return Ok(default),
        Some(Short::Text(WrittenAnswer::Ask)) => return Ok(OnUnknown::Ask),
        Some(Short::Text(WrittenAnswer::Repeat)) => return Ok(OnUnknown::Repeat),
        Some(Short::Map(probing)) => &probing.probe,
    };
    let call = match &probe.value {
        Short::Text(text) => bare(calls, place, text, action, host),
        Short::Map(map) => {
            let written = one_of(
                "action",
                probe.span,
                [call::run(&map.run), call::ssh(&map.ssh), call::http(&map.http)],
            )?;
            calls.call(place, written, map.host.as_ref().or(host.filter(|_| map.ssh.is_some())))
        }
    };
    call.map(OnUnknown::Probe)
}

fn after_failure(written: &Short<WrittenReversal>) -> Option<&Text> {
    if let Short::Map(map) = written { map.after_failure.as_ref() } else { None }
}

/// What an `undo` or a `release` inherits from its step.
struct Reversing<'a> {
    calls: &'a Calls<'a>,
    place: Place<'a>,
    action: &'a Action,
    timeout: Option<Period>,
    retry: Retry,
    on_unknown: OnUnknown,
}

impl Reversing<'_> {
    fn task(&self, written: &Spanned<Short<WrittenReversal>>) -> Result<Task, Problem> {
        match &written.value {
            Short::Text(text) => Ok(self.inheriting(bare(self.calls, self.place, text, self.action, None)?)),
            Short::Map(map) => self.with_options(map, written.span),
        }
    }

    fn inheriting(&self, call: Call) -> Task {
        let timeout = Some(self.timeout.unwrap_or(default_timeout(&call)));
        Task { action: Action::Call(call), timeout, retry: self.retry, on_unknown: self.on_unknown.clone() }
    }

    fn with_options(&self, map: &WrittenReversal, span: Span) -> Result<Task, Problem> {
        let Self { calls, place, .. } = *self;
        let written =
            one_of("action", span, [call::run(&map.run), call::ssh(&map.ssh), call::http(&map.http)])?;
        let task = self.inheriting(calls.call(place, written, map.host.as_ref())?);
        Ok(Task {
            timeout: optional(&map.timeout, |text| place.lasting(text))?.or(task.timeout),
            retry: optional(&map.retry, |written| retry(place, written, Retry::NEVER))?.unwrap_or(task.retry),
            on_unknown: on_unknown(
                calls,
                place,
                &task.action,
                &map.on_unknown,
                map.host.as_ref(),
                task.on_unknown,
            )?,
            action: task.action,
        })
    }
}
