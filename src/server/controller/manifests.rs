//! `rollbook manifests`: the resource definitions, the RBAC rules and the workload with which a cluster runs the
//! controller.

use std::collections::BTreeMap;

use clap::Args;
use rollbook_workflows::kubernetes::{
    is_domain,
    schema::{anything, structural_schema},
};
use serde_json::{Value, json};

use super::{
    ControllerOptions,
    kinds::{Column, Kind, Names, instance_groups, node_groups},
    report::CommonStatus,
};
use crate::prelude::*;

/// The name of the workload, of its namespace, and of its optional Secret.
const NAME: &str = "rollbook";
/// The name of its service account, and of that account's roles.
const ROLE: &str = "rollbook-controller";
const DATA: &str = "/var/lib/rollbook";
/// The user that the Containerfile makes.
const USER: u32 = 65532;
const RBAC: &str = "rbac.authorization.k8s.io";
const READ: &[&str] = &["get", "list", "watch"];

#[derive(Args)]
pub struct ManifestOptions {
    /// The image that was built from the Containerfile
    #[arg(long, value_name = "IMAGE", default_value = concat!("localhost/rollbook:", env!("CARGO_PKG_VERSION")))]
    image: String,
    /// Define this kind of instance class, such as AWSInstanceClass, and let the controller read it
    #[arg(long, value_name = "KIND", value_parser = class_kind)]
    instance_class: Vec<String>,
    /// Let the `crd` strategy submit these resources, such as instance-manager/rollingupgrades.upgrademgr.keikoproj.io
    #[arg(long, value_name = "NS/PLURAL.GROUP", value_parser = upgrade_resource)]
    upgrade_resource: Vec<[String; 3]>,
    /// Print only the resource definitions, for a controller that runs outside the cluster
    #[arg(long, conflicts_with_all = ["image", "upgrade_resource", "namespace", "config_namespace", "check_every", "set", "with"])]
    only_crds: bool,
    #[command(flatten)]
    controller: ControllerOptions,
}

fn class_kind(text: &str) -> Result<String, &'static str> {
    node_groups::class_plural(text)
        .map(|_| text.into())
        .ok_or("it must be one word that ends in InstanceClass")
}

fn upgrade_resource(text: &str) -> Result<[String; 3], &'static str> {
    let parts = text.split_once('/').and_then(|(namespace, rest)| Some((namespace, rest.split_once('.')?)));
    let parts = parts.map(|(namespace, (plural, group))| [namespace, plural, group].map(str::to_owned));
    parts.filter(|parts| parts.iter().all(|part| is_domain(part))).ok_or("write it as NAMESPACE/PLURAL.GROUP")
}

