//! A document's `params`, and the values that they get.

use super::{DocumentScope, Reading, caller_values::CallerValue, value};
use crate::{
    definition::{Param, ParamRule},
    header::Header,
    members::variable_name,
    prelude::*,
    syntax::{forms::Named, template::mentions},
};

pub type WrittenParams = Spanned<Named<Option<Short<WrittenParam>>>>;

/// A param with more than a default.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Param", deny_unknown_fields)]
pub struct WrittenParam {
    /// Its value if none is given. Without one it is required.
    default: Option<Text>,
    /// What it means, for whoever sets it.
    description: Option<Text>,
    /// The values that it takes.
    choices: Option<Spanned<Vec<Text>>>,
    /// A regular expression that must match the whole value.
    pattern: Option<Text>,
}

fn declare(name: &Text, written: &Option<Short<WrittenParam>>) -> Result<Param, Problem> {
    let (default, description, rule) = match written {
        None => (None, None, ParamRule::default()),
        Some(Short::Text(default)) => (Some(default), None, ParamRule::default()),
        Some(Short::Map(map)) => (map.default.as_ref(), map.description.as_ref(), rule(map)?),
    };
    if let Some(default) = default {
        if !mentions(default, false).is_empty() {
            let fix = "put the values together where they are used, or in the `params` beside `use`";
            return Err(default.span.problem("a param's default is never a template").suggest(fix));
        }
        rule.check(name, default).map_err(|refusal| default.span.problem(refusal))?;
    }
    let [default, description] = [default, description].map(|text| text.map(|text| text.value.clone()));
    Ok(Param { name: value::name(name, name.span)?, default, description, rule })
}

fn rule(written: &WrittenParam) -> Result<ParamRule, Problem> {
    let pattern = optional(&written.pattern, |pattern| match ParamRule::compile(pattern) {
        Ok(_) => Ok(pattern.value.clone()),
        Err(error) => {
            let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
            Err(pattern.span.problem(format!("this is not a regular expression: {cause}")))
        }
    })?;
    let Some(choices) = &written.choices else { return Ok(ParamRule { choices: Vec::new(), pattern }) };
    refuse("pattern", written.pattern.as_ref().map(|text| text.span), "`choices` lists the values already")?;
    if choices.is_empty() {
        return Err(choices.span.problem("this lists no values").suggest("list at least one"));
    }
    Ok(ParamRule { choices: choices.iter().map(|choice| choice.value.clone()).collect(), pattern })
}

/// Checks the values that `includer` gives, and puts them into `scope`. Returns the params that the document declares.
pub fn bind(
    scope: &mut DocumentScope,
    header: &Header,
    includer: &Includer,
    reading: Reading,
) -> Result<Vec<Param>, Problem> {
    let written = header.params.as_ref().map_or(&[][..], |params| &params.0);
    let here = header.params.as_ref().map_or(header.kind.span, |params| params.span);
    let mut given = HashMap::new();
    for (name, value, span) in includer.params(here) {
        let names = written.iter().map(|(name, _)| name.value.as_str());
        if names.clone().all(|declared| declared != name) {
            let problem = span.problem(match includer {
                Includer::User(_) => format!("`--set {name}` names an unknown param"),
                Includer::Parent { .. } => format!("the definition in `use` has no param `{name}`"),
            });
            let fix = "declare it under that definition's `params`";
            return Err(problem.choose(name, names).or_suggest(fix));
        }
        given.insert(name, value);
    }
    let (mut variables, mut declared) = (HashMap::new(), Vec::new());
    let is_offered = reading == Reading::ToOffer && matches!(includer, Includer::User(_));
    for (name, written) in written {
        let param = declare(name, written)?;
        let variable = variable_name("PARAM", name);
        if let Some(other) = variables.insert(variable.clone(), name) {
            let problem = name.span.problem(format!("`{other}` and `{name}` would both be {variable}"));
            return Err(problem.suggest("rename one of them"));
        }
        let value = match (given.get(&**name), &param.default) {
            (Some(&value), _) => value,
            (None, Some(default)) => Some(default),
            (None, None) if is_offered => param.rule.choices.first(),
            (None, None) => return Err(not_set(name, includer)),
        };
        if let Some(value) = value {
            param.rule.check(name, value).map_err(|refusal| name.span.problem(refusal))?;
            scope.params.insert(param.name.clone(), value.clone());
        } else {
            scope.late_params.insert(param.name.clone());
        }
        let from_caller = match includer {
            Includer::Parent { params, .. } => {
                params.iter().filter(|it| **it.name == **name).flat_map(|it| it.from_caller.clone()).collect()
            }
            Includer::User(_) if is_offered => vec![CallerValue::new(name, None)],
            Includer::User(_) if reading == Reading::ForCaller && value != param.default.as_ref() => {
                vec![CallerValue::new(name, value)]
            }
            Includer::User(_) => Vec::new(),
        };
        scope.note_caller_values(&param, from_caller, name.span)?;
        declared.push(param);
    }
    Ok(declared)
}

fn not_set(name: &Text, includer: &Includer) -> Problem {
    let (span, fix) = match includer {
        Includer::User(_) => (name.span, format!("pass `--set {name}=VALUE`")),
        Includer::Parent { target, .. } => (*target, format!("add `params: {{{name}: VALUE}}` to the step")),
    };
    span.problem(format!("the param `{name}` is required, and is not set")).suggest(fix)
}
