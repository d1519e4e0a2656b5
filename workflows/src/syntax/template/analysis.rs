//! Static analysis of a template: finds the variables that it refers to, without rendering it.
//!
//! Params, fields and output are always text. Jinja treats any non-empty text as true, even `false`, and never
//! finds text equal to a number. So this pass also inserts `| bool` wherever a value is tested, and refuses to mix
//! text and numbers.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use minijinja::{
    ErrorKind, Value,
    machinery::{
        Token,
        ast::{BinOpKind, CallArg, Expr, Stmt, UnaryOpKind},
        parse, parse_expr, tokenize,
    },
    value::ValueKind,
};

use super::{ENVIRONMENT, TemplateError, sandbox::NOT_CONSTANT};
use crate::limits::{EXPRESSION_OPERATORS, JINJA_TOKENS, NAME_BYTES};

/// A variable that rollbook supplies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Root {
    Params,
    Member,
    /// Only in a sync's `entry_key`.
    Entry,
    Secrets,
    Steps,
    /// Only in an `assert`. Anywhere else it is an ordinary name, which a template may set.
    Response,
}

impl Root {
    /// Those that every template knows.
    pub const ALL: [Self; 5] = [Self::Params, Self::Member, Self::Entry, Self::Secrets, Self::Steps];

    pub fn word(self) -> &'static str {
        match self {
            Self::Params => "params",
            Self::Member => "member",
            Self::Entry => "entry",
            Self::Secrets => "secrets",
            Self::Steps => "steps",
            Self::Response => "response",
        }
    }
}

/// How much a template depends on a value being there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    /// Every rendering reads the value.
    Always,
    /// The value is read only in a branch.
    Sometimes,
    /// The value has a `default`, or is tested with `is defined`.
    Guarded,
}

/// One use of a variable, such as `member.tags["Name"]`.
#[derive(Debug, Clone)]
pub(crate) struct Reference {
    pub root: Root,
    /// The keys after the root, as far as they are constant.
    pub path: Vec<String>,
    pub need: Need,
}

impl Reference {
    /// The name of the param, field, secret or step.
    pub fn name(&self) -> Option<&str> {
        self.path.first().map(String::as_str)
    }

    fn of(expr: &Expr, has_response: bool) -> Option<Self> {
        let (inner, key) = match expr {
            Expr::Var(var) => {
                let mut roots = Root::ALL.into_iter().chain(has_response.then_some(Root::Response));
                let root = roots.find(|root| root.word() == var.id)?;
                return Some(Self { root, path: Vec::new(), need: Need::Always });
            }
            Expr::GetAttr(get) => (&get.expr, get.name.to_owned()),
            Expr::GetItem(get) => (&get.expr, constant(&get.subscript_expr)?.to_string()),
            _ => return None,
        };
        let mut reference = Self::of(inner, has_response)?;
        reference.path.push(key);
        Some(reference)
    }

    fn is_text(&self) -> bool {
        match self.root {
            Root::Steps => self.path.get(1).is_some_and(|key| key == "stdout"),
            Root::Response => self.name() == Some("text"),
            _ => true,
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.root.word())?;
        self.path.iter().try_for_each(|key| {
            let plain = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if plain { write!(f, ".{key}") } else { write!(f, "[{key:?}]") }
        })
    }
}

/// A template or a condition that parses.
#[derive(Debug)]
pub(crate) struct Analysis {
    /// The source to evaluate.
    pub source: String,
    /// In the order of the source.
    pub references: Vec<Reference>,
    /// Variables that neither rollbook, Jinja nor the template itself defines.
    pub unknown: Vec<String>,
}

impl Analysis {
    pub fn of_template(source: &str) -> Result<Self, TemplateError> {
        refuse_long(source, false)?;
        let tree = parse(source, "", ENVIRONMENT.syntax().clone()).map_err(|error| {
            syntax_error("template", &error)
                .suggest("to keep braces as text, put them in `{% raw %}…{% endraw %}`")
        })?;
        let mut analyzer = Analyzer::default();
        analyzer.statement(&tree, Need::Always);
        analyzer.finish(source)
    }

    pub fn of_condition(source: &str) -> Result<Self, TemplateError> {
        Self::of_expression(source, false)
    }

    /// A condition that may also read `response`.
    pub fn of_assertion(source: &str) -> Result<Self, TemplateError> {
        Self::of_expression(source, true)
    }

