//! Kubernetes nodes: as members, and in the `cordon` and `drain` steps.

use super::{DrainPolicy, Namespaces, NodeCall, NodeVerb, Nodes};
use crate::{
    load::Settings,
    prelude::*,
    steps::{Gate, Pass, REQUEST_TIMEOUT},
    syntax::template::truth_of,
};

pub const DRAIN_TIMEOUT: Period = Period::seconds(600);
/// The options of a drain, for resources that have no field for them.
pub const DRAIN_SETTINGS: [&str; 3] = ["drain_empty_dir", "drain_unowned", "drain_unreachable"];
const POLL_INTERVAL: Period = Period::seconds(1);
const POLL_TIMEOUT: Period = Period::seconds(30);

/// What a drain does with a node that has stopped reporting.
#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "Unreachable", rename_all = "snake_case")]
pub enum WrittenUnreachable {
    /// Wait until the deadline, and then for a person.
    Wait,
    /// Take it as drained, although its pods may still be running.
    Skip,
}

/// A `cordon` or a `drain` step in full.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename = "NodeStep", deny_unknown_fields)]
pub struct WrittenNodeStep {
    /// The node's name. By default, the member's id.
    pub node: Option<Text>,
    /// The kubeconfig's context. By default that of the members, or else the current one.
    pub context: Option<Text>,
    /// For `drain`: `true`, or the namespaces whose pods may lose their emptyDir volumes.
    pub empty_dir: Option<Several>,
    /// For `drain`: `true`, or the namespaces whose pods may go although no controller brings them back.
    pub unowned: Option<Several>,
    /// For `drain`: what to do with a node that has stopped reporting. By default, `wait`.
    pub unreachable: Option<WrittenUnreachable>,
}

/// Loads a source of nodes that are changed in place.
pub fn source(
    place: Place,
    selector: Option<&Text>,
    context: &Option<Text>,
    control_plane: &Option<Text>,
) -> Result<Nodes, Problem> {
    Ok(Nodes {
        context: optional(context, |text| Ok(place.non_empty(text)?.value))?,
        selector: optional(&selector, |text| Ok(place.fixed(text)?.value))?.unwrap_or_default(),
        control_plane: optional(control_plane, |text| place.flag(text))?.unwrap_or(false),
        ..Nodes::default()
    })
}

/// Loads the action of a `cordon` step, or of a `drain` step.
pub fn action(
    place: Place,
    written: &Spanned<Short<WrittenNodeStep>>,
    is_drain: bool,
) -> Result<NodeCall, Problem> {
    let default = WrittenNodeStep::default();
    let (node, options) = match &written.value {
        Short::Text(text) if truth_of(text) == Some(false) => {
            let problem = text.span.problem("this takes `true` or a node's name");
            return Err(problem.suggest("to skip the step, use `if`"));
        }
        Short::Text(text) => (Some(text).filter(|text| truth_of(text).is_none()), &default),
        Short::Map(options) => (options.node.as_ref(), &**options),
    };
    if node.is_none() && place.fleet.is_none() {
        let problem = written.span.problem("this step does not run for a member, so it must name a node");
        return Err(problem.suggest("write the node's name"));
    }
    let policy = policy(place, &options.empty_dir, &options.unowned, &options.unreachable)?;
    if !is_drain && policy != DrainPolicy::default() {
        refuse(
            "cordon",
            Some(written.span),
            "`empty_dir`, `unowned` and `unreachable` only apply to `drain`",
        )?;
    }
    Ok(NodeCall {
        context: optional(&options.context, |text| Ok(place.non_empty(text)?.value))?,
        node: optional(&node, |text| place.visible().template(text))?,
        verb: if is_drain { NodeVerb::Drain(policy) } else { NodeVerb::Cordon },
    })
}

pub fn policy(
    place: Place,
    empty_dir: &Option<Several>,
    unowned: &Option<Several>,
    unreachable: &Option<WrittenUnreachable>,
) -> Result<DrainPolicy, Problem> {
    let namespaces = |written: &Option<Several>| {
        let names = written.iter().flat_map(Several::as_slice).map(|text| place.non_empty(text));
        let names = names.collect::<Result<Vec<_>, _>>()?;
        Ok::<_, Problem>(match (written, names.first().and_then(|name| truth_of(name))) {
            (Some(Several::Text(_)), Some(true)) => Namespaces::All,
            (Some(Several::Text(_)), Some(false)) => Namespaces::default(),
            _ => Namespaces::Only(names.into_iter().map(|name| name.value).collect()),
        })
    };
    let skip_unreachable = *unreachable == Some(WrittenUnreachable::Skip);
    Ok(DrainPolicy { empty_dir: namespaces(empty_dir)?, unowned: namespaces(unowned)?, skip_unreachable })
}

impl DrainPolicy {
    /// Reads [`DRAIN_SETTINGS`]. Namespaces are separated by commas.
    pub(crate) fn from_settings(settings: &Settings) -> Result<Self, Problem> {
        let [empty_dir, unowned, unreachable] = DRAIN_SETTINGS.map(|name| settings.get(name));
        let namespaces = |text: &Text| match truth_of(text) {
            Some(true) => Namespaces::All,
            Some(false) => Namespaces::default(),
            None => Namespaces::Only(text.split(',').map(|name| name.trim().to_owned()).collect()),
        };
        if let Some(text) = unreachable.filter(|text| !["wait", "skip"].contains(&text.value.as_str())) {
            let problem = text.span.problem(format!("`drain_unreachable` cannot be `{text}`"));
            return Err(problem.choose(text, ["wait", "skip"]));
        }
        Ok(Self {
            empty_dir: empty_dir.map(namespaces).unwrap_or_default(),
            unowned: unowned.map(namespaces).unwrap_or_default(),
            skip_unreachable: unreachable.is_some_and(|text| text.value.as_str() == "skip"),
        })
    }
}

/// A task that is not retried, and is safe to repeat if its outcome is unknown.
pub fn task(action: Action, timeout: Option<Period>) -> Task {
    Task { action, timeout, retry: Retry::NEVER, on_unknown: OnUnknown::Repeat }
}

pub fn call(call: NodeCall, timeout: Period) -> Task {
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
