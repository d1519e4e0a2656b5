//! Guards as users write them, and their loader. The comments here are the descriptions in the JSON Schema.

use super::{AlertMatch, Guard, GuardSource, Metric, Rule};
use crate::{
    definition::has_word,
    load::value,
    prelude::*,
    steps::{Calls, Http, POLL_TIMEOUT, WrittenHttp, WrittenPoll, one_of, server},
    syntax::forms::Named,
};

const INTERVAL: Period = Period::seconds(15);
const FAILURES: u32 = 2;
const NO_DATA_TIMEOUT: Period = Period::seconds(600);
const WARM_UP: Period = Period::seconds(120);

pub type WrittenGuards = Spanned<Named<Spanned<WrittenGuard>>>;

/// Watches the whole service, with one of `prometheus`, `alertmanager`, `http`, `tcp`, `run` and `ssh`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Guard", deny_unknown_fields)]
pub struct WrittenGuard {
    /// A query, whose values are judged by `min`, `max` or `worse_than_rest`.
    pub prometheus: Option<Spanned<WrittenQuery>>,
    /// Alerts, none of which may be firing. Those that are silenced or inhibited do not count.
    pub alertmanager: Option<Spanned<WrittenAlerts>>,
    /// A request that must succeed.
    pub http: Option<Spanned<Short<WrittenHttp>>>,
    /// For `http`: a condition over `response.status`, `response.text` and `response.json`.
    pub assert: Option<Text>,
    /// A `host:port` that must take a connection.
    pub tcp: Option<Text>,
    /// A command that must exit with 0.
    pub run: Option<Spanned<Several>>,
    /// Shell text that must exit with 0 on `host`.
    pub ssh: Option<Text>,
    /// The host for `ssh`.
    pub host: Option<Text>,
    /// For `ssh`: `true`, `false`, or the user to run it as. By default, as the definition says.
    pub sudo: Option<Text>,
    /// The lowest good value of the query.
    pub min: Option<Text>,
    /// The highest good value of the query.
    pub max: Option<Text>,
    /// By how much a wave's values may get worse than those of the members not yet updated, such as `20%`.
    pub worse_than_rest: Option<Text>,
    /// For `worse_than_rest`: whether it is a fall that is worse. By default it is a rise.
    pub higher_is_better: Option<Text>,
    /// With `member_label`: how long after its return to service a member is first judged. By default, 2m.
    pub warm_up: Option<Text>,
    /// The bad polls in one wave that stop the run. By default, 2.
    pub failures: Option<Text>,
    /// The pause between polls. By default, 15s.
    pub interval: Option<Text>,
    /// The time that one poll has. By default the interval, and at least 10s.
    pub poll_timeout: Option<Text>,
    /// How long it may have no data before a person is asked. By default, 10m.
    pub no_data_timeout: Option<Text>,
}

/// A query to Prometheus.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "PrometheusQuery", deny_unknown_fields)]
pub struct WrittenQuery {
    /// The server, such as `http://prometheus:9090`.
    pub url: Text,
    /// PromQL that gives numbers. It must not filter by them, as `> 1` does: an empty result is no data.
    pub query: Text,
    /// The label whose value is a member's id. With it, only updated members are judged.
    pub member_label: Option<Text>,
    /// The headers.
    pub headers: Option<Named<Text>>,
}

/// Alerts of an Alertmanager.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Alerts", deny_unknown_fields)]
pub struct WrittenAlerts {
    /// The server, such as `http://alertmanager:9093`.
    pub url: Text,
    /// The labels that an alert must have, each with exactly this value. By default, every alert counts.
    #[serde(rename = "match")]
    pub labels: Option<Spanned<Named<Text>>>,
    /// The headers.
    pub headers: Option<Named<Text>>,
}

