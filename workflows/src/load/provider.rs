//! Providers, written in place or named.

use std::path::Path;

use rollbook_engine::{Period, Retry};

use super::{
    aws,
    call::{self, REQUEST_TIMEOUT, one_of},
    forms::{Several, Short, Text},
    library::Library,
    scope::Place,
    step, syntax,
    value::{optional, refuse},
};
use crate::{
    definition::{Backend, Provider},
    infrakit::PluginName,
    member::{Shape, field_name},
    source::{Problem, Span},
    yaml::{Content, Node},
};

pub const RETRY: Retry = Retry { attempts: 3, backoff: Period::seconds(2), ..Retry::NEVER };
const SETTLE: Period = Period::seconds(120);
/// A target group's deregistration delay is 5 minutes unless it has been changed.
const ELB_TIMEOUT: Period = Period::seconds(900);
const GRACE: Period = Period::seconds(10);
const HAPROXY_OPTIONS: &str = "check inter 500ms rise 2 fall 2";

/// What a provider is asked to hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Holds {
    Instances,
    Entries,
}

/// Lowers the value of `provider` or `target`.
pub fn lower(library: &mut Library, place: Place, node: &Node, holds: Holds) -> Result<Provider, Problem> {
    if matches!(node.content, Content::Scalar(..)) {
        return by_name(library, place, &place.fixed(&node.read()?)?, holds);
    }
    let written: syntax::Provider = node.read()?;
    for (field, text) in [("kind", &written.kind), ("name", &written.name)] {
        refuse(field, text.as_ref().map(|text| text.span), "this provider is not a document of its own")?;
    }
    build(place, &written, node.span, Path::new(""), holds)
}

/// The `kind: provider` document with this name.
pub fn by_name(library: &mut Library, place: Place, name: &Text, holds: Holds) -> Result<Provider, Problem> {
    named(library, place, name, holds)?.ok_or_else(|| {
        let problem = name.span.problem(format!("there is no provider named `{name}`"));
        problem.choose(name, library.names("provider", name.span)).or_suggest(format!(
            "add a document with `kind: provider` and `name: {name}`, after `---` or with `--with`"
        ))
    })
}

/// The provider for an InfraKit file's instance plugin: a document that is named after it, or else the plugin.
pub fn for_plugin(
    library: &mut Library,
    place: Place,
    plugin: &Text,
    holds: Holds,
) -> Result<Provider, Problem> {
    for name in [plugin, PluginName(plugin).lookup()] {
        if let Some(bound) =
            named(library, place, &Text { value: name.to_owned(), span: plugin.span }, holds)?
        {
            return Ok(bound);
        }
    }
    Ok(with_defaults(Backend::Infrakit { plugin: plugin.to_string() }))
}

fn named(
    library: &mut Library,
    place: Place,
    name: &Text,
    holds: Holds,
) -> Result<Option<Provider>, Problem> {
    optional(&library.provider(name, &place.scope.folder)?, |(document, way)| {
        build(place, &document.node.read()?, document.node.span, way, holds)
    })
}

/// Whether it is its own record, so that a listing never lags and a key is never used twice.
fn is_exact(backend: &Backend) -> bool {
    matches!(backend, Backend::Process { .. } | Backend::Haproxy { .. })
}

fn with_defaults(backend: Backend) -> Provider {
    let is_exact = is_exact(&backend);
    Provider {
        folder: String::new(),
        is_known_to_lag: false,
        settle: if is_exact { Period::default() } else { SETTLE },
        timeout: if matches!(backend, Backend::Elb(_)) { ELB_TIMEOUT } else { REQUEST_TIMEOUT },
        retry: RETRY,
        deduplicates: is_exact || matches!(backend, Backend::Ec2(_) | Backend::Elb(_)),
        backend,
    }
}

