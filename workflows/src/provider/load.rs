//! Loads a provider, which is written in place or named.

use std::path::Path;

use super::{Backend, Provider, ProviderCapabilities, ProviderRole};
use crate::{
    aws::{self, WrittenEc2, WrittenElb},
    kinds::infrakit::PluginName,
    members::{Shape, field_name},
    prelude::*,
    steps::{self, Choice, WrittenRetry, one_of},
    syntax::{
        forms::{Either, Later},
        yaml::Content,
    },
};

pub const RETRY: Retry = Retry { attempts: 3, backoff: Period::seconds(2), ..Retry::NEVER };
const SETTLE: Period = Period::seconds(120);
const GRACE: Period = Period::seconds(10);
const HAPROXY_OPTIONS: &str = "check inter 500ms rise 2 fall 2";

/// The name of a `kind: provider` document, or a provider written in place.
pub type ProviderUse = Later<Either<Text, WrittenProvider>>;

/// What lists, creates and destroys: one of `commands`, `process`, `haproxy`, `infrakit`, `ec2` and `elb`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Provider", deny_unknown_fields)]
pub struct WrittenProvider {
    /// Only in a document of its own.
    #[schemars(extend("const" = "provider"))]
    pub kind: Option<Text>,
    /// Only in a document of its own: its name, or that of the InfraKit instance plugin that it replaces.
    pub name: Option<Text>,
    /// Your own commands.
    pub commands: Option<Spanned<WrittenCommands>>,
    /// Processes on this host. Bare text is the command.
    pub process: Option<Spanned<Short<WrittenProcess>>>,
    /// The servers of an HAProxy backend. Only as a sync's target.
    pub haproxy: Option<Spanned<WrittenHaproxy>>,
    /// An InfraKit instance plugin. Bare text is its name.
    pub infrakit: Option<Spanned<Short<WrittenPlugin>>>,
    /// EC2 instances. Only as a group's provider.
    pub ec2: Option<Spanned<WrittenEc2>>,
    /// The targets of an AWS load balancer. Bare text is the target group. Only as a sync's target.
    pub elb: Option<Spanned<Short<WrittenElb>>>,
    /// How long a listing may lag behind a change. By default, 2m. Not for `process` or `haproxy`.
    pub settle: Option<Text>,
    /// The time that one call has. By default 5m, or 15m for `elb`.
    pub timeout: Option<Text>,
    /// A number of attempts at a create or a destroy, or a policy. By default 3, with a backoff of 2s.
    pub retry: Option<Spanned<Short<WrittenRetry>>>,
    /// For `commands`: whether a create that is sent twice with one key makes one instance.
    pub deduplicates: Option<Text>,
}

/// A provider's commands. They are never templates.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Commands", deny_unknown_fields)]
pub struct WrittenCommands {
    /// Prints the members, with their `tags`.
    pub list: Spanned<Several>,
    /// Reads `{key, spec, tags, logical_id, member}` as JSON, keeps the tags, and prints the new id.
    pub create: Spanned<Several>,
    /// Destroys the one in `MEMBER_ID`.
    pub destroy: Spanned<Several>,
    /// The field of the listing that holds the id. By default `id`, `name`, `host` or `hostname`.
    pub id: Option<Text>,
}

/// Processes on this host, each with a port of its own.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Process", deny_unknown_fields)]
pub struct WrittenProcess {
    /// What each one runs. It is never a template.
    pub run: Spanned<Several>,
    /// The time between SIGTERM and SIGKILL. By default, 10s.
    pub grace: Option<Text>,
}

/// The servers of one HAProxy backend, through the runtime API.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Haproxy", deny_unknown_fields)]
pub struct WrittenHaproxy {
    /// The path of a unix socket, or `host:port`.
    pub socket: Text,
    /// The backend.
    pub backend: Text,
    /// What follows the address in `add server`. By default, `check inter 500ms rise 2 fall 2`.
    pub options: Option<Text>,
}

/// An InfraKit instance plugin.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Plugin", deny_unknown_fields)]
pub struct WrittenPlugin {
    /// Its name: `lookup` or `lookup/type`.
    pub plugin: Text,
}

/// Loads the value of `provider` or `target`.
pub fn load(
    library: &mut Library,
    place: Place,
    node: &Node,
    role: ProviderRole,
) -> Result<Provider, Problem> {
    if matches!(node.content, Content::Scalar(..)) {
        return by_name(library, place, &place.fixed(&node.read()?)?, role);
    }
    let written: WrittenProvider = node.read()?;
    for (field, text) in [("kind", &written.kind), ("name", &written.name)] {
        refuse(
            field,
            text.as_ref().map(|text| text.span),
            "only a separate provider document has `kind` and `name`",
        )?;
    }
    build(place, &written, node.span, Path::new(""), role)
}