/// What the run does to the members that its guards could judge one by one.
#[derive(Clone, Copy)]
pub enum GuardedMembers {
    /// They are updated in place.
    Updated,
    /// They are replaced by instances that the run creates.
    Created,
    /// The run does not know them, for this reason.
    Unknown(&'static str),
}

pub fn guards(
    place: Place,
    written: &Option<WrittenGuards>,
    members: GuardedMembers,
    has_bake: bool,
) -> Result<Vec<Guard>, Problem> {
    let Some(written) = written else { return Ok(Vec::new()) };
    if written.0.is_empty() {
        return Err(written.span.problem("this lists no guards").suggest("add one, or remove `guards`"));
    }
    let guards = written
        .0
        .iter()
        .map(|(name, written)| guard(place, name, written, members))
        .collect::<Result<_, _>>()?;
    match written.0.iter().find_map(|(_, guard)| guard.worse_than_rest.as_ref()).filter(|_| !has_bake) {
        Some(margin) => Err(margin
            .span
            .problem("`worse_than_rest` compares during a bake")
            .suggest("add `bake: 15m` to `budget`")),
        None => Ok(guards),
    }
}

fn span(field: &Option<Text>) -> Option<Span> {
    field.as_ref().map(|text| text.span)
}

fn guard(
    place: Place,
    name: &Text,
    written: &Spanned<WrittenGuard>,
    members: GuardedMembers,
) -> Result<Guard, Problem> {
    let WrittenGuard { prometheus, alertmanager, http, assert, tcp, run, ssh, host, sudo, .. } =
        &written.value;
    let given = |span: Option<Span>| span.map(|span| (span, ()));
    let sources = [
        ("prometheus", given(prometheus.as_ref().map(|it| it.span))),
        ("alertmanager", given(alertmanager.as_ref().map(|it| it.span))),
        ("http", given(http.as_ref().map(|it| it.span))),
        ("tcp", given(span(tcp))),
        ("run", given(run.as_ref().map(|it| it.span))),
        ("ssh", given(span(ssh))),
    ];
    one_of("poll", written.span, sources)?;
    if prometheus.is_none() {
        let WrittenGuard { min, max, worse_than_rest, higher_is_better, warm_up, .. } = &written.value;
        let fields = ["min", "max", "worse_than_rest", "higher_is_better", "warm_up"];
        for (field, text) in fields.into_iter().zip([min, max, worse_than_rest, higher_is_better, warm_up]) {
            refuse(field, span(text), "it goes with `prometheus`")?;
        }
    }
    if prometheus.is_some() || alertmanager.is_some() {
        refuse("assert", span(assert), "it goes with `http`")?;
        refuse("host", span(host), "it goes with `ssh`")?;
        refuse("sudo", span(sudo), "it goes with `ssh`")?;
    }
    let source = match (prometheus, alertmanager) {
        (Some(query), _) => GuardSource::Prometheus(metric(place, query, written, members)?.into()),
        (_, Some(alerts)) => GuardSource::Alertmanager(
            alert_match(place, &alerts.url, &alerts.headers, &alerts.labels)?.into(),
        ),
        _ => GuardSource::Call(Calls::default().poll(
            place,
            written.span,
            WrittenPoll { http, assert, tcp, run, ssh, host, sudo },
        )?),
    };
    let commands = run.iter().flat_map(|run| run.as_slice()).chain(ssh);
    if let Some(text) = commands.clone().find(|text| place.fleet.is_none() && has_word(text, "MEMBER_ID")) {
        let problem = text.span.problem("a guard watches the whole service, so it has no `MEMBER_ID`");
        return Err(problem.suggest("check each member in `health`, or use `prometheus` with `member_label`"));
    }
    let period = |field| optional(field, |text| place.positive_period(text));
    let interval = period(&written.interval)?.unwrap_or(INTERVAL);
    let usual_failures = if written.worse_than_rest.is_some() { 1 } else { FAILURES };
    Ok(Guard {
        name: value::name(name, name.span)?,
        source,
        interval,
        poll_timeout: period(&written.poll_timeout)?.unwrap_or(interval.max(POLL_TIMEOUT)),
        failures: optional(&written.failures, |text| place.positive(text))?.unwrap_or(usual_failures),
        no_data_timeout: period(&written.no_data_timeout)?.unwrap_or(NO_DATA_TIMEOUT),
    })
}

/// Loads the address of a server's API, to which paths are added.
fn base(place: Place, url: &Text, headers: &Option<Named<Text>>) -> Result<Http, Problem> {
    if let Some((start, _)) = url.split_once("/api/v1").or(url.split_once("/api/v2")).filter(|(_, rest)| {
        matches!(rest.trim_end_matches('/'), "" | "/query" | "/alerts" | "/silences") || rest.contains('?')
    }) {
        return Err(url
            .span
            .problem("this takes the server's own URL, without the path of its API")
            .choose(start, [start]));
    }
    server(place, url, headers)
}

pub fn alert_match(
    place: Place,
    url: &Text,
    headers: &Option<Named<Text>>,
    written: &Option<Spanned<Named<Text>>>,
) -> Result<AlertMatch, Problem> {
    let mut labels = BTreeMap::new();
    for (name, text) in written.iter().flat_map(|labels| &labels.0) {
        let checked = place.stored().check(text)?;
        match checked.value.as_deref().map(str::trim).filter(|_| place.is_reached()) {
            Some("") => return Err(text.span.problem("this is empty").suggest("give the label a value")),
            Some(value) if value.starts_with('~') || value.starts_with("=~") || value.contains(".*") => {
                let problem =
                    text.span.problem("a label must have exactly this value, and this looks like a pattern");
                return Err(problem.suggest("match on a label that has one value, such as `service`"));
            }
            _ => labels.insert(label_name(name)?, checked.template),
        };
    }
    Ok(AlertMatch { server: base(place, url, headers)?, labels })
}

fn label_name(text: &Text) -> Result<String, Problem> {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c));
    let problem = || {
        text.span
            .problem(format!("`{text}` is not the name of a label"))
            .suggest("write the bare name, such as `host`")
    };
    is_name.then(|| text.to_string()).ok_or_else(problem)
}

