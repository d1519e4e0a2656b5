//! HTTP requests and TCP connections.

mod pool;

use std::{error::Error, net::IpAddr};

use bytes::Bytes;
use reqwest::{
    Client, ClientBuilder, Method, Request, Response, Url,
    header::{HeaderName, HeaderValue, LOCATION},
    redirect::Policy,
};
use rollbook_workflows::effect::Assertion;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::{net::TcpStream, sync::OnceCell};

use self::pool::{Connection, Pool};
use crate::{capture::Capture, prelude::*, socket::SocketPath};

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
    tls: OnceCell<Tls>,
    pool: Pool,
}

struct Tls {
    config: ClientConfig,
    /// Why no root certificates could be loaded. This is an error only for https.
    no_roots: Option<rustls::Error>,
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
            && let Some(credentials) = call.basic_credentials()
        {
            mask = mask.with(&[credentials]).unwrap_or(mask);
        }
        let mut body = Capture::new(&mask, call.whole);
        let (mut status, mut status_error, mut used) = (None, None, None);
        let exchange = async {
            let socket = call.socket.map(SocketPath::new).transpose()?;
            let url = Url::parse(call.url)?;
            let origin = call.shared_origin(&url);
            let connection = match origin.as_deref().and_then(|origin| self.pool.take(origin)) {
                Some(connection) => connection,
                None => Box::pin(self.open(call, &url, socket.as_ref(), origin.is_some())).await?,
            };
            let request = call.request(&connection.client, url)?;
            let sent = used.insert(connection).client.execute(request).await;
            let mut response = sent.map_err(|error| {
                if error.is_connect() {
                    used = None;
                }
                error.without_url()
            })?;
            (status, status_error) = (Some(response.status().as_u16()), call.status_error(&response));
            while let Some(piece) = response.chunk().await.map_err(reqwest::Error::without_url)? {
                body.push(&piece);
                if let Some(overflow) = body.overflow() {
                    return Ok(overflow);
                }
            }
            if let Some((origin, connection)) = origin.zip(used.take()) {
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
        let was_sent = used.as_ref().is_some_and(Connection::may_have_sent);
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

    /// Sends `request` once on a new connection, and returns the response whatever its status. No redirect is
    /// followed.
    pub async fn exchange(
        &self,
        request: http::Request<Bytes>,
        limit: Period,
        max_bytes: usize,
    ) -> Result<http::Response<Bytes>, ExchangeError> {
        let mut used = None;
        let exchange = async {
            let (head, body) = request.into_parts();
            let url = Url::parse(&head.uri.to_string())?;
            let connection =
                used.insert(Connection::new(self.client(&url).await?.redirect(Policy::none()), false)?);
            let mut response =
                connection.client.request(head.method, url).headers(head.headers).body(body).send().await?;
            let mut body = Vec::new();
            while let Some(piece) = response.chunk().await? {
                body.extend_from_slice(&piece);
                if body.len() > max_bytes {
                    return Err(format!("the answer is longer than {max_bytes} bytes").into());
                }
            }
            Ok::<_, BoxError>(http::Response::from(response).map(|_| Bytes::from(body)))
        };
        let cause = match timeout(limit.into(), exchange).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(error)) => root_cause(&*error).to_string(),
            Err(_) => format!("timed out after {limit}"),
        };
        Err(ExchangeError { cause, was_sent: used.as_ref().is_some_and(Connection::may_have_sent) })
    }

    async fn client(&self, url: &Url) -> Result<ClientBuilder, BoxError> {
        let tls = self.tls.get_or_try_init(|| async { tokio::task::spawn_blocking(load_tls).await? }).await?;
        match (url.scheme(), &tls.no_roots) {
            ("https", Some(cause)) => return Err(format!("cannot load CA certificates: {cause}").into()),
            ("http" | "https", _) => {}
            _ => return Err("the URL must start with http:// or https://".into()),
        }
        let client = Client::builder()
            .tls_backend_preconfigured(tls.config.clone())
            .user_agent(concat!("rollbook/", env!("CARGO_PKG_VERSION")));
        Ok(if is_local(url) { client.no_proxy() } else { client })
    }

