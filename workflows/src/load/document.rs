//! Picks the loader for a document's kind, and loads the fields that all kinds share.

use std::path::Path;

use super::{
    DocumentScope, Setting, library::relative_path, manifest, notify::notify, params, scope::SshSettings,
    value,
};
use crate::{
    header::Header,
    kinds::{LOADERS, infrakit, schedule},
    prelude::*,
    steps::WrittenSsh,
    syntax::template::{Need, Root, is_literal, mentions},
};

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

/// Loads the fields that all kinds share, around the `body` that a kind loads.
pub fn assemble(
    library: &mut Library,
    header: &Header,
    document: &Document,
    includer: &Includer,
    body: impl FnOnce(&mut Library, Place, &str) -> Result<Body, Problem>,
) -> Result<Definition, Problem> {
    let parent = if let Includer::Parent { place, .. } = includer { Some(place) } else { None };
    let mut scope = DocumentScope { folder: document.folder.clone(), ..DocumentScope::default() };
    let params = params::bind(&mut scope, header, includer, library.reading)?;
    scope.secrets =
        header.secrets.iter().flat_map(Several::as_slice).map(value::variable).collect::<Result<_, _>>()?;
    scope.is_scheduled = header.schedule.is_some() || parent.is_some_and(|place| place.scope.is_scheduled);
    scope.ssh = ssh_settings(header, parent.map(|place| place.scope), &scope.folder);

    let need = parent.map_or(Need::Always, |place| place.need);
    let place = Place::new(&scope, parent.and_then(|place| place.fleet), need);
    let loaded = load_fields(library, header, document, (place, parent), body);
    library.params = params;
    library.note_needed(scope.needed_files.take());
    library.unsettable.extend(scope.unsettable.take());
    library.needs_late_param |= scope.needs_late_param.get();
    loaded
}

fn load_fields(
    library: &mut Library,
    header: &Header,
    document: &Document,
    (place, parent): (Place, Option<&Place>),
    body: impl FnOnce(&mut Library, Place, &str) -> Result<Body, Problem>,
) -> Result<Definition, Problem> {
    let scope = place.scope;
    let name = match header.name {
        Some(name) => value::name(&place.fixed(name)?, name.span)?,
        None => value::name(&document.label, header.kind.span)?,
    };
    optional(header.files, |files| library.gather_files(place, files, parent.is_some()))?;
    // A child inherits these with their values filled in, and could no longer tell which came from a runbook's caller.
    let ssh = header.ssh.iter().flat_map(|ssh| [&ssh.host, &ssh.user, &ssh.port, &ssh.config]);
    ssh.chain([header.sudo]).flatten().try_for_each(|text| place.check_caller_values(text, false))?;
    let body = body(library, place, &name)?;
    if !scope.uses_ssh.get() {
        refuse("ssh", header.ssh.as_ref().map(|ssh| ssh.span), "no step or gate goes over ssh")?;
        refuse("sudo", header.sudo.as_ref().map(|sudo| sudo.span), "no step or gate goes over ssh")?;
    } else if let Some(parent) = parent {
        parent.scope.uses_ssh.set(true);
    }
    let secrets = all_secrets(&scope.secrets, &body);
    let schedule_span = header.schedule.as_ref().map(|schedule| schedule.span);
    if body.loops() {
        refuse("schedule", schedule_span, "this run never ends, and `every` sets how often it checks")?;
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
        params: scope.params.clone(),
        secrets,
        on_failure,
        schedule,
        notify,
        ..Definition::bare(name, body)
    })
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
            parent.note_needed_early(left.root);
            return Err(not_inherited(&text, &format!("the child cannot read `{}`", &value[left.range])));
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
