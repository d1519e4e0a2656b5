//! Tells the kinds of document apart, and lowers what they all have.

use std::path::Path;

use super::{DocumentScope, Setting, library::relative_path, notify::notify, scope::SshSettings, value};
use crate::{
    header::Header,
    kinds::{LOADERS, infrakit, schedule},
    members::variable_name,
    prelude::*,
    steps::WrittenSsh,
    syntax::{
        forms::Named,
        template::{Need, Root, is_literal, mentions, replace_mentions},
    },
};

pub fn lower(library: &mut Library, document: &Document, caller: Includer) -> Result<Definition, Problem> {
    let node = &document.node;
    if infrakit::is_infrakit(node) {
        return infrakit::load_document(library, document, &caller);
    }
    let add_kind = "start with `kind: workflow`, `kind: rolling-update` or `kind: enrollment-sync`";
    node.entries().ok_or_else(|| node.expected("a definition").suggest(add_kind))?;
    let kind: Text =
        node.get("kind").ok_or_else(|| node.span.problem("`kind` is missing").suggest(add_kind))?.read()?;
    if let Some((_, loader)) = LOADERS.iter().find(|(word, _)| **word == *kind) {
        return loader(library, document, &caller);
    }
    match &*kind { "ConfigMap" | "Namespace" => Err(kind
            .span
            .problem(format!("a {kind} is not a definition that can run"))
            .suggest("give it with `--with`, beside an InstanceGroup")),
        "provider" => Err(kind.span.problem("a provider is not a definition that can run").suggest(
            "name it as a group's `provider` or a sync's `target`, and put it after that definition or give it with `--with`",
        )),
        _ => Err(kind.span.problem(format!("unknown kind `{kind}`")).choose(&kind, LOADERS.iter().map(|(word, _)| *word))),
    }
}

pub fn assemble(
    header: &Header,
    document: &Document,
    caller: &Includer,
    body: impl FnOnce(Place, &str) -> Result<Body, Problem>,
) -> Result<Definition, Problem> {
    let parent = if let Includer::Parent { place, .. } = caller { Some(place) } else { None };
    let mut scope = DocumentScope { folder: document.folder.clone(), ..DocumentScope::default() };
    bind_params(&mut scope, header, caller)?;
    scope.secrets =
        header.secrets.iter().flat_map(Several::as_slice).map(value::variable).collect::<Result<_, _>>()?;
    scope.ssh = ssh_settings(header.ssh.as_deref(), parent.map(|place| place.scope), &scope.folder);

    let place = Place::new(
        &scope,
        parent.and_then(|place| place.fleet),
        parent.map_or(Need::Always, |place| place.need),
    );
    let name = match header.name {
        Some(name) => value::name(&place.fixed(name)?, name.span)?,
        None => value::name(&document.label, header.kind.span)?,
    };
    let body = body(place, &name)?;
    if !scope.uses_ssh.get() {
        refuse("ssh", header.ssh.as_ref().map(|ssh| ssh.span), "no step or gate goes over ssh")?;
    } else if let Some(parent) = parent {
        parent.scope.uses_ssh.set(true);
    }
    let secrets = all_secrets(&scope.secrets, &body);
    let schedule_span = header.schedule.as_ref().map(|schedule| schedule.span);
    refuse(
        "schedule",
        schedule_span.filter(|_| body.loops()),
        "this run never ends, and looks as often as `every` says",
    )?;
    if parent.is_some() {
        refuse("schedule", schedule_span, "a child runs when its step does")?;
        refuse(
            "notify",
            header.notify.as_ref().map(|notify| notify.span),
            "the parent's `notify` covers its children",
        )?;
    }
    let schedule = optional(header.schedule, |written| schedule::schedule(place, written))?;
    let notify = optional(header.notify, |written| notify(place, written))?.unwrap_or_default();
    Ok(Definition {
        name,
        params: scope.params,
        secrets,
        on_failure: header.on_failure,
        schedule,
        notify,
        body,
    })
}

