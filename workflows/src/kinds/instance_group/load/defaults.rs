//! The ConfigMap of boundaries, defaults and conditionals, and the Namespace that may be exempt from it.

use super::{
    PREFIX,
    shape::{RESOURCE, Shape},
};
use crate::{
    kinds::instance_group::rules::{Boundary, Layer, Rule, Selector, Tree},
    prelude::*,
    syntax::source::closest,
};

const USUAL_CONFIG_MAP: &str = "ConfigMap/instance-manager";
const KEYS: [&str; 3] = ["boundaries", "defaults", "conditionals"];
const ANNOTATIONS: &str = "metadata.annotations";

/// What the ConfigMap says. Without one it is empty.
#[derive(Default)]
pub struct Defaults {
    /// In the order in which they apply.
    pub boundaries: Vec<Boundary>,
    /// `defaults`, and then the conditionals.
    offers: Vec<Offer>,
    pub warnings: Vec<String>,
}

/// A partial resource, and the groups that it is for.
struct Offer {
    selector: Option<Selector>,
    layer: Layer,
    node: Node,
}

impl Defaults {
    /// Those for a group that is written at `here`.
    pub fn find(library: &mut Library, namespace: &str, here: Span) -> Result<Self, Problem> {
        let mut names: Vec<String> = library.names("ConfigMap", here).map(str::to_owned).collect();
        let name = if names.len() == 1 { names.remove(0) } else { USUAL_CONFIG_MAP.to_owned() };
        let config_map = library.resource(&Text { value: name, span: here });
        let is_excluded = library
            .resource(&Text { value: format!("Namespace/{namespace}"), span: here })
            .is_some_and(|node| {
                let excluded =
                    at(&node, ANNOTATIONS).and_then(|it| it.get(&format!("{PREFIX}config-excluded")));
                excluded.and_then(Node::text).is_some_and(|value| value.eq_ignore_ascii_case("true"))
            });
        match config_map {
            Some(_) if is_excluded => {
                let warning = format!(
                    "the Namespace `{namespace}` is `config-excluded`, so the ConfigMap has no effect"
                );
                Ok(Self { warnings: vec![warning], ..Self::default() })
            }
            Some(node) => Self::read(library, &node),
            None => Ok(Self::default()),
        }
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
        defaults.offers.extend(part("defaults")?.map(|node| Offer {
            selector: None,
            layer: Layer::Defaults,
            node,
        }));
        if let Some(node) = part("conditionals")? {
            for item in node.items().ok_or_else(|| node.expected("a list of conditionals"))? {
                defaults.offers.extend(conditional(item)?);
            }
        }
        let mut warnings = Vec::new();
        for offer in &defaults.offers {
            defaults.find_idle(&offer.node, &RESOURCE, "", &offer.layer, &mut warnings)?;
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
    fn find_idle(
        &self,
        node: &Node,
        shape: &Shape,
        parent: &str,
        layer: &Layer,
        warnings: &mut Vec<String>,
    ) -> Result<(), Problem> {
        if node.is_null() {
            return Ok(());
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
                Some(shape) if has_boundary || matches!(shape, Shape::Fields(_)) => {
                    self.find_idle(&entry.value, shape, &inside, layer, warnings)?;
                }
                Some(_) => {
                    warnings.push(format!("`{path}` in {layer} has no effect, because it is in no boundary"))
                }
            }
        }
        Ok(())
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
        let mut vetted = own.clone();
        let base: Vec<&Offer> = self.offers.iter().filter(|offer| offer.selector.is_none()).collect();
        for boundary in self.boundaries.iter().filter(|boundary| boundary.rule == Rule::Restricted) {
            boundary.apply(&mut vetted, values(&base, &boundary.path)?)?;
        }
        let annotation = |key: &str| vetted.at(ANNOTATIONS)?.get(key)?.text();
        let is_for_it = |offer: &&Offer| offer.selector.as_ref().is_none_or(|it| it.matches(&annotation));
        let matching: Vec<&Offer> = self.offers.iter().filter(is_for_it).collect();
        let mut resource = own.clone();
        for boundary in &self.boundaries {
            boundary.apply(&mut resource, values(&matching, &boundary.path)?)?;
        }
        Ok(resource)
    }

    /// What the ConfigMap has to do with a field that is missing.
    pub fn explain_absence(&self, path: &str) -> Option<String> {
        if self.restricts(path) {
            return Some(format!("`{path}` is restricted, so give it in the ConfigMap's `defaults`"));
        }
        let is_offered = self.offers.iter().any(|offer| at(&offer.node, path).is_some());
        (is_offered && !self.covers(path)).then(|| {
            format!(
                "its default has no effect until a boundary lists `{path}`; add it to one, or to the group"
            )
        })
    }
}

fn values(offers: &[&Offer], path: &str) -> Result<Vec<Tree>, Problem> {
    let read = |offer: &&Offer| RESOURCE.at(path)?.read(at(&offer.node, path)?, &offer.layer).transpose();
    offers.iter().filter_map(read).collect()
}

fn conditional(item: &Node) -> Result<Option<Offer>, Problem> {
    let written = section(item, &["annotationSelector", "defaults"])?.get("annotationSelector");
    let text = written.map(Node::read::<Option<Text>>);
    let text = text.transpose()?.flatten().unwrap_or(Text { value: String::new(), span: item.span });
    let selector = Selector::parse(&text).map_err(|cause| {
        let problem = text.span.problem(format!("this is not a selector: {cause}"));
        problem.suggest("join terms such as `k=v`, `k!=v`, `k in (a,b)`, `k`, `!k` or `k>5` with commas")
    })?;
    let layer = Layer::Conditional(text.value.into());
    Ok(item.get("defaults").map(|node| Offer { selector: Some(selector), layer, node: node.clone() }))
}

/// A map with no keys but these. A misspelt `restricted` would otherwise lift every restriction.
fn section<'a>(node: &'a Node, keys: &[&str]) -> Result<&'a Node, Problem> {
    let entries = node.entries().ok_or_else(|| node.expected(&format!("a map of {}", keys.join(", "))))?;
    match entries.iter().find(|entry| !keys.contains(&&*entry.key)) {
        Some(entry) => {
            let problem = entry.key_span.problem(format!("unknown field `{}`", entry.key));
            Err(problem.choose(&entry.key, keys.iter().copied()))
        }
        None => Ok(node),
    }
}

fn at<'a>(node: &'a Node, path: &str) -> Option<&'a Node> {
    path.split('.').try_fold(node, Node::get)
}

fn hint(meant: Option<&str>) -> String {
    meant.map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default()
}
