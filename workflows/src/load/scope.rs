//! What a template may name at each place in a document.

use std::{
    cell::{Cell, RefCell},
    path::PathBuf,
};

use super::{
    caller_values::CallerValue,
    needed_files::{FileNeed, NeededFile},
};
use crate::{
    definition::has_word,
    members::{field_name, variable_name},
    prelude::*,
    syntax::template::{
        Analysis, Compiled, Condition, Need, Reference, Root, TemplateError, Variables, is_literal,
        map_strings, replace_mentions,
    },
};

/// The names and settings that apply throughout one document.
#[derive(Default)]
pub struct DocumentScope {
    pub folder: PathBuf,
    pub params: BTreeMap<String, String>,
    /// Params whose values are only known at run time.
    pub late_params: BTreeSet<String>,
    pub secrets: Vec<String>,
    pub ssh: SshSettings,
    /// True if the document, or one that it is a child of, has a `schedule`.
    pub is_scheduled: bool,
    /// True if the document or one of its children uses ssh.
    pub uses_ssh: Cell<bool>,
    /// For each param, what a runbook's caller has put into it.
    pub caller_values: BTreeMap<String, Vec<CallerValue>>,
    /// While a runbook is read without a caller: the places that would refuse any caller's value.
    pub unsettable: RefCell<Vec<Problem>>,
    /// True if loading has needed the value of one of `late_params`, so that an error may be due to that.
    pub needs_late_param: Cell<bool>,
    pub needed_files: RefCell<Vec<NeededFile>>,
}

impl DocumentScope {
    /// Notes that a command on this host needs the file at this path, if the path is relative and there is such a file.
    pub fn needs_file(&self, path: &str, named_at: Span, need: FileNeed) {
        if !path.is_empty() && !path.starts_with(['/', '~']) {
            self.needed_files.borrow_mut().push(NeededFile { path: self.folder.join(path), named_at, need });
        }
    }
    /// Notes that loading needs the value of a variable which is only known at run time.
    pub fn note_needed_early(&self, variable: Root) {
        self.needs_late_param.update(|before| before || variable == Root::Params);
    }

    /// The top level of the document, which is always reached and has no `member`.
    pub fn top_level(&self) -> Place<'_> {
        Place::new(self, None, Need::Always)
    }

    /// A template or a condition, with the values of this document's params in place of their names.
    pub fn with_params(&self, text: &str, is_expression: bool) -> String {
        replace_mentions(text, is_expression, |mention| {
            let value = self.params.get(mention.name).filter(|_| mention.root == Root::Params)?;
            Some(Value::from(value.as_str()).to_string())
        })
    }
}

/// An ssh setting. It holds an error if the child cannot inherit it, and that is only reported if the child needs the
/// setting.
pub type Setting = Option<Result<Text, Problem>>;

#[derive(Default)]
pub struct SshSettings {
    pub host: Setting,
    pub user: Setting,
    pub port: Setting,
    pub config: Setting,
    pub sudo: Setting,
}

/// What is known of the members of a rollout before it runs.
pub struct KnownMembers<'a> {
    /// Empty if the members are only listed at run time.
    members: &'a [Member],
    /// How many of them have each field.
    fields: BTreeMap<&'a str, usize>,
    /// For each field that is unresolved in some member which is to be changed, one such member.
    unresolved: BTreeMap<&'a str, &'a Member>,
    has_checked_addresses: Cell<bool>,
    /// The fields that steps connect to.
    pub host_fields: RefCell<BTreeSet<String>>,
}

impl<'a> KnownMembers<'a> {
    pub fn new(members: &'a [Member]) -> Self {
        let mut fields = BTreeMap::from([("id", members.len())]);
        let mut unresolved = BTreeMap::new();
        for member in members {
            for name in
                member.listed_fields().map(|(name, _)| name.as_str()).chain(member.unresolved_fields())
            {
                *fields.entry(name).or_default() += 1;
            }
            if !member.is_outside_limit() {
                unresolved.extend(member.unresolved_fields().map(|name| (name, member)));
            }
        }
        Self {
            members,
            fields,
            unresolved,
            has_checked_addresses: Cell::default(),
            host_fields: RefCell::default(),
        }
    }

