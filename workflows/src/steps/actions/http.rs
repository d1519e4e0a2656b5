//! `http`: sends a request.

use crate::{
    prelude::*,
    steps::{WrittenCall, WrittenHttp},
    syntax::template::map_strings,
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
    pub(super) fn http(&self, http: &Http) -> Result<Target, String> {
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
        Ok(Target::Http { method, url: self.destination(self.text(&http.url)?)?, headers, body, expect })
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
