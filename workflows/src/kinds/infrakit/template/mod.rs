//! Go templates over an InfraKit instance description. A template can read nothing else, and printing a missing
//! value is an error.

mod cost;
mod functions;
mod instrument;

use std::{fmt, sync::Arc};

use gotmpl::{
    MissingKey, Template, TemplateError, Value,
    parse::{BranchNode, Expr, ListNode, Node, Parser, PipeNode},
};

use super::description::{self, FIELDS};
use crate::{
    limits::{EXPRESSION_OPERATORS, GO_SOURCE_BYTES, TEMPLATE_FUEL, TEMPLATE_WORK},
    members::Member,
    syntax::{
        cache::TemplateCache,
        source::closest,
        template::budget::{RESULT_UNITS, WorkBudget},
    },
};

const NAME: &str = "template";

/// What Go's formatting functions print in place of a value that is absent or of another type.
const PLACEHOLDERS: [&str; 2] = ["<nil>", "%!"];

static COMPILED: TemplateCache<GoTemplate> = TemplateCache::new();

struct GoTemplate {
    template: Template,
    /// Properties may be large, and few templates read them.
    reads_properties: bool,
}

/// A template's text with bare delimiters in place of the escaped ones.
fn unescape(source: &str) -> String {
    let pairs = [(r"\\{\\{", "{{"), (r"\\}\\}", "}}"), (r"\{\{", "{{"), (r"\}\}", "}}")];
    pairs.into_iter().fold(source.to_owned(), |text, (escaped, bare)| text.replace(escaped, bare))
}

/// Checks for errors that every member would hit: bad syntax, an unknown function or an unknown field.
pub fn check(source: &str) -> Result<(), String> {
    compile_for_description(source).map(drop)
}

/// Whether a template is just `{{.ID}}`.
pub fn is_id(source: &str) -> bool {
    let source = unescape(source);
    let action = source.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
    action.is_some_and(|action| action.trim() == ".ID")
}

/// Renders a template, with the member's description as the dot (`.`).
pub fn render(source: &str, member: &Member) -> Result<String, String> {
    if !source.contains(['{', '}']) {
        return Ok(source.to_owned());
    }
    let compiled = COMPILED.get(source, compile_for_description)?;
    execute(source, &compiled, &dot(member, compiled.reads_properties))
}

/// Renders a template over any data, as instance-manager does for its `crd` strategy.
pub fn render_data(source: &str, data: &serde_json::Value) -> Result<String, String> {
    execute(source, &compile(source, false)?, &functions::decoded(data))
}

fn execute(source: &str, compiled: &GoTemplate, dot: &Value) -> Result<String, String> {
    let _budget = WorkBudget::open(TEMPLATE_WORK);
    let mut output = BoundedText::default();
    let executed = compiled.template.execute_template_fmt(&mut output, NAME, dot);
    let BoundedText(text) = output;
    cost::check_size(text.len()).and(executed).map_err(explain)?;
    cost::spend(text.len() * RESULT_UNITS).map_err(explain)?;
    if PLACEHOLDERS.iter().any(|mark| text.contains(mark) && !source.contains(mark)) {
        return Err(format!("the template formats a value that is absent or of another type: {text:?}"));
    }
    Ok(text)
}

/// Stops the template once it has printed too much.
#[derive(Default)]
struct BoundedText(String);

impl fmt::Write for BoundedText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        cost::check_size(self.0.len()).map_err(|_| fmt::Error)
    }
}

fn dot(member: &Member, with_properties: bool) -> Value {
    let text = |text: &str| Value::String(text.into());
    let properties = if with_properties { description::properties(member) } else { None };
    let values = [
        text(&member.id),
        description::logical_id(member).map_or(Value::Nil, text),
        description::tags(member).map_or_else(|| Value::Map(Arc::default()), functions::decoded),
        properties.map_or(Value::Nil, |json| text(&json.to_string())),
    ];
    Value::Map(Arc::new(FIELDS.into_iter().map(Arc::from).zip(values).collect()))
}

fn explain(error: TemplateError) -> String {
    match error {
        TemplateError::Parse { message, .. } | TemplateError::Lex { message, .. } => {
            format!("the template does not parse: {message}")
        }
        TemplateError::Exec(message) => format!("the template failed: {message}"),
        other => format!("the template failed: {other}"),
    }
}

fn compile_for_description(source: &str) -> Result<GoTemplate, String> {
    compile(&unescape(source), true)
}

