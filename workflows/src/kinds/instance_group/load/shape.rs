//! The schema of an `InstanceGroup`. A group, its defaults and the paths of boundaries are all checked against it.

use FieldType::*;

use crate::{
    kinds::instance_group::rules::{Branches, Layer, Tree},
    kubernetes::schema,
    prelude::*,
    syntax::{source::closest, template::truth_of, yaml::Entry},
};

pub enum FieldType {
    Text,
    Number,
    Flag,
    /// `N` or `N%`.
    Count,
    /// A map from any keys to text.
    Strings,
    /// Items with a `key` and a `value`, or a map.
    Tags,
    /// The same, or items that are maps of tags, as instance-manager has them for Fargate.
    TagMaps,
    List(&'static FieldType),
    Fields(&'static [(&'static str, FieldType)]),
    /// A map whose presence turns a feature on, even if the map is empty.
    Switch(&'static FieldType),
    /// An unsupported field. It is kept unchecked, so that it can be refused by name later.
    Opaque,
    /// A field that the API server writes and rollbook does not read.
    Ignored,
}

const TEXTS: FieldType = List(&Text);
const TAG: FieldType = Fields(&[("key", Text), ("value", Text)]);
const TAG_LIST: FieldType = List(&TAG);

pub const RESOURCE: FieldType = Fields(&[
    ("apiVersion", Text),
    ("kind", Text),
    ("metadata", METADATA),
    ("spec", SPEC),
    ("status", Ignored),
]);

pub const SPEC: FieldType = Fields(&[
    ("provisioner", Text),
    ("strategy", STRATEGY),
    ("eks", EKS),
    ("eks-managed", MANAGED),
    ("eks-fargate", FARGATE),
]);

const METADATA: FieldType = Fields(&[
    ("name", Text),
    ("namespace", Text),
    ("annotations", Strings),
    ("labels", Strings),
    ("creationTimestamp", Ignored),
    ("deletionGracePeriodSeconds", Ignored),
    ("deletionTimestamp", Opaque),
    ("finalizers", Ignored),
    ("generateName", Ignored),
    ("generation", Ignored),
    ("managedFields", Ignored),
    ("ownerReferences", Ignored),
    ("resourceVersion", Ignored),
    ("selfLink", Ignored),
    ("uid", Ignored),
]);

const STRATEGY: FieldType =
    Fields(&[("type", Text), ("rollingUpdate", Fields(&[("maxUnavailable", Count)])), ("crd", CRD)]);

const CRD: FieldType = Fields(&[
    ("spec", Text),
    ("crdName", Text),
    ("concurrencyPolicy", Text),
    ("maxRetries", Number),
    ("statusJSONPath", Text),
    ("statusSuccessString", Text),
    ("statusFailureString", Text),
]);

const EKS: FieldType = Fields(&[
    ("minSize", Number),
    ("maxSize", Number),
    ("type", Text),
    ("warmPool", Switch(&Fields(&[("minSize", Number), ("maxSize", Number)]))),
    ("configuration", CONFIGURATION),
]);

const CONFIGURATION: FieldType = Fields(&[
    ("clusterName", Text),
    ("subnets", TEXTS),
    ("securityGroups", TEXTS),
    ("instanceType", Text),
    ("image", Text),
    ("keyPairName", Text),
    ("labels", Strings),
    ("taints", List(&Fields(&[("key", Text), ("value", Text), ("effect", Text), ("timeAdded", Ignored)]))),
    ("tags", Tags),
    ("tagSpecifications", List(&Fields(&[("resourceType", Text), ("tags", Tags)]))),
    ("bootstrapArguments", Text),
    ("bootstrapOptions", Fields(&[("maxPods", Number), ("containerRuntime", Text)])),
    ("userData", List(&Fields(&[("name", Text), ("stage", Text), ("data", Text)]))),
    ("roleName", Text),
    ("instanceProfileName", Text),
    ("managedPolicies", TEXTS),
    ("spotPrice", Text),
    ("mixedInstancesPolicy", MIXED),
    ("suspendProcesses", TEXTS),
    ("metricsCollection", TEXTS),
    ("placement", Fields(&[("availabilityZone", Text), ("hostResourceGroupArn", Text), ("tenancy", Text)])),
    ("metadataOptions", Fields(&[("httpEndpoint", Text), ("httpTokens", Text), ("httpPutHopLimit", Number)])),
    ("licenseSpecifications", TEXTS),
    ("volumes", List(&VOLUME)),
    ("lifecycleHooks", List(&HOOK)),
]);

