//! Commands, requests and gates.

use std::cell::Cell;

use super::{WrittenGate, WrittenHttp, WrittenProbe, host, written::WrittenBody};
use crate::{
    definition::{ProgramText, program_texts},
    load::FileNeed,
    load::{Checked, Setting, value::whole_number},
    members::{field_name, variable_name},
    prelude::*,
    steps::actions::{
        check::{Gate, Pass},
        http::{Http, HttpBody},
        shell_words,
        ssh::{Ssh, names_member},
    },
    syntax::{
        forms::Named,
        template::{Mention, Root, mentions, truth_of},
    },
};

pub const COMMAND_TIMEOUT: Period = Period::seconds(3600);
pub const REQUEST_TIMEOUT: Period = Period::seconds(300);
const POLL_INTERVAL: Period = Period::seconds(2);
pub const POLL_TIMEOUT: Period = Period::seconds(10);

/// One of the ways in which a call is written.
#[derive(Clone, Copy)]
pub enum WrittenCall<'a> {
    Run(&'a Spanned<Several>),
    Ssh(&'a Text),
    Http(&'a Spanned<Short<WrittenHttp>>),
    Tcp(&'a Text),
}

/// The fields that say what a gate or a guard polls.
#[derive(Clone, Copy)]
pub struct WrittenPoll<'a> {
    pub http: &'a Option<Spanned<Short<WrittenHttp>>>,
    pub assert: &'a Option<Text>,
    pub tcp: &'a Option<Text>,
    pub run: &'a Option<Spanned<Several>>,
    pub ssh: &'a Option<Text>,
    pub host: &'a Option<Text>,
    pub sudo: &'a Option<Text>,
}

/// A field that could be the action, with its place and content if it is there.
pub type Choice<T> = (&'static str, Option<(Span, T)>);

pub fn run(field: &Option<Spanned<Several>>) -> Choice<WrittenCall<'_>> {
    ("run", field.as_ref().map(|run| (run.span, WrittenCall::Run(run))))
}

pub fn ssh(field: &Option<Text>) -> Choice<WrittenCall<'_>> {
    ("ssh", field.as_ref().map(|ssh| (ssh.span, WrittenCall::Ssh(ssh))))
}

pub fn http(field: &Option<Spanned<Short<WrittenHttp>>>) -> Choice<WrittenCall<'_>> {
    ("http", field.as_ref().map(|http| (http.span, WrittenCall::Http(http))))
}

/// Picks the one field of `choices` that the map at `owner` has. None, or more than one, is an error.
pub fn one_of<T, const N: usize>(what: &str, owner: Span, choices: [Choice<T>; N]) -> Result<T, Problem> {
    let words = choices.each_ref().map(|(word, _)| *word);
    let mut given: Vec<_> = choices.into_iter().filter_map(|(word, choice)| Some((word, choice?))).collect();
    given.sort_by_key(|(_, (span, _))| span.start);
    let mut given = given.into_iter();
    let Some((first, (_, only))) = given.next() else {
        let problem = owner.problem(format!("this has no {what}"));
        return Err(problem.suggest(format!("add one of {}", words.join(", "))));
    };
    let Some((second, (span, _))) = given.next() else { return Ok(only) };
    let message = format!("only one {what} is allowed here, but there are both `{first}` and `{second}`");
    let fix =
        if what == "action" { "keep one of them; two actions need two steps" } else { "keep one of them" };
    Err(span.problem(message).suggest(fix))
}

/// Loads the calls of one step, and notes which of the step's options they use.
#[derive(Default)]
pub struct Calls<'a> {
    host: Option<&'a Text>,
    sudo: Option<&'a Text>,
    pub used_host: Cell<bool>,
    pub uses_ssh: Cell<bool>,
    pub has_command: Cell<bool>,
}

impl<'a> Calls<'a> {
    /// For a step with this `host` and this `sudo`.
    pub fn new(host: Option<&'a Text>, sudo: Option<&'a Text>) -> Self {
        Self { host, sudo, ..Self::default() }
    }

