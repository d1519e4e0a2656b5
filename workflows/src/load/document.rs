//! Picks the loader for a document's kind, and loads the fields that all kinds share.

use std::path::Path;

use super::{
    DocumentScope, Setting, library::relative_path, manifest, notify::notify, scope::SshSettings, value,
};
use crate::{
    header::Header,
    kinds::{LOADERS, infrakit, schedule},
    members::variable_name,
    prelude::*,
    steps::WrittenSsh,
    syntax::{
        forms::Named,
        template::{Need, Root, is_literal, mentions},
    },
};

pub type WrittenParams = Spanned<Named<Option<Text>>>;

pub fn load_document(
    library: &mut Library,
    document: &Document,
    includer: Includer,
) -> Result<Definition, Problem> {
    let node = &document.node;
    if infrakit::is_infrakit(node) {
        return infrakit::load_document(library, document, &includer);
    }
    if node.items().is_some_and(|plays| plays.iter().any(|play| play.get("hosts").is_some())) {
        let fix = "start from `rollbook init`: a play is a `kind: rolling-update`, with `members` for `hosts` and `each` for `tasks`";
        return Err(node.span.problem("this is an Ansible playbook, not a definition").suggest(fix));
    }
    let add_kind = "start with `kind: workflow`, `kind: rolling-update` or `kind: enrollment-sync`";
    node.entries().ok_or_else(|| node.expected("a definition").suggest(add_kind))?;
    let kind: Text =
        node.get("kind").ok_or_else(|| node.span.problem("`kind` is missing").suggest(add_kind))?.read()?;
    if let Some((_, loader)) = LOADERS.iter().find(|(word, _)| **word == *kind) {
        return loader(library, document, &includer);
    }
    if matches!(&*kind, "ConfigMap" | "Namespace") {
        let problem = kind.span.problem(format!("a {kind} is not a definition that can run"));
        return Err(problem.suggest("give it with `--with`, beside an InstanceGroup"));
    }
    if manifest::is_instance_class(node) {
        let problem = kind.span.problem("an instance class is not a definition that can run");
        return Err(problem.suggest("give it with `--with`, beside a NodeGroup"));
    }
    if &*kind == "provider" {
        let fix = "name it as a group's `provider` or a sync's `target`, and put it after that definition or give it with `--with`";
        return Err(kind.span.problem("a provider is not a definition that can run").suggest(fix));
    }
    let kinds = LOADERS.iter().map(|(word, _)| *word);
    Err(kind.span.problem(format!("unknown kind `{kind}`")).choose(&kind, kinds))
}

pub fn assemble(
    header: &Header,
    document: &Document,
    includer: &Includer,
    body: impl FnOnce(Place, &str) -> Result<Body, Problem>,
) -> Result<Definition, Problem> {
    let parent = if let Includer::Parent { place, .. } = includer { Some(place) } else { None };
    let mut scope = DocumentScope { folder: document.folder.clone(), ..DocumentScope::default() };
    bind_params(&mut scope, header, includer)?;
    scope.secrets =
        header.secrets.iter().flat_map(Several::as_slice).map(value::variable).collect::<Result<_, _>>()?;
    scope.ssh = ssh_settings(header, parent.map(|place| place.scope), &scope.folder);

    let need = parent.map_or(Need::Always, |place| place.need);
    let place = Place::new(&scope, parent.and_then(|place| place.fleet), need);
    let name = match header.name {
        Some(name) => value::name(&place.fixed(name)?, name.span)?,
        None => value::name(&document.label, header.kind.span)?,
    };
    let body = body(place, &name)?;
    if !scope.uses_ssh.get() {
        refuse("ssh", header.ssh.as_ref().map(|ssh| ssh.span), "no step or gate goes over ssh")?;
        refuse("sudo", header.sudo.as_ref().map(|sudo| sudo.span), "no step or gate goes over ssh")?;
    } else if let Some(parent) = parent {
        parent.scope.uses_ssh.set(true);
    }
    let secrets = all_secrets(&scope.secrets, &body);
    let schedule_span = header.schedule.as_ref().map(|schedule| schedule.span);
    if body.loops() {
        refuse("schedule", schedule_span, "this run never ends, and looks as often as `every` says")?;
    }
    if parent.is_some() {
        refuse("schedule", schedule_span, "a child runs when its step does")?;
        let notify_span = header.notify.as_ref().map(|notify| notify.span);
        refuse("notify", notify_span, "the parent's `notify` covers its children")?;
    }
    let schedule = optional(header.schedule, |written| schedule::schedule(place, written))?;
    let notify = optional(header.notify, |written| notify(place, written))?.unwrap_or_default();
    let on_failure = header.on_failure;
    Ok(Definition {
        params: scope.params,
        secrets,
        on_failure,
        schedule,
        notify,
        ..Definition::bare(name, body)
    })
}

