//! Loads a sync.

use super::{
    EntrySpec, KeySelector, Sync, WrittenEnrollmentSync,
    definition::Brakes,
    written::{WrittenBrakes, WrittenOnEntryKeyError, WrittenOnKeyError},
};
use crate::{
    load::{KnownMembers, assemble, value},
    members,
    prelude::*,
    provider::{self, Dialect, ProviderRole, SpecForm, Tags},
};

pub const EVERY: Period = Period::seconds(5);
pub const BRAKES: Brakes =
    Brakes { min_members: 1, max_removals: Count::Percent(25), per: Period::seconds(600) };
const MAX_PARALLEL: u32 = 4;

pub fn load_document(
    library: &mut Library,
    document: &Document,
    includer: &Includer,
) -> Result<Definition, Problem> {
    let node = &document.node;
    let on_failure = node.get("on_failure").map(|value| value.span);
    refuse("on_failure", on_failure, "a sync retries each entry by itself")?;
    let written: WrittenEnrollmentSync = node.read()?;
    assemble(library, &header!(written, None, &None, &None), document, includer, |library, place, name| {
        Ok(Body::Sync(load(library, place, name, &written, node)?.into()))
    })
}

fn load(
    library: &mut Library,
    place: Place,
    name: &str,
    written: &WrittenEnrollmentSync,
    node: &Node,
) -> Result<Sync, Problem> {
    let members = match written.members.node(node) {
        list if list.items().is_some_and(<[_]>::is_empty) => Source::List(Vec::new()),
        other => members::load(library, place, other)?,
    };
    let target = provider::load(library, place, written.target.node(node), ProviderRole::Entries)?;
    let fleet = KnownMembers::of(&members);
    let per_member = Place::new(place.scope, Some(&fleet), place.need).stored();
    let spec = match (&written.spec, target.capabilities().spec) {
        (Some(spec), SpecForm::TargetId) => {
            let reason =
                "an `elb` target takes no `spec`: it registers each member's key on the target's `port`";
            return Err(spec.span.problem(reason).suggest("remove `spec`"));
        }
        (Some(spec), SpecForm::Address) if !is_only_an_address(spec) => {
            let problem = spec.span.problem("an HAProxy server's spec has `address`, and nothing else");
            return Err(problem.suggest("put settings such as `weight 10` in the target's `options`"));
        }
        (Some(spec), SpecForm::Free | SpecForm::Address | SpecForm::Ec2Launch) => {
            per_member.json(spec, spec.span)?
        }
        (None, SpecForm::Address) => {
            let spec = per_member.json(&json!({"address": "{{ member.address }}"}), written.target.span());
            spec.map_err(|problem| {
                problem.suggest("give each member an `address`, or say what it is with `spec: {address: …}`")
            })?
        }
        (None, SpecForm::TargetId) => match &written.key {
            Some(key) => per_member.json(&json!({"id": key.value}), key.span)?,
            None => json!({}),
        },
        (None, SpecForm::Free | SpecForm::Ec2Launch) => json!({}),
    };
    Ok(Sync {
        name: name.to_owned(),
        key: selector(per_member, &written.key, "member")?,
        entry_key: selector(place.for_entry().stored(), &written.entry_key, "entry")?,
        members: members::reread(library, place, written.members.node(node), members.clone())?,
        target,
        dialect: Dialect::Rollbook,
        labels: Tags::new(),
        spec: EntrySpec::Jinja(spec),
        keep_on_key_error: written.on_key_error == Some(WrittenOnKeyError::Keep),
        hold_on_entry_key_error: written.on_entry_key_error == Some(WrittenOnEntryKeyError::Hold),
        every: optional(&written.every, |text| place.positive_period(text))?.unwrap_or(EVERY),
        brakes: optional(&written.brakes, |written| brakes(place, written))?.unwrap_or(BRAKES),
        destroy_on_terminate: optional(&written.destroy_on_terminate, |it| place.flag(it))? == Some(true),
        max_parallel: optional(&written.max_parallel, |it| place.positive(it))?.unwrap_or(MAX_PARALLEL)
            as usize,
        plugins: Vec::new(),
    })
}

fn is_only_an_address(spec: &Value) -> bool {
    spec.as_object().is_some_and(|fields| fields.keys().eq(["address"]))
}

fn selector(place: Place, written: &Option<Text>, subject: &str) -> Result<KeySelector, Problem> {
    let Some(text) = written else { return Ok(KeySelector::Id) };
    let checked = place.check(text)?;
    if checked.value.is_some() {
        let problem = text.span.problem(format!("this gives every {subject} the same key"));
        return Err(problem.suggest(format!("write a template such as \"{{{{ {subject}.id }}}}\"")));
    }
    Ok(KeySelector::Jinja(checked.template))
}

fn brakes(place: Place, written: &WrittenBrakes) -> Result<Brakes, Problem> {
    let number = |text: &Text| value::whole_number(&place.fixed(text)?, text.span, 0..=u32::MAX);
    let least = optional(&written.min_members, number)?;
    let max_removals = optional(&written.max_removals, |text| place.count(text))?;
    if let Some(text) = &written.max_removals
        && max_removals.is_some_and(value::is_zero)
    {
        return Err(text.span.problem("`max_removals` must be at least 1").suggest("write `1` or more"));
    }
    Ok(Brakes {
        min_members: least.map_or(BRAKES.min_members, |least| least as usize),
        max_removals: max_removals.unwrap_or(BRAKES.max_removals),
        per: optional(&written.per, |text| place.positive_period(text))?.unwrap_or(BRAKES.per),
    })
}
