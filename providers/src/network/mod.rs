//! HTTP requests and TCP connections.

mod connection;
mod pool;

use std::{borrow::Cow, error::Error};

use bytes::Bytes;
use futures_util::future::OptionFuture;
use http::{
    HeaderName, HeaderValue, Method, StatusCode,
    header::{AUTHORIZATION, LOCATION},
};
use hyper::body::Incoming;
use rollbook_workflows::effect::Assertion;
use tokio::net::TcpStream;
use url::Url;

use self::{
    connection::{Connection, Connector, Request},
    pool::Pool,
};
use crate::{capture::Capture, prelude::*};

type Response = http::Response<Incoming>;

const REDIRECTS: usize = 10;

/// Opens a connection to `host:port`, and closes it.
pub async fn connect(address: &str, limit: Period, stop: &CancellationToken) -> End {
    match stop.run_until_cancelled(timeout(limit.into(), TcpStream::connect(address))).await {
        Some(Ok(Ok(_))) => End::Done,
        Some(Ok(Err(error))) => End::failed(format!("cannot connect to {address}: {error}")),
        Some(Err(_)) => End::failed(format!("cannot connect to {address}: timed out after {limit}")),
        None => End::Stopped,
    }
}

/// One HTTP request.
pub struct HttpCall<'a> {
    pub method: &'a str,
    pub url: &'a str,
    pub headers: &'a [(String, String)],
    pub body: Option<&'a str>,
    pub expect: &'a [u16],
    pub purpose: Purpose<'a>,
    /// Whether the body is needed whole, as the report's `listing`.
    pub whole: bool,
    /// A unix socket to connect to, in place of the URL's host.
    pub socket: Option<&'a Path>,
}

/// An HTTP client that never retries a request.
#[derive(Default)]
pub struct Http {
    connector: Connector,
    pool: Pool,
}

/// Why an exchange gave no response.
pub struct ExchangeError {
    pub cause: String,
    /// Whether any part of the request may have been sent.
    pub was_sent: bool,
}

type BoxError = Box<dyn Error + Send + Sync>;

impl Http {
    pub async fn send(&self, call: &HttpCall<'_>, limit: Period, context: Context<'_>) -> Report {
        self.send_for_status(call, limit, context).await.0
    }

    /// Sends a request whose answer must also pass an assertion.
    pub async fn send_and_test(
        &self,
        call: HttpCall<'_>,
        assertion: &Assertion,
        context: Context<'_>,
    ) -> Report {
        let every_status = Vec::from_iter(100..600);
        let expect =
            if call.expect.is_empty() && assertion.tests_status() { &every_status } else { call.expect };
        let call = HttpCall { whole: true, expect, ..call };
        let (mut report, status) =
            Box::pin(self.send_for_status(&call, context.request.timeout, context)).await;
        let body = std::mem::take(&mut report.listing);
        if let (End::Done, Some(status)) = (&report.end, status) {
            let quoted: String = report
                .output
                .stdout
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
                .chars()
                .take(200)
                .collect();
            let answer = format!("HTTP status {status}, {quoted}");
            report.end = match assertion.holds(status, &String::from_utf8_lossy(&body)) {
                Ok(true) => End::Done,
                Ok(false) => End::Failed {
                    error: format!("`{assertion}` is false for: {answer}"),
                    code: Some(status.into()),
                },
                Err(error) => End::failed(format!("{error}; the answer was: {answer}")),
            };
        }
        report
    }