    fn of_expression(source: &str, has_response: bool) -> Result<Self, TemplateError> {
        const FORM: &str = "write an expression without braces, such as `params.version != \"dev\"`";
        refuse_long(source, true)?;
        let tree = parse_expr(source).map_err(|error| syntax_error("condition", &error).suggest(FORM))?;
        let mut analyzer = Analyzer { has_response, ..Analyzer::default() };
        analyzer.tested(&tree, Need::Always);
        analyzer.finish(source)
    }

    pub fn names(&self, root: Root) -> bool {
        self.references.iter().any(|reference| reference.root == root)
    }

    /// The entries of `map` that the template may read through the variable `root`.
    pub fn named_in<'m, T>(
        &self,
        root: Root,
        map: &'m BTreeMap<String, T>,
    ) -> impl Iterator<Item = (&'m str, &'m T)> {
        let references = self.references.iter().filter(|reference| reference.root == root);
        let entries: Vec<_> = match references.map(Reference::name).collect::<Option<BTreeSet<_>>>() {
            Some(names) => names.into_iter().filter_map(|name| map.get_key_value(name)).collect(),
            None => map.iter().collect(),
        };
        entries.into_iter().map(|(name, value)| (name.as_str(), value))
    }
}

/// Evaluates a constant expression. Arithmetic on lists is not evaluated, because the result may be huge.
fn constant(expr: &Expr) -> Option<Value> {
    let is_literal = matches!(expr, Expr::List(_) | Expr::Tuple(_));
    if is_literal || !has_list(expr) { expr.as_const() } else { None }
}

/// Whether a list is written among the operands of an expression.
fn has_list(expr: &Expr) -> bool {
    match expr {
        Expr::List(_) | Expr::Tuple(_) => true,
        Expr::UnaryOp(unary) => has_list(&unary.expr),
        Expr::BinOp(both) => has_list(&both.left) || has_list(&both.right),
        Expr::Compare(chain) => has_list(&chain.expr) || chain.ops.iter().any(|link| has_list(&link.expr)),
        _ => false,
    }
}

fn refuse_long(source: &str, is_expression: bool) -> Result<(), TemplateError> {
    if source.len() <= EXPRESSION_OPERATORS {
        return Ok(());
    }
    // Each `elif` nests all that follows it one level deeper.
    let (mut operators, mut branches) = (0, 0);
    let tokens = tokenize(source, is_expression, ENVIRONMENT.syntax().clone()).map_while(Result::ok);
    for (index, (token, _)) in tokens.enumerate() {
        if index == JINJA_TOKENS {
            let error =
                TemplateError::new(format!("the template has over {JINJA_TOKENS} names, values and symbols"));
            return Err(error.suggest("work the value out in a step, and read that step's output"));
        }
        match token {
            Token::Ident(name) if name.len() > NAME_BYTES => {
                let message = format!("a name in the template has over {NAME_BYTES} bytes");
                return Err(TemplateError::new(message));
            }
            Token::VariableStart | Token::BlockStart => operators = branches,
            Token::Ident("elif") => branches += 1,
            Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Comma | Token::Colon => {}
            Token::Ident(word) if !matches!(word, "and" | "or" | "not" | "if" | "in" | "is") => {}
            _ => operators += 1,
        }
        if operators > EXPRESSION_OPERATORS {
            let error =
                TemplateError::new(format!("an expression has over {EXPRESSION_OPERATORS} operators"));
            return Err(error.suggest("split it up, or test against a list with `in`"));
        }
    }
    Ok(())
}

fn syntax_error(what: &str, error: &minijinja::Error) -> TemplateError {
    TemplateError::new(format!("the {what} does not parse: {}", error.detail().unwrap_or("syntax error")))
}

#[derive(Default)]
struct Analyzer<'s> {
    has_response: bool,
    references: Vec<Reference>,
    variables: Vec<&'s str>,
    locals: BTreeSet<&'s str>,
    /// The filters to add to the source, each with the place where its input ends.
    filters: Vec<(usize, &'static str)>,
    error: Option<TemplateError>,
}

impl<'s> Analyzer<'s> {
    fn finish(mut self, original: &str) -> Result<Analysis, TemplateError> {
        if let Some(error) = self.error {
            return Err(error);
        }
        self.filters.sort_unstable();
        let mut source = String::with_capacity(original.len());
        let mut start = 0;
        for (end, filter) in self.filters {
            source.extend([&original[start..end], "|", filter, " "]);
            start = end;
        }
        source.push_str(&original[start..]);
        let known = |name: &&str| {
            *name == "loop"
                || self.locals.contains(name)
                || ENVIRONMENT.globals().any(|(key, _)| key == *name)
        };
        let unknown = self.variables.into_iter().filter(|name| !known(name)).map(str::to_owned).collect();
        Ok(Analysis { source, references: self.references, unknown })
    }

