//! Reads the fields of a resolved resource, with errors that point at whichever file gave the value.

use std::ops::RangeInclusive;

use super::defaults::Defaults;
use crate::{
    kinds::instance_group::rules::{Layer, Tree, is_kubelet_label},
    kubernetes::{LABEL_RULE, is_label_key, is_label_value},
    load::value::describe_range,
    prelude::*,
};

/// The tags by which a group finds its resources start with this.
const RESERVED_TAGS: &str = "instancegroups.keikoproj.io/";

pub type StringMap = BTreeMap<String, String>;

/// A value whose shape has been checked, or the place where it would be.
#[derive(Clone)]
pub struct Section<'a> {
    tree: Option<&'a Tree>,
    /// The span of the value or, if it is absent, of the nearest enclosing map.
    span: Span,
    path: String,
    defaults: &'a Defaults,
}

impl<'a> Section<'a> {
    pub fn root(resource: &'a Tree, defaults: &'a Defaults) -> Self {
        Self { tree: Some(resource), span: resource.span, path: String::new(), defaults }
    }

    fn within(&self, tree: Option<&'a Tree>, path: String) -> Self {
        Self { tree, span: tree.map_or(self.span, |tree| tree.span), path, defaults: self.defaults }
    }

    pub fn get(&self, key: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        self.within(self.tree.and_then(|tree| tree.get(key)), format!("{}{dot}{key}", self.path))
    }

    pub fn items(&self) -> Vec<Self> {
        let items = self.tree.map_or(&[][..], Tree::items).iter().enumerate();
        items.map(|(index, item)| self.within(Some(item), format!("{}[{index}]", self.path))).collect()
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.tree.map_or(&[][..], Tree::entries).iter().map(|(key, _)| key.as_str())
    }

    pub fn is_set(&self) -> bool {
        self.tree.is_some()
    }

    /// True if the value comes from the group itself, and not from a default.
    pub fn is_own(&self) -> bool {
        self.tree.is_some_and(|tree| tree.layer == Layer::Group)
    }

    /// An error at this field. The message is the field's path, followed by `words`.
    pub fn problem(&self, words: &str) -> Problem {
        self.span.problem(format!("`{}` {words}", self.path))
    }

    /// Refuses the field if it is set.
    pub fn forbid(&self, words: &str, fix: &str) -> Result<(), Problem> {
        if self.is_set() { Err(self.problem(words).suggest(fix)) } else { Ok(()) }
    }

    pub fn missing(&self) -> Problem {
        let fix = self.defaults.explain_absence(&self.path);
        let usual = "add it, or give it a default in the ConfigMap `instance-manager`, which the command line takes with `--with`";
        self.problem("is missing").suggest(fix.unwrap_or_else(|| usual.to_owned()))
    }

    pub fn required(self) -> Result<Self, Problem> {
        if self.is_set() { Ok(self) } else { Err(self.missing()) }
    }

    pub fn text(&self) -> Option<String> {
        self.tree?.text().map(str::to_owned)
    }

    pub fn required_text(&self) -> Result<String, Problem> {
        self.text().ok_or_else(|| self.missing())
    }

    /// A list of texts, without repeats.
    pub fn texts(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        self.items().iter().filter_map(Self::text).filter(|text| seen.insert(text.clone())).collect()
    }

    pub fn flag(&self) -> Option<bool> {
        self.tree?.scalar()?.as_bool()
    }

    pub fn integer(&self) -> Option<i64> {
        self.tree?.scalar()?.as_i64()
    }

    pub fn number(&self, range: RangeInclusive<u32>) -> Result<Option<u32>, Problem> {
        let Some(number) = self.integer() else { return Ok(None) };
        let bounds = describe_range(&range);
        let within = u32::try_from(number).ok().filter(|number| range.contains(number));
        within.map(Some).ok_or_else(|| self.problem(&format!("is {number}, and must be {bounds}")))
    }

    /// A number for which zero means that it is left to AWS.
    pub fn unless_zero(&self, range: RangeInclusive<u32>) -> Result<Option<u32>, Problem> {
        if self.integer() == Some(0) { Ok(None) } else { self.number(range) }
    }