    pub fn of(source: &'a Source) -> Self {
        Self::new(source.fixed_members().unwrap_or_default())
    }

    /// Notes that the step at `span` connects to this field, and refuses a member that has a number in it.
    pub fn use_as_host(&self, field: &str, span: Span) -> Result<(), Problem> {
        let is_new = self.host_fields.borrow_mut().insert(field.to_owned());
        if !is_new {
            return Ok(());
        }
        let checked = self.members.iter().try_for_each(|member| member.check_host(field));
        checked.map_err(|problem| Problem { span: Some(span), ..problem })
    }

    /// Refuses a member that is to be changed, and whose inventory does not say how ssh reaches it.
    pub fn check_addresses(&self, span: Span) -> Result<(), Problem> {
        let mut members = self.members.iter().filter(|member| !member.is_outside_limit());
        if self.has_checked_addresses.replace(true) {
            return Ok(());
        }
        members
            .try_for_each(|member| member.connection().host().map(drop))
            .map_err(|error| span.problem(error))
    }

    /// Checks a reference to a member's field. If it is always read, every member must have the field. If it is only
    /// read in a branch, some member must.
    pub fn check_field(&self, name: &str, need: Need, span: Span) -> Result<(), Problem> {
        if let Some(member) = self.unresolved.get(name).filter(|_| need != Need::Sometimes) {
            member.refuse_unresolved(name).map_err(|error| span.problem(error))?;
        }
        let having = self.fields.get(name).copied().unwrap_or(0);
        let no_field = || span.problem(format!("no member has a field `{name}`"));
        if having == 0 && field_name(name) != name {
            let fix = format!("fields are lower_snake_case: did you mean `{}`?", field_name(name));
            return Err(no_field().suggest(fix));
        }
        if having == self.members.len() || need == Need::Guarded {
            return Ok(());
        }
        if having == 0 {
            return Err(no_field().choose(name, self.fields.keys().copied()));
        }
        if need == Need::Always
            && let Some(member) = self
                .members
                .iter()
                .find(|member| member.text(name).is_none() && member.unresolved(name).is_none())
        {
            let problem = span.problem(format!("the member `{}` has no field `{name}`", member.id));
            let fix = format!("give it one, or in a template write `member.{name} | default(\"\")`");
            return Err(problem.suggest(fix));
        }
        Ok(())
    }
}

/// A template's use of a step's output, which is checked once the whole graph is known.
pub struct Read {
    pub step: String,
    pub span: Span,
    /// Whether the template is rendered after its own step has ended.
    pub after_own_step: bool,
}

/// A position in a document, with the variables that a template there may use.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub scope: &'a DocumentScope,
    /// The fleet's members, if templates here may use `member`.
    pub fleet: Option<&'a KnownMembers<'a>>,
    /// How sure it is that the place is reached, given the conditions on the way to it.
    pub need: Need,
    /// Collects references to the outputs of other steps. It is only set within a step.
    reads: Option<&'a RefCell<Vec<Read>>>,
    after_own_step: bool,
    /// True if templates here may use `entry`.
    has_entry: bool,
    /// If templates here may not use secrets, the reason.
    no_secrets: Option<&'static str>,
    param_use: ParamUse,
}

/// A template whose variables all exist.
pub struct Checked {
    pub template: Template,
    /// What it renders as, if that is known before the run.
    pub value: Option<String>,
}

impl<'a> Place<'a> {
    pub fn new(scope: &'a DocumentScope, fleet: Option<&'a KnownMembers<'a>>, need: Need) -> Self {
        let (reads, after_own_step, has_entry, no_secrets) = Default::default();
        Self { scope, fleet, need, reads, after_own_step, has_entry, no_secrets, param_use: ParamUse::Target }
    }

    /// This place, for a template whose params decide less than what runs or where.
    pub fn used_as(self, param_use: ParamUse) -> Self {
        Self { param_use, ..self }
    }

