//! Strict Jinja templates and conditions.

mod analysis;
pub(crate) mod budget;
mod mention;
mod sandbox;
mod size;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use minijinja::{
    Environment, ErrorKind, UndefinedBehavior, Value,
    syntax::SyntaxConfig,
    value::{Serde, ValueKind},
};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use self::{
    budget::{WorkBudget, spend},
    sandbox::Program,
};
use crate::{
    effect::Output,
    limits::{OUTPUT_BYTES, TEMPLATE_FUEL, TEMPLATE_WORK},
    members::{Member, is_reserved},
    syntax::cache::TemplateCache,
};

pub(crate) use self::{
    analysis::{Analysis, Need, Reference, Root},
    mention::{Mention, mentions, replace_mentions},
    size::{ITEM_BYTES, Size},
};

/// Text that may hold `{{ … }}`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Template(String);

/// An expression that is true or false, such as a step's `if`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Condition(String);

/// The variables that are available to a template.
#[derive(Clone, Copy)]
pub struct Variables<'a> {
    /// `params`.
    pub params: &'a BTreeMap<String, String>,
    /// `member`, within a rollout.
    pub member: Option<&'a Member>,
    /// `secrets`, only where the result is never stored.
    pub secrets: Option<&'a BTreeMap<String, String>>,
    /// The standard output of a finished step, by its name.
    pub steps: &'a dyn Fn(&str) -> Option<&'a str>,
}

/// Why a template or a condition could not be evaluated. The error never contains the value of a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}{}", suggestion.as_ref().map(|text| format!("; {text}")).unwrap_or_default())]
pub struct TemplateError {
    pub(crate) message: String,
    pub(crate) suggestion: Option<String>,
}

impl TemplateError {
    fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), suggestion: None }
    }

    fn suggest(self, suggestion: impl Into<String>) -> Self {
        Self { suggestion: Some(suggestion.into()), ..self }
    }
}

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    sandbox::install(&mut environment);
    environment.set_auto_escape_callback(|_| minijinja::AutoEscape::None);
    environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default());
    environment.add_filter("bool", truth);
    // Jinja would print `True`, `None` and `['a']`. Programs and APIs cannot parse those, so print JSON.
    environment.set_formatter(|out, state, value| {
        match sandbox::measure_value(value).map(|_| value.kind())? {
            ValueKind::Bool | ValueKind::None | ValueKind::Seq | ValueKind::Map => {
                let json = serde_json::to_string(value)
                    .map_err(|error| minijinja::Error::new(ErrorKind::BadSerialization, error.to_string()))?;
                Ok(out.write_str(&json)?)
            }
            _ => minijinja::escape_formatter(out, state, value),
        }
    });
    environment
});

/// Parses a word such as `yes` or `off` as a boolean, in any letter case.
pub(crate) fn truth_of(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" | "" => Some(false),
        _ => None,
    }
}

fn truth(value: &Value) -> Result<bool, minijinja::Error> {
    match value.as_str() {
        Some(text) => truth_of(text).ok_or_else(|| {
            let start: String = text.chars().take(60).collect();
            let detail = format!("{start:?} is neither true nor false; compare it, as with `!= \"\"`");
            minijinja::Error::new(ErrorKind::InvalidOperation, detail)
        }),
        None if value.is_undefined() => Err(ErrorKind::UndefinedError.into()),
        None => Ok(value.is_true()),
    }
}

/// Whether text has no delimiters, and so renders as itself.
pub(crate) fn is_literal(text: &str) -> bool {
    !text.as_bytes().windows(2).any(|pair| matches!(pair, b"{{" | b"{%" | b"{#"))
}

impl Template {
    /// A template with this source, which is not checked until it renders.
    pub fn new(source: impl Into<String>) -> Self {
        Self(source.into())
    }

    /// A template that renders as exactly this text.
    pub(crate) fn literal(text: &str) -> Self {
        Self(if is_literal(text) { text.to_owned() } else { format!("{{{{ {} }}}}", Json::from(text)) })
    }

    /// The source text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Renders the template.
    pub fn render(&self, variables: &Variables) -> Result<String, TemplateError> {
        render(&self.0, variables)
    }
}

impl Condition {
    /// A condition with this source, which is not checked until it is evaluated.
    pub fn new(source: impl Into<String>) -> Self {
        Self(source.into())
    }

    /// The source text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Evaluates the condition. A text result must spell a boolean, such as `yes` or `false`; other text is an
    /// error.
    pub fn holds(&self, variables: &Variables) -> Result<bool, TemplateError> {
        static COMPILED: TemplateCache<Compiled> = TemplateCache::new();
        let compile = |source: &str| Compiled::new(Analysis::of_condition(source)?, Program::of_condition);
        COMPILED.get(&self.0, compile)?.holds(variables, None)
    }