    /// Loads a check that is one of `run`, `ssh` and `http`. `host` is where the action goes that it is about.
    pub fn probe(
        &self,
        place: Place,
        map: &WrittenProbe,
        span: Span,
        host: Option<&Text>,
    ) -> Result<Call, Problem> {
        let written = one_of("action", span, [run(&map.run), ssh(&map.ssh), http(&map.http)])?;
        with_sudo(
            place,
            self.call(place, written, map.host.as_ref().or(map.ssh.as_ref().and(host)))?,
            &map.sudo,
        )
    }

    /// Loads a call. `host` is the host that was written beside it, if any.
    pub fn call(&self, place: Place, written: WrittenCall, host: Option<&Text>) -> Result<Call, Problem> {
        if !matches!(written, WrittenCall::Ssh(_)) {
            refuse("host", host.map(|host| host.span), "it goes with `ssh`")?;
        }
        Ok(match written {
            WrittenCall::Run(run) => self.local(place, &run.value, run.span)?,
            WrittenCall::Ssh(text) => Call::Ssh(self.remote(place, text, host)?),
            WrittenCall::Http(http) => Call::Http(request(place, http, "GET")?.into()),
            WrittenCall::Tcp(address) => Call::Tcp(tcp(place, address)?),
        })
    }

    pub fn local(&self, place: Place, written: &Several, span: Span) -> Result<Call, Problem> {
        written.as_slice().iter().try_for_each(|text| place.refuse_unresolved(text, text.span))?;
        self.has_command.set(true);
        local_command(place, written, span).map(Call::Run)
    }

    pub fn remote(&self, place: Place, text: &Text, host: Option<&Text>) -> Result<Box<Ssh>, Problem> {
        place.refuse_unresolved(text, text.span)?;
        place.refuse_bare_variables(text)?;
        place.scope.check_command(text, text.span)?;
        let connection = self.connection(place, text.span, host)?;
        Ok(Ssh { script: script(text)?, ..connection }.into())
    }

    /// Where and as whom the call at `span` runs over ssh. The result has no script yet.
    pub fn connection(&self, place: Place, span: Span, host: Option<&Text>) -> Result<Ssh, Problem> {
        self.has_command.set(true);
        self.uses_ssh.set(true);
        self.used_host.set(self.used_host.get() || host.is_none());
        place.scope.uses_ssh.set(true);
        let (place, settings) = (place.visible(), &place.scope.ssh);
        let check = |setting: &Setting| {
            optional(&setting.clone().transpose()?, |text| Ok((not_empty(place, text)?, text.span)))
        };
        let own_host = host.or(self.host);
        let host = match own_host {
            Some(host) => Some((not_empty(place, host)?, host.span)),
            None => check(&settings.host)?,
        };
        match &host {
            Some((host, span)) => host::check(place, host, *span)?,
            None => host::check_member(place, span)?,
        }
        let host = host.map(|(host, _)| host);
        if host.is_none() && place.fleet.is_none() {
            let problem = span.problem("there is no member here, so `ssh` needs a host");
            return Err(problem.suggest("add `host:` to the step, or `ssh: {host: …}` to the definition"));
        }
        let port = check(&settings.port)?;
        if let Some((Checked { value: Some(port), .. }, span)) = &port {
            whole_number(port, *span, 1..=u16::MAX.into())?;
        }
        let config = check(&settings.config)?;
        if let Some((Checked { value: Some(path), .. }, span)) = &config {
            place.scope.needs_file(path, *span, FileNeed::Read);
        }
        let settled = |Checked { template, value }| value.map_or(template, |value| Template::literal(&value));
        let [user, port, config] =
            [check(&settings.user)?, port, config].map(|setting| Some(settled(setting?.0)));
        let sudo = self.sudo.cloned().map(Ok).or_else(|| settings.sudo.clone()).transpose()?;
        let sudo = optional(&sudo, |text| sudo_user(place, text))?.flatten();
        let host = host.map(settled);
        let is_other_host = own_host.is_some() && host.as_ref().is_some_and(names_member);
        Ok(Ssh { script: String::new(), host, user, port, config, sudo, is_other_host })
    }