    /// What a runbook's caller has put into a template or an expression. One that does not compile has nothing.
    pub fn caller_values(&self, text: &Text, is_expression: bool) -> Vec<CallerValue> {
        if self.scope.caller_values.is_empty() {
            return Vec::new();
        }
        let source = bracket_hyphens(text, is_expression);
        let analysis =
            if is_expression { Analysis::of_condition(&source) } else { Analysis::of_template(&source) };
        analysis.map(|analysis| self.scope.caller_values_in(&analysis)).unwrap_or_default()
    }

    /// Refuses a template or an expression in which a runbook's caller would decide too much.
    pub fn check_caller_values(&self, text: &Text, is_expression: bool) -> Result<(), Problem> {
        self.scope.check_use(&self.caller_values(text, is_expression), self.param_use, text.span)
    }

    /// This place, within a step whose reads of other steps go to `reads`.
    pub fn in_step(self, reads: &'a RefCell<Vec<Read>>) -> Self {
        Self { reads: Some(reads), ..self }
    }

    /// This place, in an `undo` or a `release`.
    pub fn after_own_step(self) -> Self {
        Self { after_own_step: true, ..self }
    }

    /// This place, in a sync's `entry_key`.
    pub fn for_entry(self) -> Self {
        Self { fleet: None, has_entry: true, ..self }
    }

    /// True if no condition guards this place. Behind a condition, params may hold values that would be invalid here.
    pub fn is_reached(&self) -> bool {
        self.need == Need::Always
    }

    /// This place, for a result that is stored with the run.
    pub fn stored(self) -> Self {
        Self { no_secrets: Some("the result is stored with the run"), ..self }
    }

    /// This place, for a result that becomes an argument of `ssh`.
    pub fn visible(self) -> Self {
        Self { no_secrets: Some("the result shows in the list of processes"), ..self }
    }

    /// Refuses a command that names a variable whose value the inventory does not give.
    pub fn refuse_unresolved(&self, command: &str, span: Span) -> Result<(), Problem> {
        let unresolved = self.fleet.iter().filter(|_| self.is_reached()).flat_map(|fleet| &fleet.unresolved);
        let mut named = unresolved.filter(|(name, _)| has_word(command, &variable_name("MEMBER", name)));
        named
            .try_for_each(|(name, member)| member.refuse_unresolved(name))
            .map_err(|error| span.problem(error))
    }

    pub fn template(&self, text: &Text) -> Result<Template, Problem> {
        Ok(self.check(text)?.template)
    }

    /// JSON in which each string is a template.
    pub fn json(&self, json: &Value, span: Span) -> Result<Value, Problem> {
        map_strings(json, false, &|text| {
            Ok(self.template(&Text { value: text.to_owned(), span })?.as_str().to_owned())
        })
    }

    pub fn check(&self, text: &Text) -> Result<Checked, Problem> {
        if is_literal(text) {
            return Ok(Checked { template: Template::new(&**text), value: Some(text.to_string()) });
        }
        let template = Template::new(bracket_hyphens(text, false));
        let analysis = &Compiled::of(template.as_str()).map_err(at(text.span))?.analysis;
        self.check_names(analysis, text.span)?;
        self.scope.check_use(&self.scope.caller_values_in(analysis), self.param_use, text.span)?;
        let value = match self.first_late(analysis) {
            None => self.try_now(text.span, |variables| template.render(variables))?,
            Some(_) => None,
        };
        Ok(Checked { template, value })
    }

    /// A condition, and how sure it is that what it guards is reached.
    pub fn condition(&self, text: &Text) -> Result<(Condition, Need), Problem> {
        let condition = Condition::new(bracket_hyphens(text, true));
        let analysis = Analysis::of_condition(condition.as_str()).map_err(at(text.span))?;
        self.stored().check_names(&analysis, text.span)?;
        if self.first_late(&analysis).is_none() {
            self.try_now(text.span, |variables| condition.holds(variables))?;
        }
        let needs = analysis.references.iter().map(|reference| reference.need);
        Ok((condition, needs.fold(self.need.max(Need::Sometimes), Need::max)))
    }

