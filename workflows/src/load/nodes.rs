//! Kubernetes nodes: `kind: node-replacement`, and the `cordon` and `drain` steps.

use std::cell::RefCell;

use rollbook_engine::{Period, Retry};

use super::{
    aws,
    call::{Calls, REQUEST_TIMEOUT},
    forms::{Several, Short, Text},
    library::Library,
    provider::RETRY,
    rolling::{self, Pace},
    scope::{Fleet, Place},
    step,
    syntax::{self, Order, Unreachable},
    value::{optional, refuse},
};
use crate::{
    definition::{
        Action, Call, DrainPolicy, Gate, HEALTH_STEP, InPlace, Namespaces, NodeCall, NodeVerb, Nodes,
        OWN_NODE, OnUnknown, Pass, Source, Step, Steps, TERMINATE_STEP, Task,
    },
    kubernetes::NAME_TAKEN,
    source::Problem,
    template::{Condition, Template, truth_of},
    yaml::{Node, Spanned},
};

pub const DRAIN_TIMEOUT: Period = Period::seconds(600);
const REPLACEMENT_TIMEOUT: Period = Period::seconds(900);
const POLL_INTERVAL: Period = Period::seconds(1);
const POLL_TIMEOUT: Period = Period::seconds(30);

pub fn replacement(
    library: &mut Library,
    place: Place,
    name: &str,
    written: &syntax::NodeReplacement,
    node: &Node,
) -> Result<InPlace, Problem> {
    let syntax::NodeReplacement { nodes, fleet, budget, windows, around, every, .. } = written;
    if nodes.older_than.is_none() {
        refuse(
            "every",
            every.as_ref().map(|text| text.span),
            "without `older_than` it would replace the replacements",
        )?;
    }
    let surge = budget.as_ref().and_then(|budget| budget.max_surge.as_ref());
    refuse(
        "max_surge",
        surge.map(|text| text.span),
        "it is the cluster's autoscaler that makes the new nodes",
    )?;
    let members = Source::Kubernetes(Nodes {
        older_than: optional(&nodes.older_than, |text| place.period(text))?,
        is_shuffled: nodes.order == Some(Order::Random),
        are_replaced: true,
        every: optional(every, |text| place.lasting(text))?,
        ..source(place, nodes.selector.as_ref(), &nodes.context, &nodes.control_plane)?
    });
    let anyone = Fleet::new(&[]);
    let per_member = Place::new(place.scope, Some(&anyone), place.need);
    let pace = Pace { fleet, budget, windows, around };
    let rollout = rolling::rollout(library, place, name, &anyone, pace, node, &[rolling::AROUND])?;

    let default = syntax::NodeDrain::default();
    let drain = written.drain.as_ref().unwrap_or(&default);
    let policy = policy(place, &drain.empty_dir, &drain.unowned, &drain.unreachable)?;
    let deadline = optional(&drain.timeout, |text| place.lasting(text))?.unwrap_or(DRAIN_TIMEOUT);
    let dead = optional(&drain.dead, |text| dead_step(per_member, text))?;
    let timeout = optional(&written.replacement_timeout, |text| place.lasting(text))?;
    let own = task(Action::Approve(Template::new(OWN_NODE)), None);
    let cordon = NodeCall { context: None, node: None, verb: NodeVerb::Cordon };
    let if_alive = dead.as_ref().map(|_| Condition::new(r#"steps.dead.stdout != "dead""#));
    let list = [
        Some(Step {
            condition: Some(Condition::new(r#"member.own == "true""#)),
            ..Step::plain("own-node", own)
        }),
        Some(Step {
            release: Some(uncordon(&cordon).into()),
            ..Step::plain("cordon", call(cordon.clone(), REQUEST_TIMEOUT))
        }),
        dead,
        Some(Step {
            condition: if_alive,
            exports: true,
            ..Step::plain("drain", call(NodeCall { verb: NodeVerb::Drain(policy), ..cordon }, deadline))
        }),
        Some(Step {
            // A command that goes by the node's name would end its successor.
            condition: Some(Condition::new(format!(
                "steps.drain is undefined or {NAME_TAKEN:?} not in steps.drain.stdout"
            ))),
            ..terminate(library, per_member, written.terminate.node(node))?
        }),
        Some(Step::plain(HEALTH_STEP, health(timeout.unwrap_or(REPLACEMENT_TIMEOUT)))),
    ];
    let mut before = None;
    let chained = list
        .into_iter()
        .flatten()
        .map(|step| Step { needs: Vec::from_iter(before.replace(step.name.clone())), ..step });
    let each =
        Steps::try_from(chained.collect::<Vec<_>>()).map_err(|error| node.span.problem(error.to_string()))?;
    Ok(InPlace { members, last: None, each, rollout })
}

fn terminate(library: &mut Library, place: Place, node: &Node) -> Result<Step, Problem> {
    for field in ["name", "needs", "if", "undo", "release"] {
        refuse(
            field,
            node.get(field).map(|value| value.span),
            "`terminate` always runs, once, and is final",
        )?;
    }
    if node.get("ec2").is_some() {
        let syntax::TerminateEc2 { ec2, timeout, retry } = node.read()?;
        let access = aws::access(place, &ec2.region, &ec2.profile)?;
        let timeout = optional(&timeout, |text| place.lasting(text))?.unwrap_or(REQUEST_TIMEOUT);
        let retry = optional(&retry, |retry| step::retry(place, retry, RETRY))?.unwrap_or(RETRY);
        let action = Action::Call(Call::TerminateEc2(access.into()));
        return Ok(Step::plain(TERMINATE_STEP, Task { retry, ..task(action, Some(timeout)) }));
    }
    let reads = RefCell::default();
    let step = step::lower(library, place.in_step(&reads), TERMINATE_STEP.into(), &node.read()?, node)?;
    match reads.take().first() {
        Some(read) => Err(read.span.problem("no step before `terminate` has output to read")),
        None => Ok(step),
    }
}

/// Asks whether the machine is stopped. Only a yes counts, so an error leaves the node to be drained.
fn dead_step(place: Place, text: &Text) -> Result<Step, Problem> {
    let calls = Calls::new(None);
    calls.call(
        place,
        super::call::Written::Run(&Spanned { value: Several::Text(text.clone()), span: text.span }),
        None,
    )?;
    let script = format!("if (\n{}\n) >&2; then echo dead; else echo alive; fi", text.value);
    let action =
        Action::Call(calls.local(&Several::Text(Text { value: script, span: text.span }), text.span)?);
    Ok(Step { exports: true, ..Step::plain("dead", task(action, Some(REQUEST_TIMEOUT))) })
}

/// Nodes that are changed in place.
pub fn source(
    place: Place,
    selector: Option<&Text>,
    context: &Option<Text>,
    control_plane: &Option<Text>,
) -> Result<Nodes, Problem> {
    Ok(Nodes {
        context: optional(context, |text| Ok(place.filled(text)?.value))?,
        selector: optional(&selector, |text| Ok(place.fixed(text)?.value))?.unwrap_or_default(),
        control_plane: optional(control_plane, |text| place.flag(text))?.unwrap_or(false),
        older_than: None,
        is_shuffled: false,
        are_replaced: false,
        every: None,
    })
}

/// Lowers the action of a `cordon` step, or of a `drain` step.
pub fn action(
    place: Place,
    written: &Spanned<Short<syntax::NodeStep>>,
    is_drain: bool,
) -> Result<NodeCall, Problem> {
    let default = syntax::NodeStep::default();
    let (node, options) = match &written.value {
        Short::Text(text) if truth_of(text) == Some(false) => {
            return Err(text
                .span
                .problem("this takes `true` or a node's name")
                .suggest("to skip the step, use `if`"));
        }
        Short::Text(text) => (Some(text).filter(|text| truth_of(text).is_none()), &default),
        Short::Map(options) => (options.node.as_ref(), &**options),
    };
    if node.is_none() && place.fleet.is_none() {
        return Err(written
            .span
            .problem("there is no member here, so this needs a node")
            .suggest("write the node's name"));
    }
    let policy = policy(place, &options.empty_dir, &options.unowned, &options.unreachable)?;
    let is_misplaced = !is_drain && policy != DrainPolicy::default();
    refuse(
        "cordon",
        is_misplaced.then_some(written.span),
        "`empty_dir`, `unowned` and `unreachable` go with `drain`",
    )?;
    Ok(NodeCall {
        context: optional(&options.context, |text| Ok(place.filled(text)?.value))?,
        node: optional(&node, |text| place.visible().template(text))?,
        verb: if is_drain { NodeVerb::Drain(policy) } else { NodeVerb::Cordon },
    })
}

fn policy(
    place: Place,
    empty_dir: &Option<Several>,
    unowned: &Option<Several>,
    unreachable: &Option<Unreachable>,
) -> Result<DrainPolicy, Problem> {
    let namespaces = |written: &Option<Several>| {
        let names = written
            .iter()
            .flat_map(Several::as_slice)
            .map(|text| place.filled(text))
            .collect::<Result<Vec<_>, _>>()?;
        Ok::<_, Problem>(match (written, names.first().and_then(|name| truth_of(name))) {
            (Some(Several::Text(_)), Some(true)) => Namespaces::All,
            (Some(Several::Text(_)), Some(false)) => Namespaces::default(),
            _ => Namespaces::Only(names.into_iter().map(|name| name.value).collect()),
        })
    };
    let skip_unreachable = *unreachable == Some(Unreachable::Skip);
    Ok(DrainPolicy { empty_dir: namespaces(empty_dir)?, unowned: namespaces(unowned)?, skip_unreachable })
}

fn task(action: Action, timeout: Option<Period>) -> Task {
    Task { action, timeout, retry: Retry::NEVER, on_unknown: OnUnknown::Repeat }
}

fn call(call: NodeCall, timeout: Period) -> Task {
    task(Action::Call(Call::Node(call.into())), Some(timeout))
}

/// The release of a cordon.
pub fn uncordon(cordon: &NodeCall) -> Task {
    call(NodeCall { verb: NodeVerb::Uncordon, ..cordon.clone() }, REQUEST_TIMEOUT)
}

/// The gate that a node, or its replacement, is in service.
pub fn health(timeout: Period) -> Task {
    let poll = Call::Node(NodeCall { context: None, node: None, verb: NodeVerb::Health }.into());
    let gate = Gate { poll, pass: Pass::Count(1), interval: POLL_INTERVAL, poll_timeout: POLL_TIMEOUT };
    task(Action::Check(gate.into()), Some(timeout))
}
