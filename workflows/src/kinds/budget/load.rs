//! A standing budget as users write it, and its loader.

use super::{StandingBudget, definition::SUFFIX};
use crate::{
    kubernetes,
    load::{KnownMembers, assemble, value},
    members::{self, WrittenMembers},
    prelude::*,
    rollout::max_per,
    steps::{Calls, REQUEST_TIMEOUT, WrittenGate, WrittenHttp, WrittenSsh, http, one_of, run, ssh},
    syntax::forms::Named,
};

const ALLOW_TIMEOUT: Period = Period::seconds(30);

document! {
    "budget", "StandingBudget",
    /// A limit that every run and every permit that touches one of its members obeys.
    pub struct WrittenStandingBudget {
        /// A list of ids or of maps with an id, or where to get one.
        pub members: WrittenMembers,
        /// Keeps its members apart from others with the same ids. By default an id names one machine in the whole store.
        pub scope: Option<Text>,
        /// Members that may be out or down at once. By default 1, or all beside `max_per`. A share rounds down.
        pub max_unavailable: Option<Text>,
        /// In place of `max_unavailable`, the members that must stay in service. A share rounds up.
        pub min_available: Option<Text>,
        /// For a field, the members with one value of it that may be out or down at once, as in `{shard: 1}`.
        pub max_per: Option<Spanned<Named<Text>>>,
        /// The gate whose poll tells whether a member is up. A member that is given back must pass all of it.
        pub health: Option<Spanned<WrittenGate>>,
        /// The service's own veto. It is asked for one member at a time, and anything but success is a refusal.
        pub allow: Option<Spanned<WrittenAllow>>,
        /// How `ssh` reaches a member.
        pub ssh: Option<Spanned<WrittenSsh>>,
        /// Runs every command over ssh through `sudo`: `true` for root, or a user.
        pub sudo: Option<Text>,
    }
}

/// One of `run`, `ssh` and `http`. A command gets the ids that are out or down in `MEMBERS_OUT`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Allow", deny_unknown_fields)]
pub struct WrittenAllow {
    /// A command on the host that asks for the permit.
    pub run: Option<Spanned<Several>>,
    /// Shell text on the member, or on `host`.
    pub ssh: Option<Text>,
    /// A request.
    pub http: Option<Spanned<Short<WrittenHttp>>>,
    /// The host for `ssh`.
    pub host: Option<Text>,
    /// The time that it has. By default, 30s.
    pub timeout: Option<Text>,
}

pub fn load_document(
    library: &mut Library,
    document: &Document,
    includer: &Includer,
) -> Result<Definition, Problem> {
    let node = &document.node;
    let written: WrittenStandingBudget = node.read()?;
    if let Includer::Parent { target, .. } = includer {
        return Err(target.problem("a budget cannot be a step").suggest("store it with `rollbook submit`"));
    }
    refuse(
        "schedule",
        written.schedule.as_ref().map(|it| it.span),
        "a budget is in force until it is cancelled",
    )?;
    let definition = assemble(
        library,
        &header!(written, None, &written.ssh, &written.sudo),
        document,
        includer,
        |library, place, name| {
            let name = value::flat_name(&Text {
                value: name.into(),
                span: written.name.as_ref().unwrap_or(&written.kind).span,
            })?;
            Ok(Body::Budget(load(library, place, name, &written, node)?.into()))
        },
    )?;
    // The run has a name of its own, so that it is not taken for a rollout of the same service.
    Ok(Definition { name: format!("{}{SUFFIX}", definition.name), ..definition })
}

fn load(
    library: &mut Library,
    place: Place,
    name: String,
    written: &WrittenStandingBudget,
    node: &Node,
) -> Result<StandingBudget, Problem> {
    let members = members::load(library, place, written.members.node(node))?;
    let fleet = KnownMembers::of(&members);
    let (per_member, calls) = (Place::new(place.scope, Some(&fleet), place.need), Calls::default());
    if written.max_unavailable.is_some() {
        refuse(
            "min_available",
            written.min_available.as_ref().map(|text| text.span),
            "`max_unavailable` is set",
        )?;
    }
    let usual = if written.max_per.is_some() { Count::Percent(100) } else { Count::Number(1) };
    let health = optional(&written.health, |gate| {
        refuse("after_update", gate.after_update.as_ref().map(|text| text.span), "a budget updates nothing")?;
        let (action, timeout) = calls.gate(per_member, gate, None)?;
        Ok(Task { action, timeout: Some(timeout), retry: Retry::NEVER, on_unknown: OnUnknown::Repeat })
    })?;
    let allow = optional(&written.allow, |allow| {
        let call = one_of("action", allow.span, [run(&allow.run), ssh(&allow.ssh), http(&allow.http)])?;
        let timeout = optional(&allow.timeout, |text| place.positive_period(text))?.unwrap_or(ALLOW_TIMEOUT);
        Ok((calls.call(per_member, call, allow.host.as_ref())?, timeout))
    })?;
    Ok(StandingBudget {
        name,
        scope: optional(&written.scope, |text| value::name(&place.fixed(text)?, text.span))?,
        max_unavailable: optional(&written.max_unavailable, |text| place.count(text))?.unwrap_or(usual),
        min_available: optional(&written.min_available, |text| place.count(text))?,
        max_per: optional(&written.max_per, |written| max_per(place, &fleet, written))?.unwrap_or_default(),
        health: health.or_else(|| members.nodes().map(|_| kubernetes::health(REQUEST_TIMEOUT))),
        allow,
        members: members.clone(),
    })
}