    /// An `assert`: a condition on the answer to an HTTP request.
    pub fn assertion(&self, text: &Text) -> Result<Condition, Problem> {
        let condition = Condition::new(bracket_hyphens(text, true));
        let analysis = Analysis::of_assertion(condition.as_str()).map_err(at(text.span))?;
        if !analysis.names(Root::Response) {
            let problem =
                text.span.problem("this does not read the response, so its result would never change");
            return Err(problem.suggest("test `response.status`, `response.text` or `response.json`"));
        }
        Self { reads: None, ..self.stored() }.check_names(&analysis, text.span).map(|()| condition)
    }

    /// Renders a value that the definition itself is built from.
    pub fn fixed(&self, text: &Text) -> Result<Text, Problem> {
        if is_literal(text) {
            return Ok(text.clone());
        }
        let analysis = Analysis::of_template(&bracket_hyphens(text, false)).map_err(at(text.span))?;
        if let Some(late) = self.first_late(&analysis) {
            self.check_caller_values(text, false)?;
            self.scope.note_needed_early(late.root);
            let message = format!("this is filled in when the definition is read, before `{late}` is known");
            let fix = "name only params whose values are fixed before the run";
            return Err(text.span.problem(message).suggest(fix));
        }
        let checked = Self { need: Need::Always, ..*self }.check(text)?;
        Ok(Text { value: checked.value.unwrap_or_default(), span: text.span })
    }

    /// Evaluates with only the params known. An error is ignored if a condition may keep this place from being
    /// reached.
    fn try_now<T>(
        &self,
        span: Span,
        evaluate: impl FnOnce(&Variables) -> Result<T, TemplateError>,
    ) -> Result<Option<T>, Problem> {
        let params = &self.scope.params;
        match evaluate(&Variables { params, member: None, secrets: None, steps: &|_| None }) {
            Err(error) if self.is_reached() => Err(at(span)(error)),
            result => Ok(result.ok()),
        }
    }