    /// Evaluates an `assert`, which may read the answer to an HTTP request as `response`.
    pub(crate) fn holds_for_response(
        &self,
        variables: &Variables,
        status: u16,
        text: &str,
    ) -> Result<bool, TemplateError> {
        let json = serde_json::from_str::<Json>(text).ok().map(|json| ("json", Value::from(Serde(json))));
        let fields = [("status", Value::from(status)), ("text", Value::from(text.trim()))];
        let response = Value::from_pairs(fields.into_iter().chain(json));
        Compiled::new(Analysis::of_assertion(&self.0)?, Program::of_condition)?
            .holds(variables, Some(response))
    }

    /// Whether an `assert` reads `response.status`.
    pub(crate) fn reads_response_status(&self) -> bool {
        let mut references =
            Analysis::of_assertion(&self.0).into_iter().flat_map(|analysis| analysis.references);
        references.any(|reference| reference.root == Root::Response && reference.name() == Some("status"))
    }
}

/// The variables that a template or a condition names, each as its constant keys: `["steps", "a", "json", "id"]`.
pub fn paths(text: &str) -> Vec<Vec<String>> {
    let is_condition = is_literal(text);
    if is_condition && mentions(text, true).is_empty() {
        return Vec::new();
    }
    let analysis = if is_condition { Analysis::of_condition(text) } else { Analysis::of_template(text) };
    let references = analysis.into_iter().flat_map(|analysis| analysis.references);
    references.map(|it| [it.root.word().to_owned()].into_iter().chain(it.path).collect()).collect()
}

/// A JSON value with each string in it rendered as a template. Keys stay as they are.
pub fn render_json(value: &Json, variables: &Variables) -> Result<Json, TemplateError> {
    map_strings(value, false, &|source| render(source, variables))
}

/// A JSON value with each string in it replaced, and each key too if `with_keys` says so.
///
/// The templates that `change` renders share one budget.
pub(crate) fn map_strings<E>(
    value: &Json,
    with_keys: bool,
    change: &impl Fn(&str) -> Result<String, E>,
) -> Result<Json, E> {
    use serde_json::Value::{Array, Object, String};
    let _budget = WorkBudget::open(TEMPLATE_WORK);
    let new_key = |key: &str| if with_keys { change(key) } else { Ok(key.to_owned()) };
    let inner = |item| map_strings(item, with_keys, change);
    match value {
        String(text) => change(text).map(String),
        Array(items) => items.iter().map(inner).collect(),
        Object(entries) => entries.iter().map(|(key, item)| Ok((new_key(key)?, inner(item)?))).collect(),
        other => Ok(other.clone()),
    }
}

/// Renders a template with `params` and one item, which the template refers to as `root` (`member` or `entry`).
pub(crate) fn render_item(
    source: &str,
    root: Root,
    item: &Member,
    params: &BTreeMap<String, String>,
) -> Result<String, TemplateError> {
    let other = if root == Root::Entry { Root::Member } else { Root::Entry };
    if !is_literal(source) && Compiled::of(source)?.analysis.names(other) {
        return Err(TemplateError::new(format!("`{}` is undefined", other.word())));
    }
    render(source, &Variables { params, member: Some(item), secrets: None, steps: &|_| None })
}

fn render(source: &str, variables: &Variables) -> Result<String, TemplateError> {
    if is_literal(source) {
        return Ok(source.to_owned());
    }
    let Compiled { analysis, program } = &*Compiled::of(source)?;
    evaluate(analysis, variables, None, |context| program.render(context))
}

/// A template or a condition that is ready to run.
pub(crate) struct Compiled {
    pub analysis: Analysis,
    program: Program,
}

impl Compiled {
    pub fn of(source: &str) -> Result<Arc<Self>, TemplateError> {
        static COMPILED: TemplateCache<Compiled> = TemplateCache::new();
        COMPILED.get(source, |source| Self::new(Analysis::of_template(source)?, Program::of_template))
    }

    fn new(
        analysis: Analysis,
        compile: fn(&str) -> Result<Program, minijinja::Error>,
    ) -> Result<Self, TemplateError> {
        let program = compile(&analysis.source).map_err(|error| TemplateError::new(error.to_string()))?;
        Ok(Self { analysis, program })
    }

    fn holds(&self, variables: &Variables, response: Option<Value>) -> Result<bool, TemplateError> {
        evaluate(&self.analysis, variables, response, |context| truth(&self.program.evaluate(context)?))
    }
}