/// The `kind: provider` document with this name.
pub fn by_name(
    library: &mut Library,
    place: Place,
    name: &Text,
    role: ProviderRole,
) -> Result<Provider, Problem> {
    named(library, place, name, role)?.ok_or_else(|| {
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
    role: ProviderRole,
) -> Result<Provider, Problem> {
    for name in [plugin, PluginName(plugin).lookup()] {
        let name = Text { value: name.to_owned(), span: plugin.span };
        if let Some(bound) = named(library, place, &name, role)? {
            return Ok(bound);
        }
    }
    Ok(unbound(plugin))
}

/// The provider for a name that no document has, which is the InfraKit plugin of that name.
pub fn unbound(name: &str) -> Provider {
    with_defaults(Backend::Infrakit { plugin: name.into() })
}

fn named(
    library: &mut Library,
    place: Place,
    name: &Text,
    role: ProviderRole,
) -> Result<Option<Provider>, Problem> {
    optional(&library.provider(name, &place.scope.folder)?, |(document, folder)| {
        build(place, &document.node.read()?, document.node.span, folder, role)
    })
}

fn with_defaults(backend: Backend) -> Provider {
    let ProviderCapabilities { lists_at_once, default_timeout, deduplicates, .. } = backend.capabilities();
    Provider {
        folder: String::new(),
        is_known_to_lag: false,
        settle: if lists_at_once { Period::default() } else { SETTLE },
        timeout: default_timeout,
        retry: RETRY,
        deduplicates,
        backend,
    }
}

fn build(
    place: Place,
    written: &WrittenProvider,
    span: Span,
    folder: &Path,
    role: ProviderRole,
) -> Result<Provider, Problem> {
    // Every field is named here, so that a new provider cannot be left out of the choices below.
    let WrittenProvider {
        kind: _,
        name: _,
        commands,
        process,
        haproxy,
        infrakit,
        ec2,
        elb,
        settle,
        timeout,
        retry,
        deduplicates,
    } = written;
    let choices = [
        ("commands", commands.as_ref().map(|map| (map.span, self::commands(place, map)))),
        ("process", process.as_ref().map(|form| (form.span, self::process(place, form)))),
        ("haproxy", haproxy.as_ref().map(|map| (map.span, self::haproxy(place, map)))),
        ("infrakit", infrakit.as_ref().map(|form| (form.span, plugin(place, form)))),
        ("ec2", ec2.as_ref().map(|map| (map.span, aws::ec2(place, map)))),
        ("elb", elb.as_ref().map(|form| (form.span, aws::elb(place, form)))),
    ];
    let with_span = |(word, choice): Choice<_>| (word, choice.map(|(span, backend)| (span, (span, backend))));
    let (backend_span, backend) = one_of("kind of provider", span, choices.map(with_span))?;
    let default = with_defaults(backend?);
    let ProviderCapabilities { keyword, only_role, lists_at_once, channel, .. } = default.capabilities();
    let misuse = |fault| backend_span.problem(format!("`{keyword}` makes {fault}"));
    match (only_role, role) {
        (Some(ProviderRole::Entries), ProviderRole::Instances) => {
            let problem = misuse("no instances, so it cannot be a group's provider");
            return Err(problem.suggest("make it the `target` of a sync with `members: {group: NAME}`"));
        }
        (Some(ProviderRole::Instances), ProviderRole::Entries) => {
            let problem = misuse("instances, so it cannot be a sync's target");
            return Err(problem.suggest("for a load balancer's targets, use `elb`"));
        }
        _ => {}
    }
    if lists_at_once {
        refuse("settle", settle.as_ref().map(|text| text.span), "this provider's listing never lags")?;
    }
    if channel != Channel::Command {
        refuse(
            "deduplicates",
            deduplicates.as_ref().map(|text| text.span),
            "it only applies to a provider with `commands`",
        )?;
    }
    Ok(Provider {
        folder: folder.to_string_lossy().into_owned(),
        settle: optional(settle, |text| place.period(text))?.unwrap_or(default.settle),
        is_known_to_lag: settle.is_some(),
        timeout: optional(timeout, |text| place.positive_period(text))?.unwrap_or(default.timeout),
        retry: optional(retry, |retry| steps::retry(place, retry, RETRY))?.unwrap_or(RETRY),
        deduplicates: optional(deduplicates, |text| place.flag(text))?.unwrap_or(default.deduplicates),
        backend: default.backend,
    })
}

fn commands(place: Place, written: &WrittenCommands) -> Result<Backend, Problem> {
    place.scope.check_listing(&written.list)?;
    Ok(Backend::Commands {
        list: steps::local_command(place, &written.list, written.list.span)?,
        create: steps::local_command(place, &written.create, written.create.span)?,
        destroy: steps::local_command(place, &written.destroy, written.destroy.span)?,
        shape: Shape {
            id: optional(&written.id, |text| Ok(field_name(&place.fixed(text)?)))?,
            ..Shape::default()
        },
    })
}

fn process(place: Place, written: &Short<WrittenProcess>) -> Result<Backend, Problem> {
    let (command, grace) = match written {
        Short::Text(text) => (steps::local_command(place, &Several::Text(text.clone()), text.span)?, None),
        Short::Map(map) => (
            steps::local_command(place, &map.run, map.run.span)?,
            optional(&map.grace, |text| place.period(text))?,
        ),
    };
    Ok(Backend::Process { command, grace: grace.unwrap_or(GRACE) })
}

fn haproxy(place: Place, written: &WrittenHaproxy) -> Result<Backend, Problem> {
    let backend = place.non_empty(&written.backend)?;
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
        socket: place.non_empty(&written.socket)?.value,
        backend: backend.value,
        options: options.as_deref().unwrap_or(HAPROXY_OPTIONS).trim().to_owned(),
    })
}

fn plugin(place: Place, written: &Short<WrittenPlugin>) -> Result<Backend, Problem> {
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
