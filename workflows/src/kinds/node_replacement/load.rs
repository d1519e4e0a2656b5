//! Loads a node replacement as a rolling update in place, and makes up the steps for each node.

use std::cell::RefCell;

use super::{
    WrittenNodeReplacement,
    written::{WrittenNodeDrain, WrittenOrder},
};
use crate::{
    aws::{self, WrittenTerminateEc2},
    guards::GuardedMembers,
    kinds::rolling_update::InPlace,
    kubernetes::{
        DRAIN_TIMEOUT, NAME_TAKEN, NodeCall, NodeVerb, Nodes, OWN_NODE, TERMINATE_STEP, call, health, policy,
        source, task, uncordon,
    },
    load::{KnownMembers, assemble, value::flat_name},
    prelude::*,
    provider::RETRY,
    rollout::{self, AROUND, HEALTH_STEP, WrittenRollout},
    steps::{self, Approve, Calls, REQUEST_TIMEOUT, WrittenCall},
    syntax::template::Condition,
};

const REPLACEMENT_TIMEOUT: Period = Period::seconds(900);

pub fn load_document(
    library: &mut Library,
    document: &Document,
    includer: &Includer,
) -> Result<Definition, Problem> {
    let written: WrittenNodeReplacement = document.node.read()?;
    assemble(library, &header!(written), document, includer, |library, place, name| {
        Ok(Body::InPlace(load(library, place, name, &written, &document.node)?.into()))
    })
}

fn load(
    library: &mut Library,
    place: Place,
    name: &str,
    written: &WrittenNodeReplacement,
    node: &Node,
) -> Result<InPlace, Problem> {
    let WrittenNodeReplacement { nodes, fleet, budget, windows, around, guards, every, .. } = written;
    if nodes.older_than.is_none() {
        let span = every.as_ref().map(|text| text.span);
        refuse("every", span, "without `older_than` every round would replace the new nodes again")?;
    }
    let surge = budget.as_ref().and_then(|budget| budget.max_surge.as_ref()).map(|text| text.span);
    refuse("max_surge", surge, "the cluster's autoscaler creates the new nodes, not rollbook")?;
    let members = Source::Kubernetes(Nodes {
        older_than: optional(&nodes.older_than, |text| place.period(text))?,
        is_shuffled: nodes.order == Some(WrittenOrder::Random),
        are_replaced: true,
        every: optional(every, |text| place.positive_period(text))?,
        ..source(place, nodes.selector.as_ref(), &nodes.context, &nodes.control_plane)?
    });
    let anyone = KnownMembers::new(&[]);
    let per_member = Place::new(place.scope, Some(&anyone), place.need);
    let guarded = GuardedMembers::Unknown("the new nodes are not this run's members");
    let settings = WrittenRollout { fleet, scope: &None, budget, windows, around, guards, guarded };
    let rollout = rollout::rollout(library, place, name, &anyone, settings, node, &[AROUND])?;

    let default = WrittenNodeDrain::default();
    let drain = written.drain.as_ref().unwrap_or(&default);
    let policy = policy(place, &drain.empty_dir, &drain.unowned, &drain.unreachable)?;
    let deadline = optional(&drain.timeout, |text| place.positive_period(text))?.unwrap_or(DRAIN_TIMEOUT);
    let dead = optional(&drain.dead, |text| dead_step(per_member, text))?;
    let timeout = optional(&written.replacement_timeout, |text| place.positive_period(text))?;
    let own = task(Action::Approve(Approve(Template::new(OWN_NODE))), None);
    let cordon = NodeCall { context: None, node: None, verb: NodeVerb::Cordon };
    let if_alive = dead.as_ref().map(|_| Condition::new(r#"steps.dead.stdout != "dead""#));
    let sync = optional(&written.withdraw, |text| place.fixed(text))?;
    optional(&sync, flat_name)?;
    let [withdraw, enroll] = Step::handover(sync.as_ref().map(|sync| sync.value.as_str()));
    let is_own = Some(Condition::new(r#"member.own == "true""#));
    // A command that goes by the node's name would otherwise end the node's successor.
    let has_name = format!("steps.identity is undefined or {NAME_TAKEN:?} not in steps.identity.stdout");
    let identity = call(NodeCall { verb: NodeVerb::Identify, ..cordon.clone() }, REQUEST_TIMEOUT);
    let terminate = terminate(library, per_member, written.terminate.node(node))?;
    let release = Some(uncordon(&cordon).into());
    let drain = call(NodeCall { verb: NodeVerb::Drain(policy), ..cordon.clone() }, deadline);
    let list = [
        Some(Step { condition: is_own, ..Step::plain("own-node", own) }),
        Some(Step { release, ..Step::plain("cordon", call(cordon, REQUEST_TIMEOUT)) }),
        withdraw,
        dead,
        Some(Step { condition: if_alive, ..Step::plain("drain", drain) }),
        Some(Step { exports: true, ..Step::plain("identity", identity) }),
        Some(Step { condition: Some(Condition::new(has_name)), ..terminate }),
        Some(Step::plain(HEALTH_STEP, health(timeout.unwrap_or(REPLACEMENT_TIMEOUT)))),
        enroll,
    ];
    let each = Steps::in_order(list.into_iter().flatten()).map_err(|it| node.span.problem(it.to_string()))?;
    Ok(InPlace { members, last: None, each, rollout, preparation: None })
}

fn terminate(library: &mut Library, place: Place, node: &Node) -> Result<Step, Problem> {
    for field in ["name", "needs", "if", "undo", "release"] {
        let span = node.get(field).map(|value| value.span);
        refuse(field, span, "`terminate` always runs, once, and is final")?;
    }
    if node.get("ec2").is_some() {
        let WrittenTerminateEc2 { ec2, timeout, retry } = node.read()?;
        let access = aws::access(place, &ec2.region, &ec2.profile)?;
        let timeout = optional(&timeout, |text| place.positive_period(text))?.unwrap_or(REQUEST_TIMEOUT);
        let retry = optional(&retry, |retry| steps::retry(place, retry, RETRY))?.unwrap_or(RETRY);
        let action = Action::Call(Call::TerminateEc2(access.into()));
        return Ok(Step::plain(TERMINATE_STEP, Task { retry, ..task(action, Some(timeout)) }));
    }
    let reads = RefCell::default();
    let step = steps::load(library, place.in_step(&reads), TERMINATE_STEP.into(), &node.read()?, node)?;
    match reads.take().first() {
        Some(read) => Err(read.span.problem("`terminate` cannot read the output of other steps")),
        None => Ok(step),
    }
}

/// The step that asks whether the machine is stopped. Only a yes counts, so an error leaves the node to be drained.
fn dead_step(place: Place, text: &Text) -> Result<Step, Problem> {
    let (calls, span) = (Calls::default(), text.span);
    // The text is checked as the user wrote it, before it is wrapped.
    calls.call(place, WrittenCall::Run(&Spanned { value: Several::Text(text.clone()), span }), None)?;
    let script = format!("if (\n{}\n) >&2; then echo dead; else echo alive; fi", text.value);
    let action = Action::Call(calls.local(place, &Several::Text(Text { value: script, span }), span)?);
    Ok(Step { exports: true, ..Step::plain("dead", task(action, Some(REQUEST_TIMEOUT))) })
}
