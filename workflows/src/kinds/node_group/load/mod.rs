//! Deckhouse's `NodeGroup`, resolved against its instance class and against the settings that stand in for
//! Deckhouse's cluster configuration.

mod agent;
mod cloud;
mod syntax;

use serde_json::Map;

use self::{cloud::CloudLoader, syntax::*};
use super::{definition::*, rules::parse_version};
use crate::{
    kubernetes::{
        DRAIN_SETTINGS, DrainPolicy, LABEL_RULE, Taint, is_label_key, is_label_value,
        schema::structural_schema,
    },
    load::{
        DocumentScope, Settings,
        value::{WEEK, is_zero, whole_number},
    },
    prelude::*,
    rollout::window::Window,
    syntax::forms::Named,
};

const API_VERSION: &str = "deckhouse.io/v1";
const LONGEST_NAME: usize = 42;
const DRAIN_SECONDS: u32 = 600;
const QUICK_DRAIN_SECONDS: u32 = 300;
const UPDATE_TIMEOUT: Period = Period::seconds(3600);
const RUNTIMES: [&str; 4] = ["Docker", "Containerd", "ContainerdV2", "NotManaged"];
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
const FIRST_WITH_CONTAINERD: (u32, u32) = (1, 19);
const SETTINGS: [&str; 5] = ["context", "kubernetes_version", "default_cri", "checksum", "update_timeout"];

/// The schema of `spec`, for a CustomResourceDefinition.
pub fn spec_schema() -> Value {
    structural_schema::<ManifestSpec>()
}

/// The names of the settings that any node group has.
pub fn setting_names() -> Vec<&'static str> {
    [&SETTINGS[..], &DRAIN_SETTINGS, &cloud::MACHINE_SETTINGS, &cloud::CLOUD_SETTINGS].concat()
}

