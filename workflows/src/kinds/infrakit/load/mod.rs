//! Loads InfraKit's documents as groups and syncs.
//!
//! | Shape | Layout |
//! |---|---|
//! | A group | `{ID, Properties}` |
//! | A manager's entry | `{Plugin, Properties: {ID, Properties}}` |
//! | A spec | `{kind: group or enrollment, metadata, properties, options}` |
//!
//! A list of them is a workflow that runs each in turn.

mod enrollment;
mod file;
mod group;
mod plugin;
mod reader;

pub(crate) use self::file::{documents, is_infrakit, label};
use self::{
    enrollment::EnrollmentSpec,
    file::KINDS,
    group::GroupSpec,
    reader::{Field, GoReader, fields, given, items},
};
use super::PluginName;
use crate::{
    kinds::workflow::Workflow,
    load::{DocumentScope, value},
    prelude::*,
    steps,
};

/// One group or enrollment of a file.
struct NamedSpec {
    /// A group's ID, or an enrollment's whole name.
    id: Text,
    /// The `metadata.name` of a spec.
    name: Option<Text>,
    /// The specs that it depends on, each as an optional kind and a name.
    depends: Vec<(Option<Text>, Text)>,
    body: SpecBody,
}

enum SpecBody {
    Group(GroupSpec),
    Enrollment(EnrollmentSpec),
}

pub fn load_document(
    library: &mut Library,
    document: &Document,
    includer: &Includer,
) -> Result<Definition, Problem> {
    if let Some((name, _, span)) = includer.params(document.node.span).first() {
        let problem = span.problem(format!("an InfraKit document has no params, so `{name}` cannot be set"));
        return Err(problem.suggest("write the value in the document"));
    }
    let scope = DocumentScope { folder: document.folder.clone(), ..DocumentScope::default() };
    load_specs(library, scope.top_level(), &document.node, &document.label)
}

/// Loads one spec, or a list of specs as a workflow. Only the workflow takes its name from `label`.
fn load_specs(library: &mut Library, place: Place, node: &Node, label: &str) -> Result<Definition, Problem> {
    let source = library.source(node.span);
    let nodes = node.items().unwrap_or(std::slice::from_ref(node));
    let items = nodes.iter().map(|node| NamedSpec::read(GoReader::new(source, node), node));
    let items = match <[NamedSpec; 1]>::try_from(items.collect::<Result<Vec<_>, _>>()?) {
        Ok([only]) => return only.load(library, place),
        Err(several) => in_order(several)?,
    };
    library.count_steps(items.len(), node.span)?;
    library.refuse_depth(node.span)?;
    let mut steps: Vec<Step> = Vec::new();
    for item in items {
        let kind = item.kind();
        let definition = item.load(library, place)?;
        let is_taken = steps.iter().any(|step| step.name == definition.name);
        let name = if is_taken { format!("{}-{kind}", definition.name) } else { definition.name.clone() };
        let mut step = Step::plain(&name, steps::inline(definition, None));
        step.needs.extend(steps.last().map(|before| before.name.clone()));
        steps.push(step);
    }
    let steps = Steps::try_from(steps).map_err(|error| node.span.problem(error.to_string()))?;
    let body = Body::Workflow(Workflow::sequential(steps).into());
    Ok(Definition::bare(value::name(label, node.span)?, body))
}

impl NamedSpec {
    fn read(reader: GoReader, node: &Node) -> Result<Self, Problem> {
        if file::field(node, "kind").is_some() {
            return Self::read_spec(reader, node);
        }
        reader.refuse_actions(node, &[])?;
        let group = match file::field(node, "Plugin") {
            Some(_) => fields(Some(node), ["Plugin", "Properties"])?[1],
            None => Some(node),
        };
        let [id, properties] = fields(group, ["ID", "Properties"])?;
        let id = group_id(reader.text(id)?, id.unwrap_or(node).span)?;
        let body = SpecBody::Group(GroupSpec::read(reader, properties, node.span)?);
        Ok(Self { id, name: None, depends: Vec::new(), body })
    }