    async fn open(
        &self,
        call: &HttpCall<'_>,
        url: &Url,
        socket: Option<&SocketPath>,
        may_keep: bool,
    ) -> Result<Connection, BoxError> {
        let mut client = self.client(url).await?.redirect(call.redirects(url));
        if let Some(socket) = socket {
            client = client.unix_socket(socket.as_ref());
        }
        Ok(Connection::new(client, may_keep)?)
    }
}

impl HttpCall<'_> {
    /// The user and password from the URL, encoded as in the `Authorization` header.
    fn basic_credentials(&self) -> Option<String> {
        let url = Url::parse(self.url).ok()?;
        let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let pair: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
        if pair == b":" { None } else { Some(data_encoding::BASE64.encode(&pair)) }
    }

    /// The pool key, if this request may reuse a connection. Reads never do: on an old connection, a health
    /// check could pass while the server accepts no new ones, or be answered by the process that was
    /// replaced.
    fn shared_origin(&self, url: &Url) -> Option<String> {
        let may_share = matches!(self.purpose, Purpose::Change(_)) && self.socket.is_none();
        if may_share { Some(format!("{}://{}", url.scheme(), url.authority())) } else { None }
    }

    fn request(&self, client: &Client, url: Url) -> Result<Request, BoxError> {
        let mut request = client.request(Method::from_bytes(self.method.as_bytes())?, url);
        for (name, value) in self.headers {
            let refuse = |error: &dyn Error| format!("header `{name}`: {error}");
            request = request.header(
                name.parse::<HeaderName>().map_err(|error| refuse(&error))?,
                value.parse::<HeaderValue>().map_err(|error| refuse(&error))?,
            );
        }
        if let Some(body) = self.body {
            request = request.body(body.to_owned());
        }
        Ok(request.build().map_err(reqwest::Error::without_url)?)
    }

    /// A change follows no redirect, which would send it twice. A read follows none to another server, which
    /// would get the headers. A check follows none to another page, because a sign-in page, for example, says
    /// nothing about the page that was to be checked.
    fn redirects(&self, url: &Url) -> Policy {
        if matches!(self.purpose, Purpose::Change(_)) {
            return Policy::none();
        }
        let (first, expect, is_check) = (url.clone(), self.expect.to_vec(), self.purpose == Purpose::Check);
        Policy::custom(move |attempt| {
            let next = attempt.url();
            let is_same_page = next.path().trim_end_matches('/') == first.path().trim_end_matches('/')
                && next.query() == first.query();
            let wanted = next.origin() == first.origin()
                && (is_same_page || !is_check)
                && !expect.contains(&attempt.status().as_u16());
            if wanted && attempt.previous().len() <= REDIRECTS { attempt.follow() } else { attempt.stop() }
        })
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
        (response.status() == http::StatusCode::PARTIAL_CONTENT).then_some("HTTP status 206")
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in a fraction of the time")]
fn load_tls() -> Result<Tls, BoxError> {
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let (builder, no_roots) = match builder.clone().with_platform_verifier() {
        Ok(builder) => (builder, None),
        Err(cause) => (builder.with_root_certificates(RootCertStore::empty()), Some(cause)),
    };
    Ok(Tls { config: builder.with_no_client_auth(), no_roots })
}

/// Whether the address is local to this host, as loopback and the metadata service are. A proxy would reach
/// its own.
fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    match host.parse() {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_link_local(),
        Ok(IpAddr::V6(address)) => address.is_loopback() || address.segments().starts_with(&[0xfd00, 0xec2]),
        Err(_) => host == "localhost",
    }
}

/// The innermost error. The outer ones only name the layers that a request passes through.
pub fn root_cause<'a>(mut error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}