fn bind_params(scope: &mut DocumentScope, header: &Header, caller: &Includer) -> Result<(), Problem> {
    let declared = header.params.as_ref().map_or(&[][..], |params| &params.0);
    let here = header.params.as_ref().map_or(header.kind.span, |params| params.span);
    let given: Vec<(&str, Option<&String>, Span)> = match caller {
        Includer::User(set) => set.iter().map(|(name, value)| (name.as_str(), Some(value), here)).collect(),
        Includer::Parent { params, .. } => {
            params.iter().map(|(name, value)| (name.value.as_str(), value.as_ref(), name.span)).collect()
        }
    };
    let mut values = HashMap::new();
    for (name, value, span) in given {
        let names = declared.iter().map(|(name, _)| name.value.as_str());
        if names.clone().all(|declared| declared != name) {
            let problem = span.problem(match caller {
                Includer::User(_) => format!("`--set {name}` names an unknown param"),
                Includer::Parent { .. } => format!("the definition in `use` has no param `{name}`"),
            });
            return Err(problem
                .choose(name, names)
                .or_suggest("declare it under that definition's `params`"));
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
            let problem = default.span.problem("a param's default is never a template");
            return Err(problem
                .suggest("put the values together where they are used, or in the `params` beside `use`"));
        }
        match values.get(&**name).copied().or(default.as_ref().map(|default| Some(&default.value))) {
            Some(Some(value)) => _ = scope.params.insert(name.to_string(), value.clone()),
            Some(None) => _ = scope.late_params.insert(name.to_string()),
            None => {
                let (span, fix) = match caller {
                    Includer::User(_) => (name.span, format!("pass `--set {name}=VALUE`")),
                    Includer::Parent { target, .. } => {
                        (*target, format!("add `params: {{{name}: VALUE}}` to the step"))
                    }
                };
                return Err(span
                    .problem(format!("the param `{name}` is required, and is not set"))
                    .suggest(fix));
            }
        }
    }
    Ok(())
}

/// A child reaches a host as its parent does, except where it says otherwise.
fn ssh_settings(own: Option<&WrittenSsh>, parent: Option<&DocumentScope>, folder: &Path) -> SshSettings {
    let setting = |written: fn(&WrittenSsh) -> &Option<Text>, inherit: &dyn Fn(&DocumentScope) -> Setting| {
        own.and_then(|own| written(own).clone()).map(Ok).or_else(|| inherit(parent?))
    };
    let config = |parent: &DocumentScope| {
        let path = inherited(parent, &parent.ssh.config)?;
        Some(path.and_then(|path| moved(Place::new(parent, None, Need::Always), path, folder)))
    };
    SshSettings {
        host: setting(|ssh| &ssh.host, &|parent| inherited(parent, &parent.ssh.host)),
        user: setting(|ssh| &ssh.user, &|parent| inherited(parent, &parent.ssh.user)),
        port: setting(|ssh| &ssh.port, &|parent| inherited(parent, &parent.ssh.port)),
        config: setting(|ssh| &ssh.config, &config),
    }
}

fn not_inherited(setting: &Text, reason: &str) -> Problem {
    let problem = setting.span.problem(format!("a child cannot inherit this setting, because {reason}"));
    problem.suggest("give the child an `ssh` of its own, and pass it the value as a param")
}

/// A parent's setting with the parent's params written in, since the child has others.
fn inherited(parent: &DocumentScope, setting: &Setting) -> Setting {
    Some(setting.clone()?.and_then(|text| {
        let value = replace_mentions(&text, false, |mention| {
            let value = parent.params.get(mention.name).filter(|_| mention.root == Root::Params)?;
            Some(serde_json::Value::from(value.as_str()).to_string())
        });
        if let Some(left) = mentions(&value, false).into_iter().find(|mention| mention.root != Root::Member) {
            return Err(not_inherited(&text, &format!("it does not see `{}`", &value[left.range])));
        }
        Ok(Text { value, span: text.span })
    }))
}

/// A path in the parent's folder, as seen from the child's.
fn moved(parent: Place, path: Text, folder: &Path) -> Result<Text, Problem> {
    let path = parent.fixed(&path).ok().filter(|path| is_literal(path)).unwrap_or(path);
    match relative_path(folder, &parent.scope.folder) {
        _ if path.starts_with(['/', '~']) || path.value == "none" => Ok(path),
        Some(relative_path) => {
            Ok(Text { value: relative_path.join(&path.value).to_string_lossy().into_owned(), ..path })
        }
        None => Err(not_inherited(&path, "it cannot tell where this folder is")),
    }
}

fn all_secrets(own: &[String], body: &Body) -> Vec<String> {
    let of_children = body.children().flat_map(|child| &child.secrets);
    let mut seen = std::collections::HashSet::new();
    own.iter().chain(of_children).filter(|name| seen.insert(*name)).cloned().collect()
}

pub type WrittenParams = Spanned<Named<Option<Text>>>;
