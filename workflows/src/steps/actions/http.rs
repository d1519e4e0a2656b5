//! `http`: sends a request.

use crate::{
    prelude::*,
    steps::{WrittenCall, WrittenHttp},
    syntax::template::{Condition, Variables, map_strings},
};

/// An HTTP request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Http {
    /// The method, in upper case.
    pub method: String,
    /// The URL.
    pub url: Template,
    /// The headers.
    pub headers: BTreeMap<String, Template>,
    /// The body.
    pub body: Option<HttpBody>,
    /// The statuses that count as success. None listed means any from 200 to 299.
    pub expect: Vec<u16>,
    /// What else must be true of the answer to a gate's or a guard's poll.
    #[serde(default, rename = "assert", skip_serializing_if = "Option::is_none")]
    pub assertion: Option<Condition>,
}

/// A condition on an HTTP answer, with the other variables that it may read.
#[derive(Clone)]
pub struct Assertion {
    condition: Condition,
    params: BTreeMap<String, String>,
    member: Option<Member>,
}

impl Assertion {
    /// Whether it holds for this answer. It is an error if it reads what the answer lacks.
    pub fn holds(&self, status: u16, text: &str) -> Result<bool, String> {
        let variables =
            Variables { params: &self.params, member: self.member.as_ref(), secrets: None, steps: &|_| None };
        self.condition.holds_for_response(&variables, status, text).map_err(|error| error.to_string())
    }

    /// True if it says for itself which statuses are good.
    pub fn tests_status(&self) -> bool {
        self.condition.reads_response_status()
    }
}

impl std::fmt::Display for Assertion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.condition.as_str())
    }
}

/// The body of an HTTP request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HttpBody {
    /// Sent as it renders.
    Text(Template),
    /// Sent as JSON. Each string in it is a template.
    Json(serde_json::Value),
}

impl Renderer<'_> {
    /// A request for a path below a server's base URL.
    pub(crate) fn http_below(&self, server: &Http, path: &str) -> Result<Target, String> {
        let mut target = self.http(server)?;
        if let Target::Http { url, .. } = &mut target {
            *url = format!("{}/{path}", url.trim_end_matches('/'));
        }
        Ok(target)
    }
    pub(crate) fn http(&self, http: &Http) -> Result<Target, String> {
        let headers = http.headers.iter().map(|(name, value)| Ok((name.clone(), self.text(value)?)));
        let mut headers = headers.collect::<Result<Vec<_>, String>>()?;
        let mut default = |name: &str, value: String| {
            if !headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)) {
                headers.push((name.to_owned(), value));
            }
        };
        if self.key > 0 {
            default("Idempotency-Key", self.key());
        }
        let body = match &http.body {
            None => None,
            Some(HttpBody::Text(text)) => Some(self.text(text)?),
            Some(HttpBody::Json(json)) => {
                default("Content-Type", "application/json".into());
                let rendered = map_strings(json, false, &|source| self.text(&Template::new(source)))?;
                Some(rendered.to_string())
            }
        };
        let (method, expect) = (http.method.clone(), http.expect.clone());
        let assertion = http.assertion.clone().map(|condition| {
            Assertion { condition, params: self.scope.params.clone(), member: self.scope.member.cloned() }
                .into()
        });
        Ok(Target::Http {
            method,
            url: self.destination(self.text(&http.url)?)?,
            headers,
            body,
            expect,
            assertion,
        })
    }
}

impl Http {
    pub(super) fn traits(&self) -> ActionTraits<'static> {
        if self.method == "GET" {
            ActionTraits { never_unknown: Some("a GET is simply sent again"), ..ActionTraits::read("http") }
        } else {
            ActionTraits::change("http")
        }
    }
}

pub fn load(written: &Spanned<Short<WrittenHttp>>, step: &mut StepLoader) -> Result<Action, Problem> {
    step.calls.call(step.place, WrittenCall::Http(written), None).map(Action::Call)
}