    /// Loads the poll of the gate or the guard at `span`.
    pub fn poll(&self, place: Place, span: Span, written: WrittenPoll) -> Result<Call, Problem> {
        let tcp = ("tcp", written.tcp.as_ref().map(|tcp| (tcp.span, WrittenCall::Tcp(tcp))));
        let beside = written.assert.as_ref();
        let call = match one_of("poll", span, [http(written.http), tcp, run(written.run), ssh(written.ssh)])?
        {
            WrittenCall::Http(http) => {
                refuse("host", written.host.as_ref().map(|host| host.span), "it goes with `ssh`")?;
                let within = assertion_within(http);
                refuse("assert", beside.and(within).map(|text| text.span), "there is one beside `http` too")?;
                let assertion = optional(&beside.or(within), |text| place.assertion(text))?;
                Call::Http(Http { assertion, ..request_without_assertion(place, http, "GET")? }.into())
            }
            other => {
                refuse("assert", beside.map(|text| text.span), "it goes with `http`")?;
                self.call(place, other, written.host.as_ref())?
            }
        };
        with_sudo(place, call, written.sudo)
    }

    /// Loads a gate. Its timeout may be written on its step instead.
    pub fn gate(
        &self,
        place: Place,
        gate: &Spanned<WrittenGate>,
        step_timeout: Option<Period>,
    ) -> Result<(Action, Period), Problem> {
        let WrittenGate { http, assert, tcp, run, ssh, host, sudo, .. } = &gate.value;
        let poll = self.poll(place, gate.span, WrittenPoll { http, assert, tcp, run, ssh, host, sudo })?;
        let positive_period = |field| optional(field, |text| place.positive_period(text));
        if step_timeout.is_some() {
            refuse("timeout", gate.timeout.as_ref().map(|text| text.span), "the step has one too")?;
        }
        let timeout = positive_period(&gate.timeout)?.or(step_timeout).unwrap_or(REQUEST_TIMEOUT);
        let interval = positive_period(&gate.interval)?.unwrap_or(POLL_INTERVAL);
        let (pass, least, span) = match (&gate.count, &gate.duration) {
            (Some(_), Some(duration)) => {
                let problem = duration.span.problem("a gate takes `count` or `duration`, never both");
                return Err(problem.suggest("keep one of them"));
            }
            (Some(text), None) => {
                let count = place.positive(text)?;
                (Pass::Count(count), interval.times(u64::from(count) - 1), text.span)
            }
            (None, Some(text)) => {
                let duration = place.positive_period(text)?;
                (Pass::Duration(duration), duration, text.span)
            }
            (None, None) => (Pass::Count(1), Period::default(), gate.span),
        };
        if least >= timeout {
            let message =
                format!("this gate can never pass: it needs {least}, and times out after {timeout}");
            return Err(span.problem(message).suggest("give it a longer `timeout`"));
        }
        let poll_timeout = positive_period(&gate.poll_timeout)?.unwrap_or(POLL_TIMEOUT);
        Ok((Action::Check(Box::new(Gate { poll, pass, interval, poll_timeout })), timeout))
    }
}

/// Gives a call the `sudo` that is written beside it.
pub fn with_sudo(place: Place, mut call: Call, sudo: &Option<Text>) -> Result<Call, Problem> {
    match (&mut call, sudo) {
        (Call::Ssh(ssh), Some(text)) => ssh.sudo = sudo_user(place, text)?,
        _ => refuse("sudo", sudo.as_ref().map(|text| text.span), "it goes with `ssh`")?,
    }
    Ok(call)
}

/// The user that a `sudo` field names. `true` is root, and `false` is nobody.
fn sudo_user(place: Place, text: &Text) -> Result<Option<Template>, Problem> {
    let Checked { template, value } = place.visible().check(text)?;
    Ok(match value.as_deref().map(|value| (truth_of(value), value)) {
        Some((Some(is_on), _)) => is_on.then(|| Template::literal("root")),
        Some((None, user)) => Some(Template::literal(user)),
        None => Some(template),
    })
}

fn not_empty(place: Place, text: &Text) -> Result<Checked, Problem> {
    let checked = place.check(text)?;
    if checked.value.as_ref().is_some_and(|value| value.trim().is_empty()) && place.is_reached() {
        return Err(text.span.problem("this is empty").suggest("give it a value, or remove it"));
    }
    Ok(checked)
}

