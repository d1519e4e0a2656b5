//! The ConfigMap of boundaries, defaults and conditionals, and the Namespace that may be exempt from it.

use super::{FieldType, PREFIX, RESOURCE};
use crate::{
    kinds::instance_group::rules::{Boundary, Layer, Rule, Selector, Tree},
    prelude::*,
    syntax::source::closest,
};

const USUAL_CONFIG_MAP: &str = "ConfigMap/instance-manager";
const KEYS: [&str; 3] = ["boundaries", "defaults", "conditionals"];
const ANNOTATIONS: &str = "metadata.annotations";

/// The contents of the ConfigMap. The default value stands for having no ConfigMap.
#[derive(Default)]
pub struct Defaults {
    /// In the order in which they apply.
    pub boundaries: Vec<Boundary>,
    /// `defaults`, and then the conditionals.
    overlays: Vec<Overlay>,
    pub warnings: Vec<String>,
}

/// Default values in the form of a partial resource. With a selector, they only apply to the groups that match it.
struct Overlay {
    selector: Option<Selector>,
    layer: Layer,
    node: Node,
}

impl Defaults {
    /// Finds the defaults for the group that is written at `here`.
    pub fn find(library: &mut Library, namespace: &str, here: Span) -> Result<Self, Problem> {
        let mut names: Vec<String> = library.names("ConfigMap", here).map(str::to_owned).collect();
        let name = if names.len() == 1 { names.remove(0) } else { USUAL_CONFIG_MAP.to_owned() };
        let config_map = library.resource(&Text { value: name, span: here });
        let resource = library.resource(&Text { value: format!("Namespace/{namespace}"), span: here });
        let Some(config_map) = config_map else { return Ok(Self::default()) };
        let key = format!("{PREFIX}config-excluded");
        let excluded = resource.as_ref().and_then(|node| at(node, ANNOTATIONS)?.get(&key)?.text());
        if excluded.is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            let warning =
                format!("the Namespace `{namespace}` is `config-excluded`, so the ConfigMap has no effect");
            return Ok(Self { warnings: vec![warning], ..Self::default() });
        }
        Self::read(library, &config_map)
    }

    fn read(library: &mut Library, config_map: &Node) -> Result<Self, Problem> {
        let mut defaults = Self::default();
        let data = config_map.get("data").filter(|data| !data.is_null());
        let entries = data.map(|data| data.entries().ok_or_else(|| data.expected("a map"))).transpose()?;
        for entry in entries.unwrap_or_default().iter().filter(|entry| !KEYS.contains(&&*entry.key)) {
            let meant = hint(closest(&entry.key, KEYS));
            defaults.warnings.push(format!("the ConfigMap's key `{}` has no effect{meant}", entry.key));
        }
        let mut part = |key: &str| match data.and_then(|data| data.get(key)) {
            Some(node) if node.text().is_some() => match &library.embedded(node, key)?[..] {
                [_, second, ..] => Err(second.span.problem(format!("`{key}` holds more than one document"))),
                only => Ok(only.first().filter(|node| !node.is_null()).cloned()),
            },
            node => Ok(node.cloned()),
        };
        if let Some(node) = part("boundaries")? {
            defaults.read_boundaries(&node)?;
        }
        if let Some(node) = part("defaults")? {
            defaults.overlays.push(Overlay { selector: None, layer: Layer::Defaults, node });
        }
        if let Some(node) = part("conditionals")? {
            for item in node.items().ok_or_else(|| node.expected("a list of conditionals"))? {
                defaults.overlays.extend(conditional(item)?);
            }
        }
        let mut warnings = Vec::new();
        for overlay in &defaults.overlays {
            warnings.extend(defaults.find_ineffective(&overlay.node, &RESOURCE, "", &overlay.layer)?);
        }
        defaults.warnings.extend(warnings);
        Ok(defaults)
    }

    fn read_boundaries(&mut self, node: &Node) -> Result<(), Problem> {
        let shared = section(node, &["restricted", "shared"])?.get("shared").filter(|node| !node.is_null());
        let shared = shared.map(|node| section(node, &["replace", "merge", "mergeOverride"])).transpose()?;
        for rule in [Rule::Replace, Rule::Merge, Rule::MergeOverride, Rule::Restricted] {
            let owner = if rule == Rule::Restricted { Some(node) } else { shared };
            let Some(paths) = owner.and_then(|owner| owner.get(rule.name())) else { continue };
            for path in paths.read::<Option<Vec<String>>>()?.unwrap_or_default() {
                if RESOURCE.at(&path).is_some() {
                    self.boundaries.push(Boundary { rule, path });
                } else {
                    let meant = hint(RESOURCE.meant(&path).as_deref());
                    self.warnings
                        .push(format!("the `{}` path `{path}` matches no field{meant}", rule.name()));
                }
            }
        }
        Ok(())
    }

    /// Warns of each default that can never apply.
    fn find_ineffective(
        &self,
        node: &Node,
        shape: &FieldType,
        parent: &str,
        layer: &Layer,
    ) -> Result<Vec<String>, Problem> {
        let mut warnings = Vec::new();
        if node.is_null() {
            return Ok(warnings);
        }
        for entry in node.entries().ok_or_else(|| node.expected("a map"))? {
            let path = format!("{parent}{}", entry.key);
            let inside = format!("{path}.");
            let has_boundary = self.boundaries.iter().any(|boundary| boundary.path.starts_with(&inside));
            match shape.field(&entry.key) {
                None => {
                    let meant = hint(RESOURCE.meant(&path).as_deref());
                    warnings.push(format!("`{path}` in {layer} matches no field{meant}"));
                }
                _ if self.covers(&path) || matches!(&*path, "apiVersion" | "kind") => {}
                Some(shape) if has_boundary || matches!(shape, FieldType::Fields(_)) => {
                    warnings.extend(self.find_ineffective(&entry.value, shape, &inside, layer)?);
                }
                Some(_) => {
                    warnings.push(format!("`{path}` in {layer} has no effect, because it is in no boundary"))
                }
            }
        }
        Ok(warnings)
    }

    fn covers(&self, path: &str) -> bool {
        self.boundaries.iter().any(|boundary| boundary.covers(path))
    }

    fn restricts(&self, path: &str) -> bool {
        self.boundaries.iter().any(|boundary| boundary.rule == Rule::Restricted && boundary.covers(path))
    }

    /// A group's resource after the defaults.
    pub fn apply(&self, own: &Tree) -> Result<Tree, Problem> {
        // An annotation that a group may not set must not choose its conditionals either.
        let mut restricted = own.clone();
        let base: Vec<&Overlay> = self.overlays.iter().filter(|overlay| overlay.selector.is_none()).collect();
        for boundary in self.boundaries.iter().filter(|boundary| boundary.rule == Rule::Restricted) {
            boundary.apply(&mut restricted, values(&base, &boundary.path)?)?;
        }
        let annotation = |key: &str| restricted.at(ANNOTATIONS)?.get(key)?.text();
        let is_for_it =
            |overlay: &&Overlay| overlay.selector.as_ref().is_none_or(|it| it.matches(&annotation));
        let matching: Vec<&Overlay> = self.overlays.iter().filter(is_for_it).collect();
        let mut resource = own.clone();
        for boundary in &self.boundaries {
            boundary.apply(&mut resource, values(&matching, &boundary.path)?)?;
        }
        Ok(resource)
    }

    /// Explains why a field is missing, if the ConfigMap's boundaries are the reason.
    pub fn explain_absence(&self, path: &str) -> Option<String> {
        if self.restricts(path) {
            return Some(format!("`{path}` is restricted, so give it in the ConfigMap's `defaults`"));
        }
        let is_offered = self.overlays.iter().any(|overlay| at(&overlay.node, path).is_some());
        if !is_offered || self.covers(path) {
            return None;
        }
        Some(format!(
            "its default has no effect until a boundary lists `{path}`; add it to one, or to the group"
        ))
    }
}

