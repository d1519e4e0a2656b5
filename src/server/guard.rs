//! Keeps other sites' pages from reaching the server through a visitor's browser.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{
        HeaderValue, Method, StatusCode,
        header::{CACHE_CONTROL, HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS},
        uri::Authority,
    },
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::Settings;
use crate::operations::Problem;

pub struct Guard {
    /// Names that mean this host.
    own: Vec<String>,
    /// Names that the operator has given, such as that of a proxy in front.
    given: Vec<String>,
}

/// The host of `HOST[:PORT]`, in one spelling.
fn name_in(authority: &str) -> Option<String> {
    let authority = authority.parse::<Authority>().ok().filter(|_| !authority.contains('@'))?;
    Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
}

impl Guard {
    pub fn new(settings: &Settings) -> Self {
        let own = ["localhost", &rollbook_providers::host_name(), &settings.listen];
        Self {
            own: own.into_iter().filter_map(name_in).collect(),
            given: settings.allow_host.iter().filter_map(|name| name_in(name)).collect(),
        }
    }

    fn vet(&self, request: &Request) -> Result<(), Problem> {
        let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let forbid = |detail: String| Err(Problem::new(StatusCode::FORBIDDEN, detail));
        let host = header(HOST.as_str()).unwrap_or_default();
        let Some(name) = name_in(host) else {
            return Err(Problem::new(StatusCode::BAD_REQUEST, "the request needs a valid Host header"));
        };
        // Another site can make its name lead here, but it cannot make an address its own.
        if !(name.parse::<IpAddr>().is_ok() || self.own.contains(&name) || self.given.contains(&name)) {
            return forbid(format!("this server is not {name}; if it is, start it with --allow-host {name}"));
        }
        let is_ours = |origin: &str| {
            origin.split_once("://").is_some_and(|(_, authority)| {
                authority.eq_ignore_ascii_case(host)
                    || name_in(authority).is_some_and(|it| self.given.contains(&it))
            })
        };
        let is_link = request.method() == Method::GET
            && header("sec-fetch-dest") == Some("document")
            && !request.uri().path().starts_with("/api/");
        if !header(ORIGIN.as_str()).is_none_or(is_ours)
            || !(is_link || matches!(header("sec-fetch-site"), None | Some("same-origin" | "none")))
        {
            return forbid("requests from the pages of other sites are refused".into());
        }
        // No name holds one, and PostgreSQL cannot even be asked for it.
        if request.uri().path_and_query().is_some_and(|target| target.as_str().contains("%00")) {
            return Err(Problem::new(StatusCode::BAD_REQUEST, "the URL holds a NUL character"));
        }
        Ok(())
    }
}

pub async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.vet(&request) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    let headers = response.headers_mut();
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}