/// A command on this host.
pub fn local_command(place: Place, written: &Several, span: Span) -> Result<Command, Problem> {
    let text = match written {
        Several::Text(text) => text.value.clone(),
        Several::List(words) => shell_words(words.iter().map(|word| word.value.as_str())),
    };
    place.scope.check_command(&text, span)?;
    let programs = program_texts(&text);
    // After any of these, a path at the start of a line may be no command, or may lead to another file.
    let is_plain = !programs.iter().any(|it| ["cd", "pushd", "chmod", "case"].contains(&it.text.as_str()))
        && !["<<", "=(", "command -v"].iter().any(|sign| text.contains(sign));
    for ProgramText { text, is_name } in &programs {
        let is_path = text.contains('/') && !text.contains(['$', '*', '?', '[', '>', '<', ',', ':']);
        let need = if *is_name && is_path && is_plain { FileNeed::Executed } else { FileNeed::Mentioned };
        place.scope.needs_file(text, span, need);
    }
    command(written, span)
}

pub fn command(written: &Several, span: Span) -> Result<Command, Problem> {
    Ok(match written {
        Several::Text(text) => Command::Shell(script(text)?),
        Several::List(words) => {
            script(words.first().unwrap_or(&Text { value: String::new(), span }))?;
            let word = |word: &Text| {
                refuse_template(word, " in shell text, not in a list").map(|()| word.to_string())
            };
            Command::Arguments(words.iter().map(word).collect::<Result<_, _>>()?)
        }
    })
}

fn script(text: &Text) -> Result<String, Problem> {
    if text.trim().is_empty() {
        let problem = text.span.problem("the command is empty");
        return Err(problem.suggest("write `true` for one that does nothing"));
    }
    refuse_template(text, "").map(|()| text.to_string())
}

fn refuse_template(text: &Text, proviso: &str) -> Result<(), Problem> {
    let Some(Mention { root, name, range }) = mentions(text, false).into_iter().next() else { return Ok(()) };
    let mention = &text[range];
    let variable = |variable: String| format!("write \"${variable}\"{proviso}");
    let suggestion = match root {
        Root::Params => variable(variable_name("PARAM", name)),
        Root::Member | Root::Entry => variable(variable_name("MEMBER", &field_name(name))),
        Root::Secrets => variable(name.to_owned()),
        Root::Steps | Root::Response => format!(
            "add `env: {{OUTPUT: \"{{{{ steps.{name}.stdout }}}}\"}}` and {}",
            variable("OUTPUT".into())
        ),
    };
    let message = format!("a command is never a template, so `{mention}` would not be filled in");
    Err(text.span.problem(message).suggest(suggestion))
}

fn tcp(place: Place, address: &Text) -> Result<Template, Problem> {
    let checked = place.check(address)?;
    host::check(place, &checked, address.span)?;
    let Checked { template, value } = checked;
    let known = if place.is_reached() { value.as_deref() } else { None };
    let is_valid =
        |(host, port): (&str, &str)| !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok();
    if let Some(text) = known.filter(|text| !text.rsplit_once(':').is_some_and(is_valid)) {
        let problem = address.span.problem(format!("`{text}` is not a host and a port"));
        return Err(problem.suggest("write it as `db.example.com:5432`, or as `\"{{ member.id }}:5432\"`"));
    }
    Ok(template)
}

/// Refuses a request that would list members by a value from a runbook's caller.
pub fn check_listing_request(place: Place, written: &Spanned<Short<WrittenHttp>>) -> Result<(), Problem> {
    let http = match &written.value {
        Short::Text(url) => return place.check_caller_values(url, false),
        Short::Map(http) => http,
    };
    match http.body.as_ref().map(|body| (&body.value, body.span)) {
        Some((WrittenBody::Text(text), _)) => place.check_caller_values(text, false)?,
        Some((WrittenBody::List(json) | WrittenBody::Map(json), span)) => _ = place.json(json, span)?,
        None => {}
    }
    let headers = http.headers.iter().flat_map(|headers| &headers.0).map(|(_, value)| value);
    headers.chain([&http.url]).try_for_each(|text| place.check_caller_values(text, false))
}