fn evaluate<T>(
    analysis: &Analysis,
    variables: &Variables,
    response: Option<Value>,
    run: impl FnOnce(Value) -> Result<T, minijinja::Error>,
) -> Result<T, TemplateError> {
    refuse_cut_output(analysis, variables)?;
    if let Some(member) = variables.member {
        let mut uses = analysis.references.iter().filter(|reference| reference.root == Root::Member);
        uses.try_for_each(|reference| member.refuse_use(reference.name())).map_err(TemplateError::new)?;
    }
    let context = context(analysis, variables, response);
    let undefined = |need| {
        let mut needed = analysis.references.iter().filter(|reference| reference.need == need);
        needed.find_map(|reference| explain_undefined(reference, &context, variables))
    };
    if let Some(name) = analysis.unknown.first() {
        return Err(TemplateError::new(format!("`{name}` is undefined")));
    }
    // Some filters take an undefined value for an empty one, even in strict mode.
    if let Some(error) = undefined(Need::Always) {
        return Err(error);
    }
    run(context.clone()).map_err(|error| {
        if error.kind() == ErrorKind::OutOfFuel {
            // The template's own budget is closed by now, so `spend(0)` tests the budget that it shares with
            // others.
            let error = TemplateError::new(match spend(0) {
                Ok(()) => format!("the template takes over {TEMPLATE_FUEL} operations"),
                Err(_) => "this template and those before it take too much work together".to_owned(),
            });
            return error.suggest("work the value out in a step, and read that step's output");
        }
        if error.kind() == ErrorKind::UndefinedError
            && let Some(error) = undefined(Need::Sometimes).or_else(|| undefined(Need::Guarded))
        {
            return error;
        }
        // An error's detail may quote a secret in a transformed form that masking would miss, so the detail is
        // dropped.
        let detail = if analysis.names(Root::Secrets) { None } else { error.detail() };
        let cause = detail.map_or_else(|| error.kind().to_string(), str::to_owned);
        TemplateError::new(format!("the template failed: {cause}"))
    })
}

/// Refuses a template that reads a step's truncated output, which would silently give a wrong value.
fn refuse_cut_output(analysis: &Analysis, variables: &Variables) -> Result<(), TemplateError> {
    let mut steps =
        analysis.references.iter().filter(|it| it.root == Root::Steps).filter_map(Reference::name);
    let Some(step) = steps.find(|step| (variables.steps)(step).is_some_and(Output::is_cut)) else {
        return Ok(());
    };
    let kept = OUTPUT_BYTES / 1024;
    let error =
        TemplateError::new(format!("step {step} printed more than {kept} KiB, so its output was cut"));
    Err(error.suggest("have it write to a file, and read that file in this step"))
}

/// Builds the context from only the variables that the template refers to, so the cost does not grow with the run.
fn context(analysis: &Analysis, variables: &Variables, response: Option<Value>) -> Value {
    let texts = |root, map: &BTreeMap<String, String>| {
        Value::from_pairs(analysis.named_in(root, map).map(|(name, text)| {
            // If this uses the budget up, the template fails as it starts.
            _ = spend(ITEM_BYTES + text.len());
            (name, text.as_str())
        }))
    };
    let member = |root, member: &Member| {
        let fields = analysis.named_in(root, &member.fields).filter(|(name, _)| !is_reserved(name));
        let fields = fields.map(|(name, value)| (name, Value::from(Serde(value))));
        Value::from_pairs(fields.chain([("id", Value::from(member.id.as_str()))]))
    };
    let steps = || {
        let mut reads_json = BTreeMap::new();
        for reference in analysis.references.iter().filter(|reference| reference.root == Root::Steps) {
            if let Some(name) = reference.name() {
                *reads_json.entry(name).or_default() |= reference.path.get(1).is_none_or(|key| key == "json");
            }
        }
        Value::from_pairs(reads_json.into_iter().filter_map(|(name, reads_json): (&str, bool)| {
            let stdout = (variables.steps)(name)?.trim();
            let json = if reads_json { serde_json::from_str::<Json>(stdout).ok() } else { None };
            let json = json.map(|json| ("json", Value::from(Serde(json))));
            Some((name, Value::from_pairs([("stdout", Value::from(stdout))].into_iter().chain(json))))
        }))
    };
    Value::from_pairs(
        Root::ALL.into_iter().chain([Root::Response]).filter(|&root| analysis.names(root)).filter_map(
            |root| {
                let value = match root {
                    Root::Params => texts(root, variables.params),
                    Root::Member | Root::Entry => member(root, variables.member?),
                    Root::Secrets => texts(root, variables.secrets?),
                    Root::Steps => steps(),
                    Root::Response => response.clone()?,
                };
                Some((root.word(), value))
            },
        ),
    )
}

fn explain_undefined(reference: &Reference, context: &Value, variables: &Variables) -> Option<TemplateError> {
    let mut value = context.get_attr(reference.root.word()).unwrap_or_default();
    let mut depth = 0;
    while !value.is_undefined() {
        let key = reference.path.get(depth)?;
        let index = if value.kind() == ValueKind::Map { None } else { key.parse::<i64>().ok() };
        value = value.get_item(&index.map_or_else(|| key.as_str().into(), Value::from)).unwrap_or_default();
        depth += 1;
    }
    let cause = match (reference.root, depth, variables.member) {
        (Root::Steps, 1, _) => ": that step was skipped, or has not succeeded".to_owned(),
        (Root::Steps, 2, _) if reference.path[1] == "json" => ": that step's output is not JSON".to_owned(),
        (Root::Response, 1, _) => ": the answer is not JSON".to_owned(),
        (root @ (Root::Member | Root::Entry), _, Some(item)) => format!(" for {} `{}`", root.word(), item.id),
        _ => String::new(),
    };
    Some(TemplateError::new(format!("`{reference}` is undefined{cause}")))
}
