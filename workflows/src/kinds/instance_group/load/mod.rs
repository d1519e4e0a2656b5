//! Loads instance-manager's `InstanceGroup`.
//!
//! The group is read against its `shape`, the `defaults` are applied, and only the result is checked. So a
//! boundary can supply what the group lacks, and can clear what would be refused.

mod bootstrap;
mod crd;
mod defaults;
mod eks;
mod section;
mod shape;
#[cfg(test)]
mod tests;

use self::{
    defaults::Defaults,
    eks::SETTINGS,
    section::{Section, StringMap},
    shape::{FieldType, RESOURCE},
};
use super::{definition::*, rules::*};
use crate::{
    kubernetes::{DRAIN_SETTINGS, DRAIN_TIMEOUT, DrainPolicy, is_domain, is_label_value},
    load::{DocumentScope, Reading, Settings},
    prelude::*,
    syntax::source::closest,
};

const API_VERSION: &str = "instancemgr.keikoproj.io/v1alpha1";
const PREFIX: &str = "instancemgr.keikoproj.io/";
const NAMESPACE: &str = "default";
const PROVISIONERS: [&str; 3] = ["eks", "eks-managed", "eks-fargate"];
const ANNOTATIONS: [&str; 8] = [
    "lock-upgrades",
    "os-family",
    "irsa-enabled",
    "cluster-autoscaler-enabled",
    "default-labels",
    "custom-networking-enabled",
    "custom-networking-host-pods",
    "custom-networking-prefix-assignment-enabled",
];
const READY_TIMEOUT: Period = Period::seconds(1200);

/// The context in which every part of a group is read.
struct GroupReader<'a> {
    name: String,
    namespace: String,
    /// True if the group's author is a user of the cluster, and not the one who runs rollbook.
    is_for_controller: bool,
    annotations: Section<'a>,
    settings: Settings,
    place: Place<'a>,
    warnings: Vec<String>,
}

impl<'a> GroupReader<'a> {
    fn annotation(&self, name: &str) -> Section<'a> {
        self.annotations.get(&format!("{PREFIX}{name}"))
    }

    fn is_on(&self, annotation: &str) -> Result<bool, Problem> {
        Ok(self.annotation(annotation).word(&["true", "false"])? == Some("true"))
    }

    /// Only near misses get a warning, because any other annotation may be there for a conditional to select.
    fn warn_of_misspelt_annotations(&mut self) {
        for name in self.annotations.keys().filter_map(|key| key.strip_prefix(PREFIX)) {
            let meant = closest(name, ANNOTATIONS).filter(|meant| *meant != name);
            let warning =
                |meant| format!("the annotation `{PREFIX}{name}` has no effect; did you mean `{meant}`?");
            self.warnings.extend(meant.map(warning));
        }
    }
}

/// The schema of `spec`, for a CustomResourceDefinition.
pub fn spec_schema() -> Value {
    shape::SPEC.schema()
}

/// The names of the settings that any `InstanceGroup` has.
pub fn setting_names() -> Vec<&'static str> {
    [&SETTINGS[..], &DRAIN_SETTINGS].concat()
}

pub fn load_document(
    library: &mut Library,
    document: &Document,
    includer: &Includer,
) -> Result<Definition, Problem> {
    let group = load_group(library, &document.node, includer)?;
    Ok(Definition::bare(group.name.clone(), Body::Provisioning(group.into())))
}