    fn refuse(&mut self, message: String, suggestion: impl Into<String>) {
        self.error.get_or_insert(TemplateError::new(message).suggest(suggestion));
    }

    fn statements(&mut self, statements: &[Stmt<'s>], need: Need) {
        statements.iter().for_each(|statement| self.statement(statement, need));
    }

    fn statement(&mut self, statement: &Stmt<'s>, need: Need) {
        match statement {
            Stmt::Template(template) => self.statements(&template.children, need),
            Stmt::EmitRaw(_) => {}
            Stmt::EmitExpr(emit) => self.value(&emit.expr, need),
            Stmt::ForLoop(each) => {
                self.bind(&each.target);
                self.value(&each.iter, need);
                each.filter_expr.iter().for_each(|filter| self.tested(filter, Need::Sometimes));
                self.statements(&each.body, Need::Sometimes);
                self.statements(&each.else_body, Need::Sometimes);
            }
            Stmt::IfCond(branch) => {
                self.tested(&branch.expr, need);
                self.statements(&branch.true_body, Need::Sometimes);
                self.statements(&branch.false_body, Need::Sometimes);
            }
            Stmt::WithBlock(with) => {
                for (target, value) in &with.assignments {
                    self.bind(target);
                    self.value(value, need);
                }
                self.statements(&with.body, need);
            }
            Stmt::Set(set) => {
                self.bind(&set.target);
                self.value(&set.expr, need);
            }
            Stmt::SetBlock(set) => {
                self.bind(&set.target);
                self.values(&set.filter, need);
                self.statements(&set.body, need);
            }
            Stmt::AutoEscape(block) => {
                self.value(&block.enabled, need);
                self.statements(&block.body, need);
            }
            Stmt::FilterBlock(block) => {
                self.value(&block.filter, need);
                self.statements(&block.body, need);
            }
            Stmt::Do(call) => {
                self.value(&call.call.expr, need);
                self.arguments(&call.call.args, need);
            }
        }
    }

    fn bind(&mut self, target: &Expr<'s>) {
        match target {
            Expr::Var(var) if Reference::of(target, self.has_response).is_some() => {
                self.refuse(format!("a template cannot set `{}`", var.id), "choose another name");
            }
            Expr::Var(var) => _ = self.locals.insert(var.id),
            Expr::List(list) => list.items.iter().for_each(|item| self.bind(item)),
            Expr::Tuple(tuple) => tuple.items.iter().for_each(|item| self.bind(item)),
            _ => {}
        }
    }

    /// Visits an expression that is used only as a boolean.
    fn tested(&mut self, expr: &Expr<'s>, need: Need) {
        match expr {
            Expr::BinOp(both) if matches!(both.op, BinOpKind::ScAnd | BinOpKind::ScOr) => {
                self.tested(&both.left, need);
                self.tested(&both.right, Need::Sometimes);
            }
            Expr::IfExpr(choice) => {
                self.tested(&choice.test_expr, need);
                self.tested(&choice.true_expr, Need::Sometimes);
                choice.false_expr.iter().for_each(|other| self.tested(other, Need::Sometimes));
            }
            Expr::Var(_) | Expr::GetAttr(_) | Expr::GetItem(_) | Expr::Filter(_) | Expr::Slice(_) => {
                self.filters.push((expr.span().end_offset as usize, "bool"));
                self.value(expr, need);
            }
            _ => self.value(expr, need),
        }
    }

    fn values<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr<'s>>, need: Need)
    where
        's: 'e,
    {
        exprs.into_iter().for_each(|expr| self.value(expr, need));
    }

    fn arguments(&mut self, arguments: &[CallArg<'s>], need: Need) {
        use CallArg::{Kwarg, KwargSplat, Pos, PosSplat};
        self.values(arguments.iter().map(|(Pos(e) | Kwarg(_, e) | PosSplat(e) | KwargSplat(e))| e), need);
    }

    fn value(&mut self, expr: &Expr<'s>, need: Need) {
        if let Some(reference) = Reference::of(expr, self.has_response) {
            return self.references.push(Reference { need, ..reference });
        }
        match expr {
            Expr::Var(var) => self.variables.push(var.id),
            Expr::Const(_) => {}
            Expr::Slice(slice) => {
                self.value(&slice.expr, need);
                self.values([&slice.start, &slice.stop, &slice.step].into_iter().flatten(), need);
            }
            Expr::UnaryOp(not) if matches!(not.op, UnaryOpKind::Not) => self.tested(&not.expr, need),
            Expr::UnaryOp(minus) => self.value(&minus.expr, need),
            Expr::BinOp(both) => match both.op {
                BinOpKind::ScAnd => {
                    self.tested(&both.left, need);
                    self.value(&both.right, Need::Sometimes);
                }
                BinOpKind::ScOr => {
                    self.value(&both.left, need);
                    self.value(&both.right, Need::Sometimes);
                }
                BinOpKind::Concat => self.values([&both.left, &both.right], need),
                _ => {
                    if matches!(both.op, BinOpKind::Mul) && has_list(expr) {
                        self.filters.push((expr.span().end_offset as usize, NOT_CONSTANT));
                    }
                    self.refuse_mixing(&both.left, &both.right);
                    self.values([&both.left, &both.right], need);
                }
            },
            Expr::Compare(chain) => {
                self.value(&chain.expr, need);
                let mut left = &chain.expr;
                for link in &chain.ops {
                    self.refuse_mixing(left, &link.expr);
                    self.value(&link.expr, need);
                    left = &link.expr;
                }
            }
            Expr::IfExpr(choice) => {
                self.tested(&choice.test_expr, need);
                self.values(choice.false_expr.iter().chain([&choice.true_expr]), Need::Sometimes);
            }
            Expr::Filter(filter) => {
                let tried = ENVIRONMENT.empty_state().apply_filter(filter.name, &[]);
                if tried.is_err_and(|error| error.kind() == ErrorKind::UnknownFilter) {
                    let common = "common ones are default, int, bool, lower, replace, tojson and urlencode";
                    self.refuse(format!("there is no filter `{}`", filter.name), common);
                }
                let guards = matches!(filter.name, "default" | "d");
                self.values(&filter.expr, if guards { Need::Guarded } else { need });
                self.arguments(&filter.args, if guards { Need::Sometimes } else { need });
            }
            Expr::Test(test) => {
                let tried = ENVIRONMENT.empty_state().perform_test(test.name, &[]);
                if tried.is_err_and(|error| error.kind() == ErrorKind::UnknownTest) {
                    let common = "common ones are defined, startingwith and endingwith";
                    self.refuse(format!("there is no test `{}`", test.name), common);
                }
                let guards = matches!(test.name, "defined" | "undefined");
                self.value(&test.expr, if guards { Need::Guarded } else { need });
                self.arguments(&test.args, need);
            }
            Expr::GetAttr(get) => self.value(&get.expr, need),
            Expr::GetItem(get) => self.values([&get.expr, &get.subscript_expr], need),
            Expr::Call(call) => {
                if let (Expr::GetAttr(method), Some(_)) =
                    (&call.expr, Reference::of(&call.expr, self.has_response))
                {
                    let instead = "use a filter or a test, such as `| upper` or `is startingwith(\"a\")`";
                    self.refuse(format!("values have no methods such as `{}()`", method.name), instead);
                }
                self.value(&call.expr, need);
                self.arguments(&call.args, need);
            }
            Expr::List(list) => self.values(&list.items, need),
            Expr::Tuple(tuple) => self.values(&tuple.items, need),
            Expr::Map(map) => self.values(map.keys.iter().chain(&map.values), need),
        }
    }

    fn refuse_mixing(&mut self, left: &Expr, right: &Expr) {
        for (text, other) in [(left, right), (right, left)] {
            let Some(text) = Reference::of(text, self.has_response).filter(Reference::is_text) else {
                continue;
            };
            let Some(constant) = constant(other) else { continue };
            let constant = match constant.kind() {
                ValueKind::Seq => constant.get_item_by_index(0).unwrap_or_default(),
                _ => constant,
            };
            let (kind, filter) = match constant.kind() {
                ValueKind::Bool => ("a truth value", "bool"),
                ValueKind::Number if constant.is_integer() => ("a number", "int"),
                ValueKind::Number => ("a number", "float"),
                _ => continue,
            };
            let suggestion = format!("write `{text} | {filter}`, or put the other side in quotes");
            self.refuse(format!("`{text}` is text, not {kind}"), suggestion);
        }
    }
}
