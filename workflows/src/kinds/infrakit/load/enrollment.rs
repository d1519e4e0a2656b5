//! Loads an InfraKit enrollment as a sync.

use super::{Field, GoReader, fields, given, plugin::Plugin, reader::invalid};
use crate::{
    kinds::{
        infrakit::{PluginName, description, duration, template},
        sync::{BRAKES, EVERY, EntrySpec, KeySelector, Sync},
    },
    prelude::*,
    provider::{self, Dialect, ProviderRole, Tags},
};

const SOURCE_POLICY: &str = "SourceParseErrPolicy";
const ENTRY_POLICY: &str = "EnrollmentParseErrPolicy";
const OPTIONS: [&str; 6] = [
    "SourceKeySelector",
    "EnrollmentKeySelector",
    SOURCE_POLICY,
    ENTRY_POLICY,
    "SyncInterval",
    "DestroyOnTerminate",
];

/// An enrollment whose templates and options have been checked.
pub struct EnrollmentSpec {
    pub members: Source,
    instance: Plugin,
    labels: Tags,
    key: KeySelector,
    entry_key: KeySelector,
    keep_on_key_error: bool,
    hold_on_entry_key_error: bool,
    every: Period,
    destroy_on_terminate: bool,
}

impl EnrollmentSpec {
    pub fn read(reader: GoReader, properties: Field, options: Field, node: &Node) -> Result<Self, Problem> {
        let place = |field: Field| field.or(properties).unwrap_or(node).span;
        let [list, instance] = fields(properties, ["List", "Instance"])?;
        let [plugin, labels, spec, _] = fields(instance, ["Plugin", "Labels", "Properties", "Options"])?;
        let [key, entry_key, source_policy, entry_policy, every, destroy] = fields(options, OPTIONS)?;
        reader.refuse_actions(node, &[spec, key, entry_key])?;
        [spec, key, entry_key].into_iter().flatten().try_for_each(|node| check_templates(reader, node))?;

        let members = members(reader, list, place(list))?;
        let instance = Plugin::read(reader, plugin, spec, place(instance))?;
        instance.check("Instance")?;
        let (key, entry_key) = selectors(reader.text(key)?, reader.text(entry_key)?)?;

        Ok(Self {
            members,
            instance,
            labels: given(labels).map(|node| tags(reader, node)).transpose()?.unwrap_or_default(),
            key,
            entry_key,
            keep_on_key_error: is_disabled(reader.text(source_policy)?, SOURCE_POLICY, "Destroy")?,
            hold_on_entry_key_error: is_disabled(reader.text(entry_policy)?, ENTRY_POLICY, "Provision")?,
            every: optional(&every, |node| sync_interval(reader, node))?.unwrap_or(EVERY),
            destroy_on_terminate: reader.flag(destroy)?,
        })
    }

    pub fn load(self, library: &mut Library, place: Place, name: &Text) -> Result<Sync, Problem> {
        Ok(Sync {
            name: name.to_string(),
            members: self.members,
            target: provider::for_plugin(library, place, &self.instance.name, ProviderRole::Entries)?,
            dialect: Dialect::Infrakit,
            labels: self.labels,
            key: self.key,
            entry_key: self.entry_key,
            plugins: vec![PluginName(&self.instance.name).as_dependency()],
            spec: match self.instance.properties {
                Value::Null => EntrySpec::Description,
                properties => EntrySpec::Go(properties),
            },
            keep_on_key_error: self.keep_on_key_error,
            hold_on_entry_key_error: self.hold_on_entry_key_error,
            every: self.every,
            brakes: BRAKES,
            destroy_on_terminate: self.destroy_on_terminate,
            // Plugins were written for a controller that enrolls one at a time.
            max_parallel: 1,
        })
    }
}

fn check_templates(reader: GoReader, node: &Node) -> Result<(), Problem> {
    reader.visit_text(node, &[], &|text, span| {
        let fix = if reader.has_action(text, span) {
            "correct it; if it is for InfraKit's template preprocessing, render the file first"
        } else {
            "write a template over `.ID`, `.LogicalID`, `.Tags` and `.Properties`"
        };
        template::check(text).map_err(|cause| span.problem(cause).suggest(fix))
    })
}

fn members(reader: GoReader, list: Field, span: Span) -> Result<Source, Problem> {
    const FORMS: &str = "write `List: lookup/GROUP`, or a list of descriptions, which may be `[]`";
    let list = given(list).ok_or_else(|| span.problem("`List` is missing").suggest(FORMS))?;
    let Some(items) = list.items() else {
        let name = reader.string(list).map_err(|problem| problem.suggest(FORMS))?;
        let group = PluginName(&name).subtype().map(|id| Source::Group(id.to_owned()));
        return group.ok_or_else(|| span.problem(format!("`{name}` names no group")).suggest(FORMS));
    };
    let mut seen = HashSet::new();
    let member = |item: &Node| {
        fields(Some(item), description::FIELDS)?;
        let member = description::member(&reader.json(item)?).map_err(|cause| {
            invalid(item.span.problem(cause)).suggest("write `{ID: TEXT}`, with quotes round numbers")
        })?;
        if !seen.insert(member.id.clone()) {
            let problem = item.span.problem(format!("duplicate id `{}`", member.id));
            return Err(problem.suggest("list each member once"));
        }
        Ok(member)
    };
    items.iter().map(member).collect::<Result<_, _>>().map(Source::List)
}

fn sync_interval(reader: GoReader, node: &Node) -> Result<Period, Problem> {
    let zero = || node.span.problem("SyncInterval must be greater than 0").suggest("write one such as `5s`");
    duration::positive(reader.duration(node)?).ok_or_else(zero)
}

fn tags(reader: GoReader, node: &Node) -> Result<Tags, Problem> {
    let problem = invalid(node.span.problem("`Labels` is not a map of text"));
    serde_json::from_value(reader.json(node)?).map_err(|_| problem.suggest("put each value in quotes"))
}

fn selectors(key: Option<Text>, entry_key: Option<Text>) -> Result<(KeySelector, KeySelector), Problem> {
    let key = key.filter(|key| !template::is_id(key));
    if let (Some(key), None) = (&key, &entry_key) {
        let message = "without an EnrollmentKeySelector an entry's key is the ID of its source, \
            so no entry would match this key";
        return Err(key.span.problem(message).suggest("add an `EnrollmentKeySelector`, or remove this one"));
    }
    let by_source = || KeySelector::Tag(Dialect::Infrakit.source_tag().to_owned());
    let go = |text: Text| KeySelector::Go(text.value);
    Ok((key.map_or(KeySelector::Id, go), entry_key.map_or_else(by_source, go)))
}

/// Whether a policy is `Disable<action>`, rather than the default `Enable<action>`.
fn is_disabled(policy: Option<Text>, option: &str, action: &str) -> Result<bool, Problem> {
    let [enable, disable] = ["Enable", "Disable"].map(|verb| format!("{verb}{action}"));
    let Some(policy) = policy else { return Ok(false) };
    if policy.value != enable && policy.value != disable {
        let message =
            format!("{option} value '{policy}' is not supported, valid values: [{enable} {disable}]");
        return Err(policy.span.problem(message).choose(&policy, [&*enable, &*disable]));
    }
    Ok(policy.value == disable)
}