fn load_group(library: &mut Library, node: &Node, includer: &Includer) -> Result<Provisioning, Problem> {
    let (own, defaults, mut resource) = resolve(library, node)?;
    complete(&mut resource);
    let root = Section::root(&resource, &defaults);
    if root.get("apiVersion").required_text()? != API_VERSION {
        let problem = root.get("apiVersion").problem("is not supported");
        return Err(problem.suggest(format!("write `{API_VERSION}`")));
    }
    let (metadata, spec) = (root.get("metadata"), root.get("spec"));
    let fix = "remove it, and use `rollbook destroy` to remove the group";
    metadata.get("deletionTimestamp").forbid("is not supported", fix)?;
    let strategy = spec.get("strategy");
    let strategy_type = strategy_type(&strategy)?;
    let is_managed = strategy_type == "managed";
    let kind = spec.get("provisioner").required_word(&PROVISIONERS)?;
    let section = spec.get(kind).required()?;

    let mut known = if kind == "eks" { setting_names() } else { vec!["ready_timeout"] };
    known.retain(|name| *name != "upgrade_timeout" || strategy_type == "crd");
    let scope = DocumentScope::default();
    let mut reader = GroupReader {
        name: resource_name(&metadata.get("name"))?,
        namespace: resource_name(&metadata.get("namespace"))?,
        is_for_controller: library.reading == Reading::ForController,
        annotations: metadata.get("annotations"),
        settings: Settings::read(library, includer, "InstanceGroup", &known, node.span)?,
        place: scope.top_level(),
        warnings: defaults.warnings.clone(),
    };
    reader.warn_of_misspelt_annotations();
    let configuration = if kind == "eks-fargate" { section.clone() } else { section.get("configuration") };
    let cluster = configuration.get("clusterName").required_text()?;
    let mismatch = |fix| {
        strategy.get("type").problem(&format!("does not go with the provisioner `{kind}`")).suggest(fix)
    };
    let provisioner = match kind {
        "eks" if is_managed => return Err(mismatch("use `rollingUpdate` or `crd`")),
        "eks" => {
            let crd =
                (strategy_type == "crd").then(|| crd::load(&reader, &strategy.get("crd"))).transpose()?;
            Provisioner::Eks(Eks { crd, ..eks::load(&mut reader, &section, &strategy)? }.into())
        }
        "eks-managed" => {
            if !is_managed {
                let warning = "`spec.strategy` has no effect: EKS replaces a managed group's nodes";
                reader.warnings.push(warning.into());
            }
            Provisioner::Managed(managed(&section)?.into())
        }
        _ if is_managed => Provisioner::Fargate(fargate(&section)?.into()),
        _ => return Err(mismatch("use `managed`")),
    };
    let no_cluster =
        optional(&reader.settings.get("no_cluster"), |text| reader.place.flag(text))? == Some(true);
    if no_cluster {
        for name in ["context", "drain_timeout"].into_iter().chain(DRAIN_SETTINGS) {
            refuse(
                name,
                reader.settings.get(name).map(|text| text.span),
                "with `no_cluster`, nothing is drained",
            )?;
        }
    }
    let origins = origins(&own, &resource, &defaults.boundaries);
    reader.warnings.extend(origins.iter().filter(|origin| origin.overrode.is_some()).map(|origin| {
        format!("the group's own value has no effect, because of the ConfigMap's boundaries: {origin}")
    }));
    Ok(Provisioning {
        no_cluster,
        drain: DrainPolicy::from_settings(&reader.settings)?,
        cluster,
        provisioner,
        locks_upgrades: reader.is_on("lock-upgrades")?,
        context: reader.settings.text("context"),
        withdraw: reader.settings.text("withdraw"),
        drain_timeout: reader.settings.period(reader.place, "drain_timeout", DRAIN_TIMEOUT)?,
        ready_timeout: reader.settings.period(reader.place, "ready_timeout", READY_TIMEOUT)?,
        resolved: resource.to_json(),
        origins,
        name: reader.name,
        namespace: reader.namespace,
        warnings: reader.warnings,
    })
}

/// Returns the group as written, the defaults for it, and the group with those defaults applied.
fn resolve(library: &mut Library, node: &Node) -> Result<(Tree, Defaults, Tree), Problem> {
    let own = RESOURCE.read(node, &Layer::Group)?.ok_or_else(|| node.expected("an InstanceGroup"))?;
    let namespace = own.at("metadata.namespace").and_then(Tree::text).unwrap_or(NAMESPACE);
    let defaults = Defaults::find(library, namespace, node.span)?;
    let resource = defaults.apply(&own)?;
    Ok((own, defaults, resource))
}

