//! Keeps the values that a runbook's caller gives from choosing what runs, or where.
//!
//! | The param has | As [`ParamUse::Data`] | As [`ParamUse::Target`] |
//! |---|---|---|
//! | `choices` | one of them | one of them |
//! | `pattern` | a match | a match that does not lead out of a folder |
//! | neither | a plain word | only its default |
//!
//! Every param reaches every command as a variable, and no reading of shell text can tell what becomes of it there.
//! So a value without a rule must be a plain word, even if the document never names the param.
//!
//! A place in a document is a `Target` unless its loader says otherwise, so a new field is safe from the start.

use super::DocumentScope;
use crate::{
    definition::{Param, has_word, program_texts},
    members::variable_name,
    prelude::*,
    syntax::template::{Analysis, Root},
};

/// What a param's value decides at some place in a document.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ParamUse {
    /// It is passed on, as in a variable, a question, a URL's path or a file's content.
    Data,
    /// It chooses a command, a file, a host, a fleet or a limit.
    Target,
}

/// A value that a runbook's caller has given.
#[derive(Clone)]
pub struct CallerValue {
    /// The runbook's param.
    param: String,
    /// `None` while a runbook is read without a caller.
    value: Option<String>,
    has_pattern: bool,
}

impl CallerValue {
    pub fn new(param: &str, value: Option<&String>) -> Self {
        Self { param: param.to_owned(), value: value.cloned(), has_pattern: false }
    }

    /// Why the value may not be used in this way, if it may not.
    fn refusal(&self, usage: ParamUse, span: Span) -> Option<Problem> {
        let (param, value) = (&self.param, self.value.as_deref());
        let is_plain_word = |value: &str| {
            value.starts_with(|c: char| c.is_ascii_alphanumeric())
                && value.chars().all(|c| c.is_ascii_alphanumeric() || "._-+:@".contains(c))
        };
        let leads_out =
            |value: &str| value.starts_with(['/', '~', '-']) || value.split('/').any(|part| part == "..");
        let (message, allowed_by) = match (usage, self.has_pattern) {
            (ParamUse::Data, false) if value.is_some_and(|value| !is_plain_word(value)) => (
                format!(
                    "the param `{param}` must be a plain word: a letter or a digit, then more of those and `._-+:@`"
                ),
                "a `pattern` or `choices`",
            ),
            (ParamUse::Target, false) => (
                format!(
                    "the param `{param}` decides here what runs or where, so the runbook's caller cannot set it"
                ),
                "a `pattern` or `choices`",
            ),
            (ParamUse::Target, true) if value.is_some_and(leads_out) => (
                format!(
                    "the param `{param}` decides here what runs or where, so it cannot start with `/`, `~` or `-`, or have a part `..`"
                ),
                "`choices`",
            ),
            _ => return None,
        };
        Some(
            span.problem(message)
                .suggest(format!("to allow more, the runbook must give `{param}` {allowed_by}")),
        )
    }
}

impl DocumentScope {
    /// Notes the caller's values that a param is made from. One of a param's `choices` is the author's own value.
    pub(super) fn note_caller_values(
        &mut self,
        param: &Param,
        mut values: Vec<CallerValue>,
        span: Span,
    ) -> Result<(), Problem> {
        if param.rule.choices.is_empty() && !values.is_empty() {
            values.iter_mut().for_each(|value| value.has_pattern |= param.rule.pattern.is_some());
            self.check_use(&values, ParamUse::Data, span)?;
            self.caller_values.insert(param.name.clone(), values);
        }
        Ok(())
    }

    /// The caller's values that a template reads.
    pub(super) fn caller_values_in(&self, analysis: &Analysis) -> Vec<CallerValue> {
        let is_read = |name: &str| {
            analysis
                .references
                .iter()
                .any(|it| it.root == Root::Params && it.name().is_none_or(|read| read == name))
        };
        let read = self.caller_values.iter().filter(|(name, _)| is_read(name));
        read.flat_map(|(_, values)| values.clone()).collect()
    }

    /// Refuses a use of the caller's values. Without a caller, it only notes what would be refused.
    pub(super) fn check_use(
        &self,
        values: &[CallerValue],
        usage: ParamUse,
        span: Span,
    ) -> Result<(), Problem> {
        for value in values {
            match value.refusal(usage, span) {
                Some(problem) if value.value.is_none() => self.unsettable.borrow_mut().push(problem),
                Some(problem) => return Err(problem),
                None => {}
            }
        }
        Ok(())
    }

    /// Refuses the caller's values in the params for whose names `is_target` is true.
    pub fn check_targets(&self, is_target: impl Fn(&str) -> bool, span: Span) -> Result<(), Problem> {
        let mut targets = self.caller_values.iter().filter(|(name, _)| is_target(name));
        targets.try_for_each(|(_, values)| self.check_use(values, ParamUse::Target, span))
    }

    /// Refuses a command that would run a caller's value as a program or as shell text.
    pub fn check_command(&self, command: &str, span: Span) -> Result<(), Problem> {
        let is_run = |name: &str| {
            program_texts(command).iter().any(|it| has_word(&it.text, &variable_name("PARAM", name)))
        };
        self.check_targets(is_run, span)
    }

    /// Refuses a command that would list members by a caller's value.
    pub fn check_listing(&self, command: &Spanned<Several>) -> Result<(), Problem> {
        let is_named =
            |name: &str| command.as_slice().iter().any(|text| has_word(text, &variable_name("PARAM", name)));
        self.check_targets(is_named, command.span)
    }
}

/// What a value decides in the environment variable with this name.
pub fn use_in_variable(name: &str) -> ParamUse {
    const LOADS_CODE: [&str; 9] =
        ["ENV", "BASH_ENV", "PS4", "HOME", "SHELL", "KUBECONFIG", "NODE_OPTIONS", "PERL5OPT", "RUBYOPT"];
    let loads_code = LOADS_CODE.contains(&name) || name.starts_with("LD_") || name.ends_with("PATH");
    if loads_code || name.ends_with("_COMMAND") { ParamUse::Target } else { ParamUse::Data }
}