const MIXED: FieldType = Fields(&[
    ("strategy", Text),
    ("spotPools", Number),
    ("baseCapacity", Number),
    ("spotRatio", Count),
    ("instancePool", Text),
    ("instanceTypes", List(&Fields(&[("type", Text), ("weight", Number)]))),
]);

const VOLUME: FieldType = Fields(&[
    ("name", Text),
    ("type", Text),
    ("size", Number),
    ("iops", Number),
    ("throughput", Number),
    ("encrypted", Flag),
    ("deleteOnTermination", Flag),
    ("snapshotId", Text),
    ("mountOptions", Fields(&[("fileSystem", Text), ("mount", Text), ("persistance", Flag)])),
]);

const HOOK: FieldType = Fields(&[
    ("name", Text),
    ("lifecycle", Text),
    ("defaultResult", Text),
    ("heartbeatTimeout", Number),
    ("notificationArn", Text),
    ("roleArn", Text),
    ("metadata", Text),
]);

const MANAGED: FieldType =
    Fields(&[("minSize", Number), ("maxSize", Number), ("configuration", MANAGED_CONFIGURATION)]);

const MANAGED_CONFIGURATION: FieldType = Fields(&[
    ("clusterName", Text),
    ("nodeRole", Text),
    ("subnets", TEXTS),
    ("securityGroups", TEXTS),
    ("keyPairName", Text),
    ("instanceType", Text),
    ("volSize", Number),
    ("amiType", Text),
    ("releaseVersion", Text),
    ("version", Text),
    ("nodeLabels", Strings),
    ("labels", Strings),
    ("tags", Tags),
]);

const FARGATE: FieldType = Fields(&[
    ("clusterName", Text),
    ("podExecutionRoleArn", Text),
    ("subnets", TEXTS),
    ("selectors", List(&Fields(&[("namespace", Text), ("labels", Strings)]))),
    ("tags", TagMaps),
]);