fn compile(source: &str, is_for_description: bool) -> Result<GoTemplate, String> {
    refuse_long(source)?;
    let (mut tree, defines) = Parser::new(source, "{{", "}}").and_then(Parser::parse).map_err(explain)?;
    if !defines.is_empty() {
        return Err(NO_NAMED_TEMPLATES.to_owned());
    }
    let mut checker = NameChecker { is_for_description, reads_properties: false };
    checker.list(&tree, true)?;
    instrument::list(&mut tree);
    let template = Template::new("").missing_key(MissingKey::Error).max_range_iters(TEMPLATE_FUEL);
    let template = functions::add(template).add_parse_tree(NAME, tree);
    Ok(GoTemplate { template, reads_properties: checker.reads_properties })
}

fn refuse_long(source: &str) -> Result<(), String> {
    if source.len() > GO_SOURCE_BYTES {
        return Err(format!("the template is over {} MiB long", GO_SOURCE_BYTES >> 20));
    }
    // The parser limits nesting, but not chains of `else if` and `else with`, although it recurses for each link.
    let is_chained = |after: &&str| ["if", "with"].iter().any(|word| after.trim_start().starts_with(word));
    if source.split("else").skip(1).filter(is_chained).count() > EXPRESSION_OPERATORS {
        return Err(format!("the template has over {EXPRESSION_OPERATORS} of `else if` and `else with`"));
    }
    Ok(())
}

const NO_NAMED_TEMPLATES: &str = "`define`, `block` and `template` are not supported";

/// Checks the names in a template.
///
/// In its methods, `at_top` is true while the dot is still the description, outside any `range` or `with` body.
struct NameChecker {
    /// Only then are the fields known.
    is_for_description: bool,
    reads_properties: bool,
}

impl NameChecker {
    fn list(&mut self, list: &ListNode, at_top: bool) -> Result<(), String> {
        list.nodes.iter().try_for_each(|node| match node {
            Node::Text(_) | Node::Break(_) | Node::Continue(_) => Ok(()),
            Node::Template(_) | Node::Define(_) => Err(NO_NAMED_TEMPLATES.to_owned()),
            Node::List(list) => self.list(list, at_top),
            Node::If(branch) => self.branch(branch, at_top, at_top),
            Node::Range(branch) | Node::With(branch) => self.branch(branch, at_top, false),
            Node::Action(action) => self.pipe(&action.pipe, at_top),
        })
    }

    fn branch(&mut self, branch: &BranchNode, at_top: bool, body_at_top: bool) -> Result<(), String> {
        self.pipe(&branch.pipe, at_top)?;
        self.list(&branch.body, body_at_top)?;
        branch.else_body.iter().try_for_each(|body| self.list(body, at_top))
    }

    fn pipe(&mut self, pipe: &PipeNode, at_top: bool) -> Result<(), String> {
        pipe.commands.iter().flat_map(|command| &command.args).try_for_each(|arg| self.expr(arg, at_top))
    }

    fn expr(&mut self, expr: &Expr, at_top: bool) -> Result<(), String> {
        match expr {
            Expr::Dot(_) if at_top => self.path(&[] as &[&str]),
            Expr::Field(_, path) if at_top => self.path(path),
            Expr::Variable(_, name, path) if name == "$" => self.path(path),
            Expr::Pipe(_, pipe) => self.pipe(pipe, at_top),
            Expr::Chain(_, inner, _) => self.expr(inner, at_top),
            Expr::Identifier(_, name) if functions::names().all(|known| known != name) => {
                Err(unknown("there is no function", name, functions::names()))
            }
            _ => Ok(()),
        }
    }

    /// Checks a path of fields that starts at the description.
    fn path(&mut self, path: &[impl AsRef<str>]) -> Result<(), String> {
        let first = path.first().map(AsRef::as_ref);
        self.reads_properties |= matches!(first, None | Some("Properties"));
        match (first, path.len()) {
            _ if !self.is_for_description => Ok(()),
            (Some(name), _) if !FIELDS.contains(&name) => {
                Err(unknown("a description has no field", name, FIELDS.into_iter()))
            }
            (Some("Properties"), 2..) => {
                Err("`.Properties` is JSON text; its fields are in `(jsonDecode .Properties)`".to_owned())
            }
            (Some(name @ ("ID" | "LogicalID")), 2..) => Err(format!("`.{name}` is text, and has no fields")),
            _ => Ok(()),
        }
    }
}

fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let meant = closest(name, known).map(|meant| format!("; did you mean `{meant}`?"));
    format!("{what} `{name}`{}", meant.unwrap_or_default())
}