fn metric(
    place: Place,
    query: &Spanned<WrittenQuery>,
    written: &Spanned<WrittenGuard>,
    members: GuardedMembers,
) -> Result<Metric, Problem> {
    if let GuardedMembers::Unknown(reason) = members {
        refuse("member_label", span(&query.member_label), reason)?;
        refuse("worse_than_rest", span(&written.worse_than_rest), reason)?;
    }
    let member_label = optional(&query.member_label, |text| label_name(&place.fixed(text)?))?;
    let warm_up = match member_label {
        Some(_) => optional(&written.warm_up, |text| place.period(text))?.unwrap_or(WARM_UP),
        None => {
            refuse("warm_up", span(&written.warm_up), "without `member_label`, no single member is judged")
                .map(|()| Period::default())?
        }
    };
    let rule = match &written.worse_than_rest {
        Some(margin) if member_label.is_none() => {
            let problem = margin.span.problem("`worse_than_rest` must know which series is which member's");
            return Err(problem.suggest("add `member_label` beside the query"));
        }
        Some(margin) => comparison(place, margin, written, members)?,
        None => bounds(place, written)?,
    };
    let server = base(place, &query.url, &query.headers)?;
    Ok(Metric {
        server,
        query: place.stored().used_as(ParamUse::Data).template(&query.query)?,
        member_label,
        warm_up,
        rule,
    })
}

fn bounds(place: Place, written: &Spanned<WrittenGuard>) -> Result<Rule, Problem> {
    refuse("higher_is_better", span(&written.higher_is_better), "it goes with `worse_than_rest`")?;
    let number = |text: &Text| {
        let text = place.fixed(text)?;
        let problem = || {
            text.span
                .problem(format!("`{text}` is not a number"))
                .suggest("write it in the query's own unit, such as `0.05` for a ratio of 5%")
        };
        text.trim().parse().ok().filter(|number: &f64| number.is_finite()).ok_or_else(problem)
    };
    match (optional(&written.min, number)?, optional(&written.max, number)?) {
        (None, None) => Err(written
            .span
            .problem("nothing says which values of the query are bad")
            .suggest("add `max`, `min` or `worse_than_rest` beside `prometheus`")),
        (Some(min), Some(max)) if min > max => {
            Err(written.span.problem("`min` is above `max`, so no value is good").suggest("swap them"))
        }
        (min, max) => Ok(Rule::Within { min, max }),
    }
}

fn comparison(
    place: Place,
    margin: &Text,
    written: &WrittenGuard,
    members: GuardedMembers,
) -> Result<Rule, Problem> {
    let apart = "a guard has either `worse_than_rest` or bounds; give each its own guard";
    refuse("min", span(&written.min), apart)?;
    refuse("max", span(&written.max), apart)?;
    refuse("failures", span(&written.failures), "one bad comparison trips the guard")?;
    if let GuardedMembers::Created = members {
        refuse(
            "worse_than_rest",
            Some(margin.span),
            "a new instance has no earlier values to compare its own with",
        )?;
    }
    let higher_is_better = optional(&written.higher_is_better, |text| place.flag(text))?.unwrap_or(false);
    let text = place.fixed(margin)?;
    let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let most = if higher_is_better { 100.0 } else { f64::INFINITY };
    let percent = percent.filter(|percent| (0.0..most).contains(percent)).ok_or_else(|| {
        text.span
            .problem(format!("`{text}` is not a percentage by which a value can get worse"))
            .suggest("write it as `20%`")
    })?;
    Ok(Rule::WorseThanRest { margin: percent / 100.0, higher_is_better })
}