pub fn load_document(
    library: &mut Library,
    document: &Document,
    includer: &Includer,
) -> Result<Definition, Problem> {
    let node = &document.node;
    let ManifestNodeGroup { api_version, spec, .. } = node.read()?;
    if api_version.value != API_VERSION {
        let problem = api_version.span.problem(format!("`{api_version}` is not supported"));
        return Err(problem.suggest(format!("convert it to `{API_VERSION}`")));
    }
    let deletion = node.get("metadata").and_then(|it| it.get("deletionTimestamp")).filter(|it| !it.is_null());
    if let Some(deletion) = deletion {
        let problem = deletion.span.problem("`metadata.deletionTimestamp` is not supported");
        return Err(problem.suggest("remove it, and use `rollbook destroy` to remove the group"));
    }
    if let Some(fencing) = spec.fencing.as_ref().filter(|it| *it.mode == FencingMode::Watchdog) {
        let problem = fencing.mode.span.problem("rollbook does not support fencing");
        return Err(problem.suggest("remove `fencing`, or set `mode: Disabled`"));
    }
    let scope = DocumentScope { folder: document.folder.clone(), ..DocumentScope::default() };
    let place = scope.top_level();
    let is_ephemeral = *spec.node_type == NodeType::CloudEphemeral;
    let of_machines = if spec.static_instances.is_some() { &cloud::MACHINE_SETTINGS[..] } else { &[] };
    let known =
        if is_ephemeral { setting_names() } else { [&SETTINGS, &DRAIN_SETTINGS[..], of_machines].concat() };
    let settings = Settings::read(library, includer, "NodeGroup", &known, api_version.span)?;

    let kubernetes_version = optional(&settings.get("kubernetes_version"), |text| {
        let problem = text.span.problem(format!("`{text}` is not a Kubernetes version"));
        parse_version(text).ok_or_else(|| problem.suggest("write one such as `1.31`"))
    })?;
    let runtime = runtime(&spec, &settings, kubernetes_version)?;
    let as_written = |name| node.get("spec").and_then(|spec| spec.get(name)).filter(|it| !it.is_null());
    let mut cri: Map<String, Value> = optional(&as_written("cri"), |it| it.read())?.unwrap_or_default();
    cri.insert("type".into(), json!(runtime));
    let mut node_settings = Map::from_iter([("cri".to_owned(), cri.into())]);
    for name in agent::FIELDS {
        node_settings.extend(optional(&as_written(name), |it| Ok((name.to_owned(), it.read()?)))?);
    }
    let is_quick = spec.cloud_instances.as_ref().is_some_and(|it| it.quick_shutdown == Some(true));
    let default_seconds = if is_quick { QUICK_DRAIN_SECONDS } else { DRAIN_SECONDS };
    let (approval, windows) = disruptions(place, &spec)?;
    let seconds =
        optional(&spec.node_drain_timeout_second, |text| whole_number(text, text.span, 1..=u32::MAX))?;
    let name = name(node)?;
    let mut group = NodeGroup {
        name: name.value.clone(),
        context: settings.text("context"),
        node_type: *spec.node_type,
        template: optional(&spec.node_template, template)?.unwrap_or_default(),
        runtime,
        kubernetes_version,
        node_settings,
        checksum: settings.text("checksum"),
        max_concurrent: max_concurrent(place, &spec)?,
        approval,
        windows,
        drain: DrainPolicy::from_settings(&settings)?,
        drain_timeout: Period::seconds(seconds.unwrap_or(default_seconds).into()),
        update_timeout: settings.period(place, "update_timeout", UPDATE_TIMEOUT)?,
        cloud: None,
        priority: spec.cloud_instances.as_ref().and_then(|it| it.priority),
        autoscaler_namespace: settings.text("autoscaler_namespace"),
        warnings: Vec::new(),
    };
    let rollout_id =
        node.get("metadata").and_then(|it| it.get("annotations")?.get("manual-rollout-id")?.text());
    let machines = CloudLoader { spec: &spec, name: &name, rollout_id, settings: &settings };
    if !matches!(*spec.node_type, NodeType::Static | NodeType::CloudStatic) {
        let reason = "only a Static or CloudStatic group takes hosts that exist already";
        refuse("staticInstances", spec.static_instances.as_ref().map(|it| it.span), reason)?;
    }
    if is_ephemeral {
        machines.load(library, place, &mut group)?;
    } else {
        optional(&spec.static_instances, |hosts| machines.load_static(library, place, hosts, &mut group))?;
        let reason = "only a CloudEphemeral group has machines that can be made and destroyed";
        refuse("cloudInstances", spec.cloud_instances.as_ref().map(|it| it.span), reason)?;
        let chaos = spec.chaos.as_ref().filter(|it| it.mode == Some(ChaosMode::DrainAndDelete));
        refuse("chaos", chaos.map(|it| it.span), reason)?;
        let mode = spec.disruptions.as_ref().and_then(|it| it.approval_mode.as_ref());
        let rolling = mode.filter(|it| it.value == ManifestMode::RollingUpdate);
        refuse("RollingUpdate", rolling.map(|it| it.span), reason)?;
    }
    Ok(Definition::bare(name.value, Body::NodeGroup(group.into())))
}

fn require_choice(text: &Text, what: &str, choices: &[&str]) -> Result<String, Problem> {
    if choices.contains(&&**text) {
        return Ok(text.value.clone());
    }
    Err(text.span.problem(format!("unknown {what} `{text}`")).choose(text, choices.iter().copied()))
}

fn name(node: &Node) -> Result<Text, Problem> {
    let unnamed = || node.span.problem("a NodeGroup needs a name").suggest("add `metadata: {name: NAME}`");
    let name: Text = node.get("metadata").and_then(|it| it.get("name")).ok_or_else(unnamed)?.read()?;
    let is_label = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if is_label && (1..=LONGEST_NAME).contains(&name.len()) && name.trim_matches('-') == name.value {
        return Ok(name);
    }
    let fix = format!("use up to {LONGEST_NAME} lower-case letters and digits, with `-` between them");
    Err(name.span.problem(format!("`{name}` cannot be the name of a NodeGroup")).suggest(fix))
}