fn bind_params(scope: &mut DocumentScope, header: &Header, includer: &Includer) -> Result<(), Problem> {
    let declared = header.params.as_ref().map_or(&[][..], |params| &params.0);
    let here = header.params.as_ref().map_or(header.kind.span, |params| params.span);
    let mut values = HashMap::new();
    for (name, value, span) in includer.params(here) {
        let names = declared.iter().map(|(name, _)| name.value.as_str());
        if names.clone().all(|declared| declared != name) {
            let problem = span.problem(match includer {
                Includer::User(_) => format!("`--set {name}` names an unknown param"),
                Includer::Parent { .. } => format!("the definition in `use` has no param `{name}`"),
            });
            let fix = "declare it under that definition's `params`";
            return Err(problem.choose(name, names).or_suggest(fix));
        }
        values.insert(name, value);
    }
    let mut variables = HashMap::new();
    for (name, default) in declared {
        let variable = variable_name("PARAM", &value::name(name, name.span)?);
        if let Some(other) = variables.insert(variable.clone(), name) {
            let problem = name.span.problem(format!("`{other}` and `{name}` would both be {variable}"));
            return Err(problem.suggest("rename one of them"));
        }
        if let Some(default) = default.as_ref().filter(|default| !mentions(default, false).is_empty()) {
            let fix = "put the values together where they are used, or in the `params` beside `use`";
            return Err(default.span.problem("a param's default is never a template").suggest(fix));
        }
        match values.get(&**name).copied().or(default.as_ref().map(|default| Some(&default.value))) {
            Some(Some(value)) => _ = scope.params.insert(name.to_string(), value.clone()),
            Some(None) => _ = scope.late_params.insert(name.to_string()),
            None => {
                let (span, fix) = match includer {
                    Includer::User(_) => (name.span, format!("pass `--set {name}=VALUE`")),
                    Includer::Parent { target, .. } => {
                        (*target, format!("add `params: {{{name}: VALUE}}` to the step"))
                    }
                };
                let problem = span.problem(format!("the param `{name}` is required, and is not set"));
                return Err(problem.suggest(fix));
            }
        }
    }
    Ok(())
}

/// Combines a document's ssh settings with its parent's. A child inherits each setting that it does not give itself.
fn ssh_settings(header: &Header, parent: Option<&DocumentScope>, folder: &Path) -> SshSettings {
    let own = header.ssh.as_deref();
    let setting = |written: fn(&WrittenSsh) -> &Option<Text>, inherit: &dyn Fn(&DocumentScope) -> Setting| {
        own.and_then(|own| written(own).clone()).map(Ok).or_else(|| inherit(parent?))
    };
    let config = |parent: &DocumentScope| {
        let path = inherited(parent, &parent.ssh.config)?;
        Some(path.and_then(|path| moved(parent.top_level(), path, folder)))
    };
    SshSettings {
        host: setting(|ssh| &ssh.host, &|parent| inherited(parent, &parent.ssh.host)),
        user: setting(|ssh| &ssh.user, &|parent| inherited(parent, &parent.ssh.user)),
        port: setting(|ssh| &ssh.port, &|parent| inherited(parent, &parent.ssh.port)),
        config: setting(|ssh| &ssh.config, &config),
        sudo: header.sudo.clone().map(Ok).or_else(|| inherited(parent?, &parent?.ssh.sudo)),
    }
}

fn not_inherited(setting: &Text, reason: &str) -> Problem {
    let problem = setting.span.problem(format!("a child cannot inherit this setting, because {reason}"));
    problem.suggest("give the child an `ssh` of its own, and pass it the value as a param")
}

/// A parent's setting with the values of the parent's params filled in, because the child has different params.
fn inherited(parent: &DocumentScope, setting: &Setting) -> Setting {
    Some(setting.clone()?.and_then(|text| {
        let value = parent.with_params(&text, false);
        if let Some(left) = mentions(&value, false).into_iter().find(|mention| mention.root != Root::Member) {
            return Err(not_inherited(&text, &format!("it does not see `{}`", &value[left.range])));
        }
        Ok(Text { value, span: text.span })
    }))
}

/// Rewrites a path that is relative to the parent's folder, so that it is relative to the child's.
fn moved(parent: Place, path: Text, folder: &Path) -> Result<Text, Problem> {
    let path = parent.fixed(&path).ok().filter(|path| is_literal(path)).unwrap_or(path);
    if path.starts_with(['/', '~']) || path.value == "none" {
        return Ok(path);
    }
    let unknown = || not_inherited(&path, "it cannot tell where this folder is");
    let relative = relative_path(folder, &parent.scope.folder).ok_or_else(unknown)?;
    Ok(Text { value: relative.join(&path.value).to_string_lossy().into_owned(), ..path })
}

fn all_secrets(own: &[String], body: &Body) -> Vec<String> {
    let of_children = body.children().flat_map(|child| &child.secrets);
    let mut seen = HashSet::new();
    own.iter().chain(of_children).filter(|name| seen.insert(*name)).cloned().collect()
}