fn url(place: Place, text: &Text) -> Result<Template, Problem> {
    let after_scheme = text.find("://").map(|start| start + "://".len());
    let end_of_host =
        after_scheme.and_then(|start| Some(start + text[start..].find('/')?)).unwrap_or(text.len());
    let in_host = Text { value: text[..end_of_host].to_owned(), span: text.span };
    let is_cut_in_tag =
        in_host.matches('{').count() != in_host.matches('}').count() || in_host.contains("{%");
    place.check_caller_values(if is_cut_in_tag { text } else { &in_host }, false)?;
    let checked = place.used_as(ParamUse::Data).check(text)?;
    let Checked { template, value } = &checked;
    let known = if place.is_reached() { value.as_deref() } else { None };
    let start = known.unwrap_or_else(|| text.split('{').next().unwrap_or_default()).to_ascii_lowercase();
    let fits = |scheme: &str| start.starts_with(scheme) || (known.is_none() && scheme.starts_with(&start));
    if fits("http://") || fits("https://") {
        host::check(place, &checked, text.span)?;
        return Ok(template.clone());
    }
    let problem = text.span.problem(format!("`{}` is not an HTTP URL", known.unwrap_or(text)));
    Err(problem.suggest("start it with `http://` or `https://`"))
}

fn assertion_within(written: &Short<WrittenHttp>) -> Option<&Text> {
    if let Short::Map(http) = written { http.assert.as_ref() } else { None }
}

/// A GET of this URL with these headers.
pub fn server(place: Place, address: &Text, written: &Option<Named<Text>>) -> Result<Http, Problem> {
    let (mut headers, mut seen) = (BTreeMap::new(), BTreeMap::new());
    for (name, value) in written.iter().flat_map(|headers| &headers.0) {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
        if name.is_empty() || !name.chars().all(is_allowed) {
            let problem = name.span.problem(format!("`{name}` is not the name of a header"));
            return Err(problem.suggest("use letters, digits and `-`"));
        }
        if let Some(other) = seen.insert(name.to_ascii_lowercase(), name) {
            let problem = name.span.problem(format!("`{other}` and `{name}` are the same header"));
            return Err(problem.suggest("keep one of them"));
        }
        headers.insert(name.to_string(), place.used_as(ParamUse::Data).template(value)?);
    }
    Ok(Http {
        method: "GET".into(),
        url: url(place, address)?,
        headers,
        body: None,
        expect: Vec::new(),
        assertion: None,
    })
}

pub fn request(place: Place, written: &Short<WrittenHttp>, default_method: &str) -> Result<Http, Problem> {
    refuse(
        "assert",
        assertion_within(written).map(|text| text.span),
        "it goes with a gate or a guard, such as a `check` step",
    )?;
    request_without_assertion(place, written, default_method)
}

fn request_without_assertion(
    place: Place,
    written: &Short<WrittenHttp>,
    default_method: &str,
) -> Result<Http, Problem> {
    const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PURGE"];
    let plain = |url, headers| Ok(Http { method: default_method.to_owned(), ..server(place, url, headers)? });
    let http = match written {
        Short::Text(text) => return plain(text, &None),
        Short::Map(http) => http,
    };
    let mut request = plain(&http.url, &http.headers)?;
    if let Some(method) = optional(&http.method, |text| place.fixed(text))? {
        request.method = method.to_ascii_uppercase();
        let is_word = !method.is_empty() && method.chars().all(|c| c.is_ascii_alphabetic());
        let is_slip = || METHODS.iter().any(|known| strsim::osa_distance(known, &request.method) == 1);
        if !METHODS.contains(&request.method.as_str()) && (is_slip() || !is_word) {
            return Err(method.span.problem(format!("unknown method `{method}`")).choose(&method, METHODS));
        }
    }
    request.body = optional(&http.body, |body| match &body.value {
        _ if request.method == "GET" => {
            Err(body.span.problem("a GET has no body").suggest("add `method: POST`"))
        }
        WrittenBody::Text(text) => place.used_as(ParamUse::Data).template(text).map(HttpBody::Text),
        WrittenBody::List(json) | WrittenBody::Map(json) => {
            place.used_as(ParamUse::Data).json(json, body.span).map(HttpBody::Json)
        }
    })?;
    for status in http.expect.iter().flat_map(Several::as_slice) {
        request.expect.push(whole_number(&place.fixed(status)?, status.span, 100..=599)? as u16);
    }
    Ok(request)
}