fn values(overlays: &[&Overlay], path: &str) -> Result<Vec<Tree>, Problem> {
    let read =
        |overlay: &&Overlay| RESOURCE.at(path)?.read(at(&overlay.node, path)?, &overlay.layer).transpose();
    overlays.iter().filter_map(read).collect()
}

fn conditional(item: &Node) -> Result<Option<Overlay>, Problem> {
    let written = section(item, &["annotationSelector", "defaults"])?.get("annotationSelector");
    let text = written.map(Node::read::<Option<Text>>);
    let text = text.transpose()?.flatten().unwrap_or(Text { value: String::new(), span: item.span });
    let selector = Selector::parse(&text).map_err(|cause| {
        let problem = text.span.problem(format!("this is not a selector: {cause}"));
        problem.suggest("join terms such as `k=v`, `k!=v`, `k in (a,b)`, `k`, `!k` or `k>5` with commas")
    })?;
    let layer = Layer::Conditional(text.value.into());
    Ok(item.get("defaults").map(|node| Overlay { selector: Some(selector), layer, node: node.clone() }))
}

/// Checks that a node is a map with no keys but these. A misspelt `restricted` would otherwise lift every
/// restriction.
fn section<'a>(node: &'a Node, keys: &[&str]) -> Result<&'a Node, Problem> {
    let entries = node.entries().ok_or_else(|| node.expected(&format!("a map of {}", keys.join(", "))))?;
    let Some(entry) = entries.iter().find(|entry| !keys.contains(&&*entry.key)) else { return Ok(node) };
    let problem = entry.key_span.problem(format!("unknown field `{}`", entry.key));
    Err(problem.choose(&entry.key, keys.iter().copied()))
}

fn at<'a>(node: &'a Node, path: &str) -> Option<&'a Node> {
    path.split('.').try_fold(node, Node::get)
}

fn hint(meant: Option<&str>) -> String {
    meant.map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default()
}