fn runtime(spec: &ManifestSpec, settings: &Settings, version: Option<(u32, u32)>) -> Result<String, Problem> {
    let cri = spec.cri.as_ref();
    let own = cri.and_then(|cri| cri.r#type.as_ref());
    let default = optional(&settings.get("default_cri"), |text| require_choice(text, "runtime", &RUNTIMES))?;
    let is_old = version.is_some_and(|version| version < FIRST_WITH_CONTAINERD);
    let runtime = optional(&own, |text| require_choice(text, "runtime", &RUNTIMES))?.or(default);
    let runtime = runtime.unwrap_or_else(|| if is_old { "Docker" } else { "Containerd" }.into());
    if is_old && runtime.starts_with("Containerd") {
        let problem =
            cri.map_or(spec.node_type.span, |cri| cri.span).problem("Containerd needs Kubernetes 1.19");
        return Err(problem.suggest("use Docker, or a later `kubernetes_version`"));
    }
    let is_unmanaged = cri.and_then(|cri| cri.docker.as_ref()?.manage) == Some(false);
    Ok(if runtime == "Docker" && is_unmanaged { "NotManaged".into() } else { runtime })
}

fn template(written: &ManifestTemplate) -> Result<NodeTemplate, Problem> {
    let strings = |map: &Option<Named<String>>| {
        map.iter().flat_map(|map| &map.0).map(|(key, value)| (key.value.clone(), value.clone())).collect()
    };
    let check_label = |key: &Text, value: &str| {
        if is_label_key(key) && is_label_value(value) {
            return Ok(());
        }
        Err(key.span.problem(format!("Kubernetes does not accept `{key}={value}`")).suggest(LABEL_RULE))
    };
    written.labels.iter().flat_map(|map| &map.0).try_for_each(|(key, value)| check_label(key, value))?;
    // An annotation's value is any text, and the domain in its key may have capitals.
    for (key, _) in written.annotations.iter().flat_map(|map| &map.0) {
        check_label(&Text { value: key.to_lowercase(), span: key.span }, "")?;
    }
    let mut taints: Vec<Taint> = Vec::new();
    for ManifestTaint { key, value, effect } in written.taints.iter().flatten() {
        let effect = require_choice(effect, "effect", &EFFECTS)?;
        if taints.iter().any(|other| other.key == key.value && other.effect == effect) {
            let problem = key.span.problem(format!("the taint `{key}:{effect}` is given twice"));
            return Err(problem.suggest("keep one"));
        }
        let value = value.clone().unwrap_or_default();
        check_label(key, &value)?;
        taints.push(Taint { key: key.to_string(), value, effect, time_added: None });
    }
    Ok(NodeTemplate { annotations: strings(&written.annotations), labels: strings(&written.labels), taints })
}

fn max_concurrent(place: Place, spec: &ManifestSpec) -> Result<Count, Problem> {
    let Some(text) = spec.update.as_ref().and_then(|update| update.max_concurrent.as_ref()) else {
        return Ok(Count::Number(1));
    };
    let zero =
        || text.span.problem("`maxConcurrent` cannot be zero").suggest("to stop updates, pause the run");
    Some(place.count(text)?).filter(|count| !is_zero(*count)).ok_or_else(zero)
}

fn disruptions(place: Place, spec: &ManifestSpec) -> Result<(Approval, Vec<Window>), Problem> {
    let none = Disruptions::default();
    let Disruptions { approval_mode, automatic, rolling_update } = spec.disruptions.as_ref().unwrap_or(&none);
    let mode = approval_mode.as_ref().map_or(ManifestMode::Automatic, |mode| mode.value);
    let reason = "`approvalMode` selects a different mode";
    if mode != ManifestMode::Automatic {
        refuse("automatic", automatic.as_ref().map(|it| it.span), reason)?;
    }
    if mode != ManifestMode::RollingUpdate {
        refuse("rollingUpdate", rolling_update.as_ref().map(|it| it.span), reason)?;
    }
    let drains =
        optional(&automatic.as_ref().and_then(|it| it.drain_before_approval.as_ref()), |it| place.flag(it))?;
    let approval = match mode {
        ManifestMode::Manual => Approval::Manual,
        ManifestMode::Automatic => Approval::Automatic { drains: drains.unwrap_or(true) },
        ManifestMode::RollingUpdate => Approval::RollingUpdate,
    };
    let window = |written: &ManifestWindow| {
        let days = written.days.iter().flatten().map(|day| place.days(day));
        let days = days.collect::<Result<Vec<_>, _>>()?.concat();
        Ok(Window {
            days: if days.is_empty() { WEEK.into() } else { days },
            from: place.time_of_day(&written.from)?,
            to: place.time_of_day(&written.to)?,
            time_zone: Zone::default(),
        })
    };
    let windows = automatic.iter().map(|it| &it.windows).chain(rolling_update.iter().map(|it| &it.windows));
    Ok((approval, windows.flatten().flatten().map(window).collect::<Result<_, Problem>>()?))
}