impl FieldType {
    fn fields(&self) -> &'static [(&'static str, Self)] {
        match self {
            Fields(fields) => fields,
            Switch(inner) => inner.fields(),
            _ => &[],
        }
    }

    pub fn field(&self, name: &str) -> Option<&'static Self> {
        match self {
            Strings => Some(&Text),
            _ => self.fields().iter().find(|(field, _)| *field == name).map(|(_, shape)| shape),
        }
    }

    /// The structural schema of this shape. No field is required, since the defaults may give it.
    pub fn schema(&self) -> Value {
        match self {
            Text => json!({"type": "string"}),
            Number => json!({"type": "integer"}),
            Flag => json!({"type": "boolean"}),
            Count => schema::number_or_text(),
            Strings => json!({"type": "object", "additionalProperties": Text.schema()}),
            Tags | TagMaps | Opaque | Ignored => schema::anything(),
            List(item) => json!({"type": "array", "items": item.schema()}),
            Fields(_) | Switch(_) => {
                let fields = self.fields().iter().map(|(name, field)| (*name, field.schema()));
                json!({"type": "object", "properties": Value::from_iter(fields)})
            }
        }
    }

    /// The shape at a dotted path.
    pub fn at(&'static self, path: &str) -> Option<&'static Self> {
        path.split('.').try_fold(self, Self::field)
    }

    /// Suggests the path that a misspelt or misplaced path most likely stands for.
    pub fn meant(&'static self, path: &str) -> Option<String> {
        let (parent, last) = path.rsplit_once('.').unwrap_or(("", path));
        let names = self.at(parent).map_or(&[][..], Self::fields).iter().map(|(name, _)| *name);
        let mut paths = self.paths().into_iter().filter(|other| other.rsplit('.').next() == Some(last));
        closest(last, names).map(|name| format!("{parent}.{name}")).or_else(|| paths.next())
    }

    fn paths(&self) -> Vec<String> {
        let mut paths = Vec::new();
        for (name, shape) in self.fields() {
            paths.push((*name).to_owned());
            paths.extend(shape.paths().into_iter().map(|path| format!("{name}.{path}")));
        }
        paths
    }

    /// Reads a value of this shape. Null, and text, a list or a map that is empty, count as absent; zero does not.
    pub fn read(&self, node: &Node, layer: &Layer) -> Result<Option<Tree>, Problem> {
        let scalar = |value: Value| Some(Branches::Scalar(value));
        let text = |wanted| node.text().ok_or_else(|| node.expected(wanted));
        let invalid = |wanted: &str| {
            node.span.problem(format!("`{}` is not {wanted}", node.text().unwrap_or_default()))
        };
        let branches = match self {
            _ if node.is_null() || node.text() == Some("") => None,
            Ignored => None,
            Opaque => Some(Tree::from_json(&node.read()?, node.span, layer).branches),
            Text => scalar(text("text")?.into()),
            Count if text("a count")?.ends_with('%') => scalar(text("a count")?.into()),
            Number | Count => {
                let number = text("a number")?.parse::<i32>().map_err(|_| invalid("a whole number"))?;
                scalar(number.into())
            }
            Flag => scalar(truth_of(text("true or false")?).ok_or_else(|| invalid("true or false"))?.into()),
            TagMaps if let Some(items) = node.items() => {
                let mut tags = Vec::new();
                for item in items {
                    // An item with just `key` and `value` is one tag, as for the other provisioners.
                    match TAG.read(item, layer) {
                        Ok(Some(tag)) if tag.get("key").is_some() => tags.push(tag),
                        _ if item.entries().is_none() => return Err(item.expected("a map of tags")),
                        _ => tags.extend(Tags.read(item, layer)?.iter().flat_map(Tree::items).cloned()),
                    }
                }
                (!tags.is_empty()).then_some(Branches::List(tags))
            }
            Tags | TagMaps => match Strings.read(node, layer) {
                Ok(map) => map.map(|map| {
                    let tag = |(key, value): &(String, Tree)| {
                        Tree::from_json(&json!({"key": key, "value": value.text()}), value.span, layer)
                    };
                    Branches::List(map.entries().iter().map(tag).collect())
                }),
                Err(_) => return TAG_LIST.read(node, layer),
            },
            List(shape) => {
                let items =
                    node.items().ok_or_else(|| node.expected("a list").suggest("put it in `[` and `]`"))?;
                let empty =
                    |item: &Node| item.span.problem("this item is empty").suggest("fill it in, or remove it");
                let read = |item| shape.read(item, layer)?.ok_or_else(|| empty(item));
                let items = items.iter().map(read).collect::<Result<Vec<_>, _>>()?;
                (!items.is_empty()).then_some(Branches::List(items))
            }
            Switch(inner) => {
                Some(inner.read(node, layer)?.map_or(Branches::Map(Vec::new()), |it| it.branches))
            }
            Strings | Fields(_) => {
                let mut entries = Vec::new();
                for entry in node.entries().ok_or_else(|| node.expected("a map"))? {
                    entries.extend(self.entry(entry, layer)?.map(|value| (entry.key.to_string(), value)));
                }
                (!entries.is_empty()).then_some(Branches::Map(entries))
            }
        };
        Ok(branches.map(|branches| Tree { span: node.span, layer: layer.clone(), branches }))
    }

    fn entry(&self, Entry { key, key_span, value }: &Entry, layer: &Layer) -> Result<Option<Tree>, Problem> {
        let unknown = || {
            let names = self.fields().iter().filter(|(_, shape)| !matches!(shape, Ignored));
            key_span.problem(format!("unknown field `{key}`")).choose(key, names.map(|(name, _)| *name))
        };
        let read = self.field(key).ok_or_else(unknown)?.read(value, layer)?;
        // A label with an empty value is still a label.
        Ok(read.or_else(|| matches!(self, Strings).then(|| Tree::from_json(&json!(""), *key_span, layer))))
    }
}
