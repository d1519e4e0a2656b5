//! Checks the Host and Origin headers, so that other sites cannot reach the server through a visitor's
//! browser.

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

pub struct OriginCheck {
    /// Names that mean this host.
    local: Vec<String>,
    /// Names from `--allow-host` and `--public-url`, such as that of a reverse proxy.
    allowed: Vec<String>,
}

/// The host of `HOST[:PORT]`, in lower case and without brackets or a trailing dot.
fn host_of(authority: &str) -> Option<String> {
    if authority.contains('@') {
        return None;
    }
    let authority = authority.parse::<Authority>().ok()?;
    Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
}

impl OriginCheck {
    pub fn new(settings: &Settings) -> Self {
        let public = settings.public_url.as_ref().and_then(|url| url.split('/').nth(2));
        let local = ["localhost", &rollbook_providers::host_name(), &settings.listen];
        Self {
            local: local.into_iter().filter_map(host_of).collect(),
            allowed: settings
                .allow_host
                .iter()
                .map(String::as_str)
                .chain(public)
                .filter_map(host_of)
                .collect(),
        }
    }

    fn validate(&self, request: &Request) -> Result<(), Problem> {
        let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let forbid = |detail: String| Err(Problem::new(StatusCode::FORBIDDEN, detail));
        let host = header(HOST.as_str()).unwrap_or_default();
        let Some(name) = host_of(host) else {
            return Err(Problem::new(StatusCode::BAD_REQUEST, "the request needs a valid Host header"));
        };
        // An IP address is always accepted, because DNS rebinding works only with a name.
        if !(name.parse::<IpAddr>().is_ok() || self.local.contains(&name) || self.allowed.contains(&name)) {
            return forbid(format!("this server is not {name}; if it is, start it with --allow-host {name}"));
        }
        let is_ours = |origin: &str| {
            origin.split_once("://").is_some_and(|(_, authority)| {
                authority.eq_ignore_ascii_case(host)
                    || host_of(authority).is_some_and(|it| self.allowed.contains(&it))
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
        // No run's name holds a NUL, and PostgreSQL rejects a query that does.
        if request.uri().path_and_query().is_some_and(|target| target.as_str().contains("%00")) {
            return Err(Problem::new(StatusCode::BAD_REQUEST, "the URL holds a NUL character"));
        }
        Ok(())
    }
}

pub async fn enforce(State(origin_check): State<Arc<OriginCheck>>, request: Request, next: Next) -> Response {
    let mut response = match origin_check.validate(&request) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    let headers = response.headers_mut();
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}