    async fn send_for_status(
        &self,
        call: &HttpCall<'_>,
        limit: Period,
        context: Context<'_>,
    ) -> (Report, Option<u16>) {
        let mut mask = context.mask.clone();
        if !mask.is_empty()
            && let Some(credentials) = Url::parse(call.url).ok().as_ref().and_then(basic_credentials)
        {
            mask = mask.with(&[credentials]).unwrap_or(mask);
        }
        let mut body = Capture::new(&mask, call.whole);
        let (mut status, mut status_error, mut was_sent) = (None, None, false);
        let exchange = async {
            let url = Url::parse(call.url)?;
            let origin = call.shared_origin(&url);
            let (mut connection, mut response) =
                self.follow(call, url, origin.as_deref(), &mut was_sent).await?;
            (status, status_error) = (Some(response.status().as_u16()), call.status_error(&response));
            while let Some(piece) = connection.read(response.body_mut()).await? {
                body.push(&piece);
                if let Some(overflow) = body.overflow() {
                    return Ok(overflow);
                }
            }
            if let Some(origin) = origin {
                self.pool.put(origin, connection);
            }
            Ok::<_, BoxError>(End::Done)
        };
        let result = context.stop.run_until_cancelled(timeout(limit.into(), exchange)).await;

        // The URL is shown as it was given, since the mask would miss a secret that parsing has escaped.
        let place = match call.socket {
            Some(path) => path.display().to_string(),
            None => format!("{} {}", call.method, call.url),
        };
        let end = status_error.unwrap_or_else(|| match result {
            Some(Ok(Ok(end))) => end,
            Some(Ok(Err(error))) if was_sent => End::unanswered(format!("{place}: {}", root_cause(&*error))),
            Some(Ok(Err(error))) => End::failed(format!("{place}: {}", root_cause(&*error))),
            Some(Err(_)) if was_sent => End::unanswered(format!("{place}: timed out after {limit}")),
            Some(Err(_)) => End::failed(format!("{place}: no connection within {limit}")),
            None if was_sent => End::Stopped,
            None => End::NotStarted,
        });
        let (stdout, listing) = body.finish();
        (Report { end, output: Output { stdout, stderr: String::new() }, listing }, status)
    }

    /// Sends a call's request, and one for each redirect that it follows. With `origin`, it uses an idle connection.
    async fn follow(
        &self,
        call: &HttpCall<'_>,
        first: Url,
        origin: Option<&str>,
        was_sent: &mut bool,
    ) -> Result<(Connection, Response), BoxError> {
        let (mut url, mut redirects, mut has_become_get) = (Cow::Borrowed(&first), 0, false);
        loop {
            // A redirect stays on the first URL's server, so that URL's credentials go with each request.
            let mut request = call.request(&first)?;
            if has_become_get {
                (*request.method_mut(), *request.body_mut()) = (Method::GET, Default::default());
            }
            let idle = OptionFuture::from(origin.map(|origin| self.pool.take(origin))).await.flatten();
            let mut connection = match idle {
                Some(connection) => connection,
                None => Box::pin(self.connector.open(&url, call.socket)).await?,
            };
            let request = connection.address(request, &url)?;
            *was_sent = true;
            let response = connection.send(request).await?;
            let Some(next) = call.redirect(&first, &url, &response).filter(|_| redirects < REDIRECTS) else {
                return Ok((connection, response));
            };
            (url, redirects) = (Cow::Owned(next), redirects + 1);
            has_become_get |=
                matches!((response.status().as_u16(), call.method), (301 | 302, "POST") | (303, _))
                    && call.method != "HEAD";
        }
    }

    /// Sends `request` once on a new connection, and returns the response whatever its status. No redirect is
    /// followed.
    pub async fn exchange(
        &self,
        request: http::Request<Bytes>,
        limit: Period,
        max_bytes: usize,
    ) -> Result<http::Response<Bytes>, ExchangeError> {
        let mut was_sent = false;
        let exchange = async {
            let url = Url::parse(&request.uri().to_string())?;
            let mut connection = self.connector.open(&url, None).await?;
            let request = connection.address(request.map(Into::into), &url)?;
            was_sent = true;
            let (mut response, mut body) = (connection.send(request).await?, Vec::new());
            while let Some(piece) = connection.read(response.body_mut()).await? {
                body.extend_from_slice(&piece);
                if body.len() > max_bytes {
                    return Err(format!("the answer is longer than {max_bytes} bytes").into());
                }
            }
            Ok::<_, BoxError>(response.map(|_| Bytes::from(body)))
        };
        let cause = match timeout(limit.into(), exchange).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(error)) => root_cause(&*error).to_string(),
            Err(_) => format!("timed out after {limit}"),
        };
        Err(ExchangeError { cause, was_sent })
    }
}

/// The user and password from a URL, encoded as in the `Authorization` header.
fn basic_credentials(url: &Url) -> Option<String> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    Some(data_encoding::BASE64.encode(&Vec::from_iter(percent_encoding::percent_decode_str(&pair))))
}

