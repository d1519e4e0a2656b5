//! The output of `runbooks`.

use rollbook_workflows::definition::Param;

use super::{columns, join_present, sanitize};
use crate::operations::Runbook;

pub fn list(runbooks: &[Runbook]) -> String {
    if runbooks.is_empty() {
        return "The server has no runbooks for this token. `rollbook serve --runbooks DIR` offers those \
         in a folder."
            .into();
    }
    let row = |Param { name, default, description, rule }: &Param| {
        let default = default.as_ref().map_or("required".into(), |default| format!("default: {default}"));
        let choices = (!rule.choices.is_empty()).then(|| format!("one of {}", rule.choices.join(", ")));
        let pattern = rule.pattern.as_ref().map(|pattern| format!("matches {pattern}"));
        [
            name.clone(),
            join_present([Some(default), choices, pattern], "; "),
            description.clone().unwrap_or_default(),
        ]
    };
    let text = |Runbook { name, kind, params }: &Runbook| {
        format!(
            "{} ({})\n{}",
            console::style(sanitize(name)).bold(),
            sanitize(kind),
            columns("  ", params.iter().map(row))
        )
    };
    runbooks.iter().map(text).collect()
}