    /// The number before a `%`.
    pub fn percent(&self) -> Result<Option<u32>, Problem> {
        let Some(text) = self.text() else { return Ok(None) };
        let percent = text.strip_suffix('%').and_then(|number| number.parse().ok()).filter(|it| *it <= 100);
        percent.map(Some).ok_or_else(|| self.problem(&format!("is `{text}`, and must be from 0% to 100%")))
    }

    /// The choice that the value matches, in any letter case.
    pub fn word(&self, choices: &[&'static str]) -> Result<Option<&'static str>, Problem> {
        let Some(text) = self.text().filter(|text| !text.is_empty()) else { return Ok(None) };
        let found = choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(&text));
        let unknown = || self.problem(&format!("cannot be `{text}`")).choose(&text, choices.iter().copied());
        found.map(Some).ok_or_else(unknown)
    }

    /// Like [`word`](Self::word), as a string for the definition.
    pub fn choice(&self, choices: &[&'static str]) -> Result<Option<String>, Problem> {
        Ok(self.word(choices)?.map(str::to_owned))
    }

    pub fn required_word(&self, choices: &[&'static str]) -> Result<&'static str, Problem> {
        self.word(choices)?.ok_or_else(|| self.missing())
    }

    pub fn arn(&self) -> Result<Option<String>, Problem> {
        if self.text().is_some_and(|text| !text.starts_with("arn:") || text.split(':').count() < 6) {
            let fix = "write `arn:PARTITION:SERVICE:REGION:ACCOUNT:RESOURCE`";
            return Err(self.problem("is not an ARN").suggest(fix));
        }
        Ok(self.text())
    }

    /// `minSize` and `maxSize`.
    pub fn sizes(&self) -> Result<(u32, u32), Problem> {
        let size = |name| self.get(name).number(0..=u32::MAX);
        match (size("minSize")?.unwrap_or(0), size("maxSize")?) {
            (0, None) => Ok((0, 0)),
            (_, None) => Err(self.get("maxSize").missing()),
            (least, Some(most)) if least > most => {
                Err(self.get("minSize").problem(&format!("is {least}, which is above `maxSize`, {most}")))
            }
            (least, Some(most)) => Ok((least, most)),
        }
    }

    /// Refuses a label or a taint that is not well formed.
    pub fn check_label(&self, key: &str, value: &str) -> Result<(), Problem> {
        if is_label_key(key) && is_label_value(value) {
            return Ok(());
        }
        Err(self
            .problem(&format!("has `{key}={value}`, which Kubernetes does not accept"))
            .suggest(LABEL_RULE))
    }

    /// Refuses a node's label that a kubelet would not start with.
    pub fn check_node_label(&self, key: &str, value: &str) -> Result<(), Problem> {
        self.check_label(key, value)?;
        if is_kubelet_label(key) {
            return Ok(());
        }
        let problem = self.problem(&format!("has the label `{key}`, with which the kubelet does not start"));
        Err(problem
            .suggest("use a key under `node.kubernetes.io/`, or one outside `kubernetes.io` and `k8s.io`"))
    }

    pub fn labels(&self) -> Result<StringMap, Problem> {
        let label = |(key, value): &'a (String, Tree)| {
            let text = value.text().unwrap_or_default();
            self.within(Some(value), self.path.clone()).check_node_label(key, text)?;
            Ok((key.clone(), text.to_owned()))
        };
        self.tree.map_or(&[][..], Tree::entries).iter().map(label).collect()
    }

    pub fn tags(&self) -> Result<StringMap, Problem> {
        let mut tags = BTreeMap::new();
        for tag in self.items() {
            let key = tag.get("key").required_text()?;
            if key.starts_with(RESERVED_TAGS) || key.starts_with("aws:") {
                return Err(tag.problem(&format!("sets the reserved tag `{key}`")).suggest("remove it"));
            }
            let value = tag.get("value").text().unwrap_or_default();
            if tags.insert(key.clone(), value.clone()).is_some_and(|other| other != value) {
                let problem = tag.problem(&format!("gives the tag `{key}` a second value"));
                return Err(problem.suggest("keep one"));
            }
        }
        Ok(tags)
    }
}