    fn first_late<'r>(&self, analysis: &'r Analysis) -> Option<&'r Reference> {
        let late = &self.scope.late_params;
        analysis.references.iter().find(|reference| {
            reference.root != Root::Params
                || reference.name().map_or(!late.is_empty(), |name| late.contains(name))
        })
    }

    fn check_names(&self, analysis: &Analysis, span: Span) -> Result<(), Problem> {
        if let Some(name) = analysis.unknown.first() {
            let problem = span.problem(format!("unknown variable `{name}`"));
            if let Some((root, name)) = self.qualified(name) {
                return Err(problem.suggest(format!("did you mean `{}.{name}`?", root.word())));
            }
            return Err(problem.choose(name, Root::ALL.map(Root::word)));
        }
        analysis.references.iter().try_for_each(|reference| match (reference.root, reference.name()) {
            (Root::Params, Some(name)) => self.check_param(name, span),
            (Root::Params, None) => Ok(()),
            (Root::Secrets, name) => self.check_secret(name, span),
            (Root::Steps, _) => self.note_read(reference, span),
            (Root::Response, Some("status" | "text" | "json")) => Ok(()),
            (Root::Response, _) => {
                let problem = span.problem(format!("`{reference}` is not a field of the response"));
                Err(problem.suggest("write `response.status`, `response.text` or `response.json`"))
            }
            (Root::Entry, name) if self.has_entry => {
                name.map_or(Ok(()), |name| KnownMembers::new(&[]).check_field(name, reference.need, span))
            }
            (Root::Member, _) if self.has_entry => {
                Err(span.problem("there is no `member` here").suggest("an entry's key comes from `entry`"))
            }
            (Root::Entry, _) => {
                Err(span.problem("there is no `entry` here").suggest("only a sync's `entry_key` has one"))
            }
            (Root::Member, name) => {
                let fleet = self.fleet.ok_or_else(|| {
                    let problem = span.problem("there is no `member` here");
                    problem.suggest("only a rolling update's `each`, `prepare`, `only_if`, `drain`, `health` and `last` have one; elsewhere `ssh` needs a `host`, and a guard's query a `member_label`")
                })?;
                let guards = |other: &Reference| other.need == Need::Guarded && other.name() == name;
                let need =
                    if analysis.references.iter().any(guards) { Need::Guarded } else { reference.need };
                name.map_or(Ok(()), |name| fleet.check_field(name, need.max(self.need), span))
            }
        })
    }

    /// What a variable is called here, that Ansible would know by this bare name.
    fn qualified<'n>(&self, name: &'n str) -> Option<(Root, &'n str)> {
        match self.fleet {
            _ if self.scope.params.contains_key(name) => Some((Root::Params, name)),
            Some(_) if name == "inventory_hostname" => Some((Root::Member, "id")),
            Some(fleet) if name != "id" && fleet.fields.contains_key(name) => Some((Root::Member, name)),
            _ => None,
        }
    }

    /// Refuses shell text that has one of the definition's variables as a playbook would, such as `{{ role }}`.
    pub fn refuse_bare_variables(&self, text: &Text) -> Result<(), Problem> {
        let names = text
            .split("{{")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once("}}")?.0.split('|').next()?.trim()));
        let Some((written, (root, name))) =
            names.into_iter().find_map(|name| Some((name, self.qualified(name)?)))
        else {
            return Ok(());
        };
        let variable = variable_name(if root == Root::Params { "PARAM" } else { "MEMBER" }, name);
        let problem = text.span.problem(format!(
            "a command is never a template, so `{{{{ {written} }}}}` would not be filled in"
        ));
        Err(problem.suggest(format!(
            "write \"${variable}\"; if the braces are meant, put `''` between the first two"
        )))
    }

    fn check_param(&self, name: &str, span: Span) -> Result<(), Problem> {
        let DocumentScope { params, late_params, .. } = self.scope;
        if params.contains_key(name) || late_params.contains(name) {
            return Ok(());
        }
        let problem = span.problem(format!("unknown param `{name}`"));
        let declared = params.keys().chain(late_params).map(String::as_str);
        Err(problem.choose(name, declared).or_suggest("declare it under `params` in this definition"))
    }

    fn check_secret(&self, name: Option<&str>, span: Span) -> Result<(), Problem> {
        if let Some(reason) = self.no_secrets {
            let problem = span.problem(format!("a secret cannot be used here, because {reason}"));
            let fix = "commands get secrets as variables, and `env` and `http` may use them";
            return Err(problem.suggest(fix));
        }
        let declared = self.scope.secrets.iter().map(String::as_str);
        let Some(name) = name else { return Ok(()) };
        if declared.clone().any(|secret| secret == name) {
            return Ok(());
        }
        let problem = span.problem(format!("the secret `{name}` is not declared")).choose(name, declared);
        Err(problem.or_suggest(format!("add `secrets: [{name}]` to this definition")))
    }

    fn note_read(&self, reference: &Reference, span: Span) -> Result<(), Problem> {
        const OUTPUTS: [&str; 2] = ["stdout", "json"];
        let reads =
            self.reads.ok_or_else(|| span.problem("there are no `steps` here").suggest("use a param"))?;
        if let [step, output, ..] = &reference.path[..]
            && OUTPUTS.contains(&output.as_str())
        {
            reads.borrow_mut().push(Read { step: step.clone(), span, after_own_step: self.after_own_step });
            return Ok(());
        }
        let problem = span.problem(format!("`{reference}` is not the output of a step"));
        Err(problem.suggest("write `steps.NAME.stdout` or `steps.NAME.json`"))
    }
}

/// Rewrites `steps.get-version.stdout` as `steps["get-version"].stdout`. These values are text, so a hyphen never
/// means subtraction.
fn bracket_hyphens(text: &str, is_expression: bool) -> String {
    replace_mentions(text, is_expression, |mention| {
        mention.name.contains('-').then(|| format!("{}[{:?}]", mention.root.word(), mention.name))
    })
}

fn at(span: Span) -> impl Fn(TemplateError) -> Problem {
    move |TemplateError { message, suggestion }| Problem { span: Some(span), message, suggestion }
}