impl HttpCall<'_> {
    /// The pool key, if this request may reuse a connection. Reads never do: on an old connection, a health
    /// check could pass while the server accepts no new ones, or be answered by the process that was
    /// replaced.
    fn shared_origin(&self, url: &Url) -> Option<String> {
        let may_share = matches!(self.purpose, Purpose::Change(_)) && self.socket.is_none();
        if may_share { Some(url[..url::Position::AfterPort].to_owned()) } else { None }
    }

    /// The request without its address, and with the credentials that `url` has.
    fn request(&self, url: &Url) -> Result<Request, BoxError> {
        let mut request = Request::new(self.body.unwrap_or_default().to_owned().into());
        *request.method_mut() = Method::from_bytes(self.method.as_bytes())?;
        if let Some(credentials) = basic_credentials(url) {
            request.headers_mut().append(AUTHORIZATION, format!("Basic {credentials}").parse()?);
        }
        for (name, value) in self.headers {
            let refuse = |error: &dyn Error| format!("header `{name}`: {error}");
            request.headers_mut().try_append(
                name.parse::<HeaderName>().map_err(|error| refuse(&error))?,
                value.parse::<HeaderValue>().map_err(|error| refuse(&error))?,
            )?;
        }
        Ok(request)
    }

    /// Where the response to a request for `url` leads, if that is to be followed.
    ///
    /// A change follows no redirect, which would send it twice. A read follows none to another server, which
    /// would get the headers. A check follows none to another page, because a sign-in page, for example, says
    /// nothing about the page that was to be checked.
    fn redirect(&self, first: &Url, url: &Url, response: &Response) -> Option<Url> {
        let status = response.status().as_u16();
        if matches!(self.purpose, Purpose::Change(_))
            || !matches!(status, 301..=303 | 307 | 308)
            || self.expect.contains(&status)
        {
            return None;
        }
        let next = url.join(str::from_utf8(response.headers().get(LOCATION)?.as_bytes()).ok()?).ok()?;
        let is_same_page = next.path().trim_end_matches('/') == first.path().trim_end_matches('/')
            && next.query() == first.query();
        (next.origin() == first.origin() && (is_same_page || self.purpose != Purpose::Check)).then_some(next)
    }

    /// Returns a failure if the status is unexpected, or if a listing is only one page of several.
    fn status_error(&self, response: &Response) -> Option<End> {
        let status = response.status();
        if self.expect.contains(&status.as_u16()) || (self.expect.is_empty() && status.is_success()) {
            if self.purpose != Purpose::List {
                return None;
            }
            let hint = pagination_hint(response)?;
            return Some(End::failed(format!(
                "the answer is only a part of the list ({hint}); ask for all members in one page, or list them with a command that follows the pages"
            )));
        }
        let mut error = format!("HTTP status {}", status.as_u16());
        error.extend(status.canonical_reason().map(|reason| format!(" {reason}")));
        if status.is_redirection() && response.headers().contains_key(LOCATION) {
            error.push_str(", a redirect that was not followed");
        }
        Some(End::Failed { error, code: Some(status.as_u16().into()) })
    }
}

/// Describes how a response shows that its list has more pages, if it does.
fn pagination_hint(response: &Response) -> Option<&'static str> {
    let values = |name: &str| {
        let values = response.headers().get_all(name).into_iter();
        values.map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase()).collect::<Vec<_>>()
    };
    let is_next = |parameter: &str| {
        parameter.split_once('=').is_some_and(|(name, value)| {
            name.trim() == "rel" && value.split(['"', ' ']).any(|it| it == "next")
        })
    };
    if values("link").iter().any(|links| links.split([';', ',']).any(is_next)) {
        Some("its Link header names a next page")
    } else if values("x-next-page").iter().any(|page| !page.trim().is_empty()) {
        Some("it has an X-Next-Page header")
    } else {
        (response.status() == StatusCode::PARTIAL_CONTENT).then_some("HTTP status 206")
    }
}

/// The innermost error. The outer ones only name the layers that a request passes through.
pub fn root_cause<'a>(mut error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}