/// Fills in what neither the group nor the defaults gave.
fn complete(resource: &mut Tree) {
    let is = |resource: &Tree, path, word: &str| {
        resource.at(path).and_then(Tree::text).is_some_and(|text| text.eq_ignore_ascii_case(word))
    };
    fill(resource, "metadata.namespace", &json!(NAMESPACE));
    let is_eks = is(resource, "spec.provisioner", "eks");
    fill(resource, "spec.strategy.type", &json!(if is_eks { "rollingUpdate" } else { "managed" }));
    if is_eks && resource.at("spec.eks").is_some() {
        fill(resource, "spec.strategy.rollingUpdate.maxUnavailable", &json!(1));
        eks::complete(resource);
    }
}

fn fill(tree: &mut Tree, path: &str, value: &Value) {
    if tree.at(path).is_none() {
        tree.put(path, Some(Tree::from_json(value, tree.span, &Layer::BuiltIn)));
    }
}

fn strategy_type(strategy: &Section) -> Result<&'static str, Problem> {
    let kind = strategy.get("type");
    let word = kind.required_word(&["rollingUpdate", "managed", "crd"])?;
    if word != "crd" && !kind.is_own() && strategy.get("crd").is_own() {
        strategy
            .get("crd")
            .forbid(&format!("has no effect under the strategy `{word}`"), "add `type: crd`")?;
    }
    Ok(word)
}

/// Checks a name or a namespace, which must be valid in a node's label and in the names of AWS resources.
fn resource_name(field: &Section) -> Result<String, Problem> {
    let fix = "use up to 63 lower-case letters and digits, with `-` or `.` between them";
    let name = field.text().ok_or_else(|| field.problem("is missing").suggest(fix))?;
    if is_domain(&name) && is_label_value(&name) {
        return Ok(name);
    }
    Err(field.problem(&format!("cannot be `{name}`")).suggest(fix))
}

fn managed(section: &Section) -> Result<EksManaged, Problem> {
    let (min_size, max_size) = section.sizes()?;
    if max_size == 0 {
        return Err(section.get("maxSize").problem("must be 1 or more"));
    }
    let configuration = section.get("configuration");
    let field = |name| configuration.get(name);
    if !field("keyPairName").is_set() {
        let fix = "add `keyPairName`, or remove `securityGroups`";
        field("securityGroups").forbid("only controls ssh access, which needs a key pair", fix)?;
    }
    let mut labels = field("labels").labels()?;
    labels.extend(field("nodeLabels").labels()?);
    Ok(EksManaged {
        min_size,
        max_size,
        node_role: field("nodeRole").arn()?.ok_or_else(|| field("nodeRole").missing())?,
        subnets: field("subnets").required()?.texts(),
        security_groups: field("securityGroups").texts(),
        key_pair: field("keyPairName").text(),
        instance_type: field("instanceType").text(),
        disk_gib: field("volSize").unless_zero(1..=u32::MAX)?,
        ami_type: field("amiType").text(),
        release_version: field("releaseVersion").text(),
        version: field("version").text(),
        labels,
        tags: field("tags").tags()?,
    })
}

fn fargate(section: &Section) -> Result<EksFargate, Problem> {
    let mut selectors = Vec::new();
    for selector in section.get("selectors").required()?.items() {
        // These are patterns, which may hold `*` and `?`.
        let labels = selector.get("labels");
        let label = |key: &str| (key.to_owned(), labels.get(key).text().unwrap_or_default());
        let namespace = selector.get("namespace").required_text()?;
        selectors.push(FargateSelector { namespace, labels: labels.keys().map(label).collect() });
    }
    Ok(EksFargate {
        pod_execution_role: section.get("podExecutionRoleArn").arn()?,
        subnets: section.get("subnets").texts(),
        selectors,
        tags: section.get("tags").tags()?,
    })
}
