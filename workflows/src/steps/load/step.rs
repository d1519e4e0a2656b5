//! One step: its action, its options, and what reverses it.

use super::{
    Calls, WrittenProbe, WrittenRetry, WrittenStep, call,
    keywords::action_of,
    one_of,
    written::{WrittenAnswer, WrittenProbing, WrittenReversal},
};
use crate::{
    load::{use_in_variable, value},
    prelude::*,
    steps::{Undo, actions::only_if::OnlyIf},
};

type WrittenOnUnknown = Option<Spanned<Short<WrittenProbing, WrittenAnswer>>>;

/// Loads a step, except for its `needs` and `exports`, which the graph fills in.
pub fn load(
    library: &mut Library,
    mut place: Place,
    name: String,
    step: &WrittenStep,
    node: &Node,
) -> Result<Step, Problem> {
    let load_action = action_of(step, node.span)?;
    let condition = optional(&step.condition, |text| place.condition(text))?.map(|(condition, need)| {
        place.need = need;
        condition
    });
    if step.child.is_none() {
        let params = step.params.as_ref().map(|params| params.span);
        refuse("params", params, "it goes with `use`; a command takes `env`")?;
    }
    let calls = Calls::new(step.host.as_ref(), step.sudo.as_ref());
    let given = optional(&step.timeout, |text| place.positive_period(text))?;
    let (name, calls) = (name.as_str(), &calls);
    let mut loader = StepLoader {
        library,
        place,
        name,
        written: step,
        node,
        calls,
        timeout: given,
        release: None,
        undo: None,
        approval: None,
        retry: Retry::NEVER,
        on_unknown: OnUnknown::Ask,
    };
    let action = load_action(&mut loader)?;
    let timeout = loader.timeout.or(action.performer().traits().default_timeout);
    let follow_up = FollowUp { calls, place, action: &action, host: None };
    let only_if = optional(&step.only_if, |check| follow_up.check(check).map(|call| Box::new(OnlyIf(call))))?;
    let task = Task {
        retry: optional(&step.retry, |written| retry(place, written, Retry::NEVER))?.unwrap_or(loader.retry),
        on_unknown: follow_up.on_unknown(&step.on_unknown, loader.on_unknown)?,
        action,
        timeout,
    };

    let repeats = step.on_unknown.is_some() && task.on_unknown == OnUnknown::Repeat;
    let is_command = matches!(&task.action, Action::Call(call) if call.channel() == Channel::Command);
    let reversing = Reversing {
        step: FollowUp { calls, place: place.after_own_step(), action: &task.action, host: None },
        timeout: if is_command { given } else { None },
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

    if !calls.used_host.get() {
        refuse(
            "host",
            step.host.as_ref().map(|host| host.span),
            "nothing in this step connects to that host over ssh",
        )?;
    }
    if !calls.uses_ssh.get() {
        refuse("sudo", step.sudo.as_ref().map(|sudo| sudo.span), "nothing in this step goes over ssh")?;
    }
    if !calls.has_command.get() && !matches!(task.action, Action::Use(_)) {
        refuse("env", step.env.as_ref().map(|env| env.span), "this step runs no command")?;
    }
    let mut env = BTreeMap::new();
    for (name, text) in step.env.iter().flat_map(|env| &env.0) {
        env.insert(value::variable(name)?, place.used_as(use_in_variable(name)).template(text)?);
    }
    let (undo, release) = (undo.or(loader.undo), loader.release.or(release));
    Ok(Step { condition, only_if, env, undo, release, approval: loader.approval, ..Step::plain(name, task) })
}

/// The task that runs a definition as a child, in its parent's folder.
pub fn inline(definition: Definition, timeout: Option<Period>) -> Task {
    let child = Child::inline(definition);
    Task { action: Action::Use(child.into()), timeout, retry: Retry::NEVER, on_unknown: OnUnknown::Ask }
}

/// Loads a retry policy. Backoffs that it does not give come from `default`.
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
    if retry.max_backoff < retry.backoff {
        refuse(
            "max_backoff",
            policy.max_backoff.as_ref().map(|text| text.span),
            "it is shorter than `backoff`",
        )?;
    }
    Ok(retry)
}