    fn read_spec(reader: GoReader, node: &Node) -> Result<Self, Problem> {
        let names = ["kind", "metadata", "properties", "options", "depends", "template", "version"];
        let [kind, metadata, properties, options, depends, template, _] = fields(Some(node), names)?;
        let kind = reader.string(kind.unwrap_or(node))?;
        if let Some(template) = given(template) {
            let problem = template.span.problem("`template` is not supported");
            return Err(problem.suggest("render it, and write the result under `properties`"));
        }
        let [name, id, _] = fields(metadata, ["name", "id", "tags"])?;
        let named_at = name.or(metadata).unwrap_or(node).span;
        let name = reader.text(name)?;
        let (id, body) = match &*kind {
            "group" => {
                reader.refuse_actions(node, &[])?;
                let segment = name.as_ref().map(|name| Text {
                    value: name.split('/').nth(1).unwrap_or(name).to_owned(),
                    span: name.span,
                });
                let id = group_id(reader.text(id)?.or(segment), named_at)?;
                (id, SpecBody::Group(GroupSpec::read(reader, properties, node.span)?))
            }
            "enrollment" => {
                let unnamed =
                    || named_at.problem("an enrollment needs a name").suggest("add `metadata: {name: NAME}`");
                let name = name.clone().ok_or_else(unnamed)?;
                (name, SpecBody::Enrollment(EnrollmentSpec::read(reader, properties, options, node)?))
            }
            _ => return Err(kind.span.problem(format!("unknown kind `{kind}`")).choose(&kind, KINDS)),
        };
        Ok(Self { id, name, depends: dependencies(reader, depends)?, body })
    }

    fn kind(&self) -> &'static str {
        if matches!(self.body, SpecBody::Group(_)) { "group" } else { "enrollment" }
    }

    fn is(&self, kind: Option<&str>, name: &str) -> bool {
        let is_named = *self.id == *name
            || self.name.as_deref() == Some(name)
            || matches!(self.body, SpecBody::Group(_)) && PluginName(name).subtype() == Some(&self.id);
        is_named && kind.is_none_or(|kind| kind == self.kind())
    }

    fn load(self, library: &mut Library, place: Place) -> Result<Definition, Problem> {
        let name = value::flat_name(&self.id)?;
        let body = match self.body {
            SpecBody::Group(group) => Body::Group(group.load(library, place, &self.id)?.into()),
            SpecBody::Enrollment(enrollment) => Body::Sync(enrollment.load(library, place, &self.id)?.into()),
        };
        Ok(Definition::bare(name, body))
    }
}

fn group_id(id: Option<Text>, span: Span) -> Result<Text, Problem> {
    let blank =
        || span.problem("Group ID must not be blank").suggest("give it an `ID`, or a `metadata.name`");
    id.filter(|id| !id.is_empty()).ok_or_else(blank)
}

fn dependencies(reader: GoReader, depends: Field) -> Result<Vec<(Option<Text>, Text)>, Problem> {
    let read = |node: &Node| {
        let [kind, name, bind] = fields(Some(node), ["kind", "name", "bind"])?;
        let has_content = |bind: &&Node| bind.entries().is_none_or(|entries| !entries.is_empty());
        if let Some(bind) = given(bind).filter(has_content) {
            let problem = bind.span.problem("`bind` is not supported");
            return Err(problem.suggest("write the values where they are used"));
        }
        let unnamed = || node.span.problem("a dependency needs a `name`").suggest("add `name:`");
        Ok((reader.text(kind)?, reader.text(name)?.ok_or_else(unnamed)?))
    };
    items(depends)?.iter().map(read).collect()
}

/// Sorts the specs so that each follows its dependencies, and an enrollment follows its group. Otherwise the file's
/// order is kept.
fn in_order(items: Vec<NamedSpec>) -> Result<Vec<NamedSpec>, Problem> {
    let find = |kind: Option<&str>, name: &str| items.iter().position(|item| item.is(kind, name));
    let mut needs = Vec::new();
    for (index, item) in items.iter().enumerate() {
        if items[..index].iter().any(|other| other.kind() == item.kind() && *other.id == *item.id) {
            let problem = item.id.span.problem(format!("the {} `{}` is given twice", item.kind(), item.id));
            return Err(problem.suggest("rename or remove one of the two"));
        }
        let named = item.depends.iter().map(|(kind, name)| {
            find(kind.as_deref(), name).ok_or_else(|| {
                let what = kind.as_deref().unwrap_or("group or enrollment");
                let others = items.iter().filter(|other| other.id.span != item.id.span);
                let problem = name.span.problem(format!("this file has no {what} `{name}`"));
                problem.choose(name, others.map(|other| &*other.id))
            })
        });
        let mut own: Vec<usize> = named.collect::<Result<_, _>>()?;
        if let SpecBody::Enrollment(EnrollmentSpec { members: Source::Group(id), .. }) = &item.body {
            own.extend(find(Some("group"), id));
        }
        needs.push(own);
    }
    let mut waiting: Vec<Option<NamedSpec>> = items.into_iter().map(Some).collect();
    let mut ordered = Vec::new();
    while let Some(next) = (0..waiting.len())
        .find(|&index| waiting[index].is_some() && needs[index].iter().all(|&need| waiting[need].is_none()))
    {
        ordered.extend(waiting[next].take());
    }
    let Some(NamedSpec { id, .. }) = waiting.iter().flatten().next() else { return Ok(ordered) };
    let problem = id.span.problem(format!("`{id}` waits for dependencies that form a cycle"));
    Err(problem.suggest("remove one of the `depends`"))
}