fn build(
    place: Place,
    written: &syntax::Provider,
    span: Span,
    folder: &Path,
    holds: Holds,
) -> Result<Provider, Problem> {
    let choices = [
        ("commands", written.commands.as_ref().map(|map| (map.span, commands(place, map)))),
        ("process", written.process.as_ref().map(|form| (form.span, process(place, form)))),
        ("haproxy", written.haproxy.as_ref().map(|map| (map.span, haproxy(place, map)))),
        ("infrakit", written.infrakit.as_ref().map(|form| (form.span, plugin(place, form)))),
        ("ec2", written.ec2.as_ref().map(|map| (map.span, aws::ec2(place, map)))),
        ("elb", written.elb.as_ref().map(|form| (form.span, aws::elb(place, form)))),
    ];
    let default = with_defaults(one_of("kind of provider", span, choices)??);
    let haproxy = written.haproxy.as_ref().map(|map| ("haproxy", map.span));
    let balancer = haproxy.or(written.elb.as_ref().map(|form| ("elb", form.span)));
    if let Some((word, span)) = balancer.filter(|_| holds == Holds::Instances) {
        let problem =
            span.problem(format!("`{word}` makes no instances, so it cannot be a group's provider"));
        return Err(problem.suggest("make it the `target` of a sync with `members: {group: NAME}`"));
    }
    if let Some(ec2) = written.ec2.as_ref().filter(|_| holds == Holds::Entries) {
        let problem = ec2.span.problem("`ec2` makes instances, so it cannot be a sync's target");
        return Err(problem.suggest("for a load balancer's targets, use `elb`"));
    }
    let place_of = |field: &Option<Text>| field.as_ref().map(|text| text.span);
    if is_exact(&default.backend) {
        refuse("settle", place_of(&written.settle), "this provider's listing never lags")?;
    }
    if written.commands.is_none() {
        refuse("deduplicates", place_of(&written.deduplicates), "it goes with `commands`")?;
    }
    Ok(Provider {
        folder: folder.to_string_lossy().into_owned(),
        settle: optional(&written.settle, |text| place.period(text))?.unwrap_or(default.settle),
        is_known_to_lag: written.settle.is_some(),
        timeout: optional(&written.timeout, |text| place.lasting(text))?.unwrap_or(default.timeout),
        retry: optional(&written.retry, |retry| step::retry(place, retry, RETRY))?.unwrap_or(RETRY),
        deduplicates: optional(&written.deduplicates, |text| place.flag(text))?
            .unwrap_or(default.deduplicates),
        backend: default.backend,
    })
}

fn commands(place: Place, written: &syntax::Commands) -> Result<Backend, Problem> {
    Ok(Backend::Commands {
        list: call::command(&written.list, written.list.span)?,
        create: call::command(&written.create, written.create.span)?,
        destroy: call::command(&written.destroy, written.destroy.span)?,
        shape: Shape {
            id: optional(&written.id, |text| Ok(field_name(&place.fixed(text)?)))?,
            ..Shape::default()
        },
    })
}

fn process(place: Place, written: &Short<syntax::Process>) -> Result<Backend, Problem> {
    let (command, grace) = match written {
        Short::Text(text) => (call::command(&Several::Text(text.clone()), text.span)?, None),
        Short::Map(map) => {
            (call::command(&map.run, map.run.span)?, optional(&map.grace, |text| place.period(text))?)
        }
    };
    Ok(Backend::Process { command, grace: grace.unwrap_or(GRACE) })
}

fn haproxy(place: Place, written: &syntax::Haproxy) -> Result<Backend, Problem> {
    let backend = place.filled(&written.backend)?;
    if !backend.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c)) {
        let problem = backend.span.problem(format!("`{backend}` is not the name of an HAProxy backend"));
        return Err(problem.suggest("use letters, digits, `-`, `_`, `.` and `:`"));
    }
    let options = optional(&written.options, |text| place.fixed(text))?;
    if let Some(options) = options.as_ref().filter(|options| options.trim().contains([';', '\n'])) {
        let problem = options.span.problem("a `;` or a line break would end HAProxy's command");
        return Err(problem.suggest("write the options on one line, with spaces between them"));
    }
    Ok(Backend::Haproxy {
        socket: place.filled(&written.socket)?.value,
        backend: backend.value,
        options: options.as_deref().unwrap_or(HAPROXY_OPTIONS).trim().to_owned(),
    })
}

fn plugin(place: Place, written: &Short<syntax::Plugin>) -> Result<Backend, Problem> {
    let name = place.fixed(match written {
        Short::Text(name) => name,
        Short::Map(map) => &map.plugin,
    })?;
    if !PluginName(&name).is_valid() {
        let problem = name.span.problem(format!("`{name}` is not the name of a plugin"));
        return Err(problem.suggest("write `lookup` or `lookup/type`"));
    }
    Ok(Backend::Infrakit { plugin: name.value })
}