/// Loads a call that goes with an action: its `only_if`, its probe, its `undo` or its `release`.
#[derive(Clone, Copy)]
struct FollowUp<'a> {
    calls: &'a Calls<'a>,
    place: Place<'a>,
    action: &'a Action,
    /// The action's host, if that is not the step's.
    host: Option<&'a Text>,
}

impl FollowUp<'_> {
    /// Loads bare text, which runs where the action ran.
    fn bare(self, text: &Text) -> Result<Call, Problem> {
        let Self { calls, place, action, host } = self;
        if text.starts_with("http://") || text.starts_with("https://") {
            let problem = text.span.problem("bare text here is a command, and this is a URL");
            return Err(problem.suggest("write `{http: URL}`, or `{http: {method: POST, url: URL}}`"));
        }
        match action.ssh() {
            Some(_) => calls.remote(place, text, host).map(Call::Ssh),
            None => calls.local(place, &Several::Text(text.clone()), text.span),
        }
    }

    fn check(self, written: &Spanned<Short<WrittenProbe>>) -> Result<Call, Problem> {
        match &written.value {
            Short::Text(text) => self.bare(text),
            Short::Map(map) => self.calls.probe(self.place, map, written.span, self.host),
        }
    }

    fn on_unknown(self, written: &WrittenOnUnknown, default: OnUnknown) -> Result<OnUnknown, Problem> {
        let action = self.action;
        if let Some(reason) = action.performer().traits().never_unknown {
            refuse("on_unknown", written.as_ref().map(|written| written.span), reason)?;
            return Ok(if matches!(action, Action::Use(_)) { default } else { OnUnknown::Repeat });
        }
        match written.as_deref() {
            None => Ok(default),
            Some(Short::Text(WrittenAnswer::Ask)) => Ok(OnUnknown::Ask),
            Some(Short::Text(WrittenAnswer::Repeat)) => Ok(OnUnknown::Repeat),
            Some(Short::Map(probing)) => self.check(&probing.probe).map(OnUnknown::Probe),
        }
    }
}

fn after_failure(written: &Short<WrittenReversal>) -> Option<&Text> {
    if let Short::Map(map) = written { map.after_failure.as_ref() } else { None }
}

/// What an `undo` or a `release` inherits from its step.
struct Reversing<'a> {
    step: FollowUp<'a>,
    timeout: Option<Period>,
    retry: Retry,
    on_unknown: OnUnknown,
}

impl Reversing<'_> {
    fn task(&self, written: &Spanned<Short<WrittenReversal>>) -> Result<Task, Problem> {
        match &written.value {
            Short::Text(text) => Ok(self.inheriting(self.step.bare(text)?)),
            Short::Map(map) => self.with_options(map, written.span),
        }
    }

    fn inheriting(&self, call: Call) -> Task {
        let timeout = self.timeout.or(Perform::traits(&call).default_timeout);
        Task { action: Action::Call(call), timeout, retry: self.retry, on_unknown: self.on_unknown.clone() }
    }

    fn with_options(&self, map: &WrittenReversal, span: Span) -> Result<Task, Problem> {
        let FollowUp { calls, place, .. } = self.step;
        let written =
            one_of("action", span, [call::run(&map.run), call::ssh(&map.ssh), call::http(&map.http)])?;
        let task = self.inheriting(call::with_sudo(
            place,
            calls.call(place, written, map.host.as_ref())?,
            &map.sudo,
        )?);
        let follow_up = FollowUp { calls, place, action: &task.action, host: map.host.as_ref() };
        Ok(Task {
            timeout: optional(&map.timeout, |text| place.positive_period(text))?.or(task.timeout),
            retry: optional(&map.retry, |written| retry(place, written, Retry::NEVER))?.unwrap_or(task.retry),
            on_unknown: follow_up.on_unknown(&map.on_unknown, task.on_unknown)?,
            action: task.action,
        })
    }
}