/// The objects, in an order in which they can be applied.
pub fn manifests(mut options: ManifestOptions) -> Result<Vec<Value>, Error> {
    if options.controller.watch.is_empty() {
        options.controller.watch = vec![Kind::InstanceGroups, Kind::NodeGroups];
    }
    options.controller.check()?;
    let watches = |kind| options.controller.watch.contains(&kind);
    if !options.instance_class.is_empty() && !watches(Kind::NodeGroups) {
        return Err(Error::Usage("--instance-class needs `--watch nodegroups`".into()));
    }
    if !options.upgrade_resource.is_empty() && !watches(Kind::InstanceGroups) {
        return Err(Error::Usage("--upgrade-resource needs `--watch instancegroups`".into()));
    }
    let mut objects = Vec::from_iter(options.controller.watch.iter().map(|kind| definition(*kind)));
    objects.extend(options.instance_class.iter().map(|kind| class_definition(kind)));
    if options.only_crds {
        return Ok(objects);
    }
    let restricted = json!({"name": NAME, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
    objects.push(object("v1", "Namespace", restricted, json!({})));
    if watches(Kind::NodeGroups) && !options.controller.settings().contains_key("standby_namespace") {
        objects.push(object("v1", "Namespace", json!({"name": "rollbook-standby"}), json!({})));
    }
    objects.push(object("v1", "ServiceAccount", json!({"name": ROLE, "namespace": NAME}), json!({})));
    objects.extend(rules(&options).into_iter().flat_map(|(namespace, rules)| role(namespace, rules)));
    objects.push(workload(&options));
    Ok(objects)
}

fn object(api_version: &str, kind: &str, metadata: Value, rest: Value) -> Value {
    let head = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    [head, rest]
        .iter()
        .filter_map(Value::as_object)
        .flatten()
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

fn definition(kind: Kind) -> Value {
    let (Names { group, version, kind, plural, short, is_namespaced, .. }, (spec, mut status, own_columns)) =
        (kind.names(), kind.schema());
    for (field, schema) in structural_schema::<CommonStatus>()["properties"].as_object().into_iter().flatten()
    {
        status["properties"][field] = schema.clone();
    }
    let column = |(name, kind, path): &Column| json!({"name": name, "type": kind, "jsonPath": path});
    let common: [Column; 2] = [
        ("Status", "string", r#".status.conditions[?(@.type=="Ready")].reason"#),
        ("Age", "date", ".metadata.creationTimestamp"),
    ];
    let mut columns = Vec::from_iter(own_columns.iter().chain(&common).map(column));
    let message = r#".status.conditions[?(@.type=="Ready")].message"#;
    columns.push(json!({"name": "Message", "type": "string", "jsonPath": message, "priority": 1}));
    let version = json!({
        "name": version,
        "served": true,
        "storage": true,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": {"spec": spec, "status": status}}},
    });
    custom_resource(
        group,
        json!({"kind": kind, "plural": plural, "shortNames": [short]}),
        *is_namespaced,
        version,
    )
}

/// Only a group's provider knows what an instance class's `spec` means.
fn class_definition(kind: &str) -> Value {
    let Names { group, version, .. } = node_groups::NAMES;
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": anything()}}});
    let version = json!({"name": version, "served": true, "storage": true, "schema": schema});
    custom_resource(group, json!({"kind": kind, "plural": node_groups::class_plural(kind)}), false, version)
}

fn custom_resource(group: &str, names: Value, is_namespaced: bool, version: Value) -> Value {
    let metadata = json!({"name": format!("{}.{group}", super::text(&names["plural"]))});
    let scope = if is_namespaced { "Namespaced" } else { "Cluster" };
    let spec = json!({"group": group, "names": names, "scope": scope, "versions": [version]});
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", metadata, json!({"spec": spec}))
}

/// The rules for the whole cluster, under `None`, and for each namespace.
fn rules(options: &ManifestOptions) -> BTreeMap<Option<String>, Vec<Value>> {
    let mut rules = BTreeMap::<_, Vec<Value>>::new();
    let mut allow =
        |namespace: Option<&str>, group: &str, resource: &str, name: Option<&str>, verbs: &[&str]| {
            let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
            name.into_iter().for_each(|name| rule["resourceNames"] = json!([name]));
            rules.entry(namespace.map(str::to_owned)).or_default().push(rule);
        };
    // The UID of kube-system tells this cluster from any other. The rest is for drains.
    allow(None, "", "namespaces", Some("kube-system"), &["get"]);
    allow(None, "", "nodes", None, &["get", "list", "watch", "patch"]);
    allow(None, "", "pods", None, &["get", "list"]);
    allow(None, "", "pods/eviction", None, &["create"]);
    allow(None, "policy", "poddisruptionbudgets", None, &["list"]);
    let (controller, settings) = (&options.controller, options.controller.settings());
    let setting = |name, default| Some(settings.get(name).map_or(default, String::as_str));
    for kind in &controller.watch {
        let names = kind.names();
        let own = controller.namespace.as_deref().filter(|_| names.is_namespaced);
        allow(own, names.group, names.plural, None, &["get", "list", "watch", "patch"]);
        allow(own, names.group, &format!("{}/status", names.plural), None, &["patch"]);
        allow(if names.is_namespaced { own } else { Some("default") }, "", "events", None, &["create"]);
        allow(None, "apiextensions.k8s.io", "customresourcedefinitions", Some(&names.full_name()), &["get"]);
        match kind {
            Kind::InstanceGroups => {
                allow(None, "", "namespaces", own, READ);
                // The rule is not in the ConfigMap's namespace, which need not exist.
                allow(None, "", "configmaps", Some(instance_groups::CONFIG_MAP), READ);
                allow(Some("kube-system"), "", "configmaps", Some("aws-auth"), &["get", "patch"]);
                // It is for a cluster that has no aws-auth yet. A rule for `create` cannot name its object.
                allow(Some("kube-system"), "", "configmaps", None, &["create"]);
            }
            Kind::NodeGroups => {
                let certificates = "certificates.k8s.io";
                allow(None, certificates, "certificatesigningrequests", None, READ);
                allow(None, certificates, "certificatesigningrequests/approval", None, &["patch"]);
                allow(None, certificates, "signers", Some("kubernetes.io/kubelet-serving"), &["approve"]);
                allow(None, "", "nodes", None, &["delete"]);
                allow(None, "scheduling.k8s.io", "priorityclasses", None, &["list", "watch"]);
                allow(
                    None,
                    "scheduling.k8s.io",
                    "priorityclasses",
                    Some("rollbook-standby"),
                    &["create", "patch"],
                );
                let verbs = ["list", "watch", "create", "patch"];
                let standby = setting("standby_namespace", "rollbook-standby");
                allow(standby, "apps", "deployments", None, &[&verbs[..], &["delete"]].concat());
                let autoscaler = setting("autoscaler_namespace", "kube-system");
                allow(autoscaler, "", "configmaps", Some("cluster-autoscaler-priority-expander"), &verbs);
            }
        }
    }
    for plural in options.instance_class.iter().filter_map(|kind| node_groups::class_plural(kind)) {
        allow(None, node_groups::NAMES.group, &plural, None, READ);
    }
    for [namespace, plural, group] in &options.upgrade_resource {
        allow(Some(namespace), group, plural, None, &["list", "watch", "create", "delete"]);
    }
    rules
}

/// A role with these rules, and its binding to the service account.
fn role(namespace: Option<String>, rules: Vec<Value>) -> [Value; 2] {
    let (kind, metadata) = match namespace {
        Some(namespace) => ("Role", json!({"name": ROLE, "namespace": namespace})),
        None => ("ClusterRole", json!({"name": ROLE})),
    };
    let binding = json!({
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": ROLE},
        "subjects": [{"kind": "ServiceAccount", "name": ROLE, "namespace": NAME}],
    });
    let api_version = format!("{RBAC}/v1");
    [
        object(&api_version, kind, metadata.clone(), json!({"rules": rules})),
        object(&api_version, &format!("{kind}Binding"), metadata, binding),
    ]
}

/// The arguments with which `serve` has the same options.
fn arguments(options: &ControllerOptions) -> Vec<String> {
    let ControllerOptions { watch, namespace, config_namespace, check_every, set, with } = options;
    let mut arguments =
        vec![format!("--watch={}", Vec::from_iter(watch.iter().map(|kind| kind.names().plural)).join(","))];
    arguments.extend(namespace.iter().map(|name| format!("--namespace={name}")));
    arguments.extend(config_namespace.iter().map(|name| format!("--config-namespace={name}")));
    arguments.extend(check_every.iter().map(|interval| format!("--check-every={interval}")));
    arguments.extend(set.iter().map(|(name, value)| format!("--set={name}={value}")));
    arguments.extend(with.iter().map(|file| format!("--with={}", file.display())));
    // The kubelet would expand `$(NAME)`.
    ["serve".into()].into_iter().chain(arguments.iter().map(|argument| argument.replace('$', "$$"))).collect()
}

/// One server, whose store is on a volume that follows it to another node.
fn workload(options: &ManifestOptions) -> Value {
    let labels = json!({"app.kubernetes.io/name": NAME});
    let container = json!({
        "name": NAME,
        "image": options.image,
        "args": arguments(&options.controller),
        "env": [
            {"name": "XDG_STATE_HOME", "value": DATA},
            {"name": "TMPDIR", "value": DATA},
            {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        ],
        "envFrom": [{"secretRef": {"name": NAME, "optional": true}}],
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "store", "mountPath": DATA}],
    });
    let security = json!({
        "runAsNonRoot": true,
        "runAsUser": USER,
        "fsGroup": USER,
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let pod = json!({"serviceAccountName": ROLE, "enableServiceLinks": false, "securityContext": security, "containers": [container]});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "5Gi"}}});
    let spec = json!({
        "replicas": 1,
        "serviceName": NAME,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
        "volumeClaimTemplates": [{"metadata": {"name": "store"}, "spec": claim}],
    });
    object("apps/v1", "StatefulSet", json!({"name": NAME, "namespace": NAME}), json!({"spec": spec}))
}
