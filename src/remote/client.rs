//! Sends requests to a rollbook server, and turns its responses into results.

use std::{
    fmt::Display,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::{
    Certificate, Method, RequestBuilder, Response, Url,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue},
    redirect::Policy,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio_rustls::rustls::crypto::ring;

use super::Connection;
use crate::{
    error::Error,
    generated_token,
    limits::{BODY_BYTES, CONNECT_TIMEOUT, SERVER_TIMEOUT},
    operations::Problem,
    terminal::sanitize,
};

pub struct HttpClient {
    http: reqwest::Client,
    base: Url,
    authorization: HeaderValue,
    /// Set if no token was given, and the generated one is used.
    own_server: Option<OwnServer>,
}

/// The server on this machine that should have generated the token.
struct OwnServer {
    token_file: PathBuf,
    address: SocketAddr,
}

impl OwnServer {
    fn at(url: &Url, store: Option<&Path>) -> Option<Self> {
        let token_file = generated_token::file(store).ok()?;
        // `localhost` stands for two addresses, and the server may have only one of them.
        let addresses = url.socket_addrs(|| None).ok()?;
        let served = addresses.iter().find(|address| generated_token::is_served_at(&token_file, **address));
        Some(Self { address: *served.or(addresses.first())?, token_file })
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// The token that the user has given, if any.
fn given_token(connection: &Connection) -> Result<Option<String>, Error> {
    let Some(file) = &connection.token_file else {
        return Ok(std::env::var("ROLLBOOK_TOKEN").ok().filter(|token| !token.is_empty()));
    };
    let cannot_read = |cause| Error::Usage(format!("cannot read the token in {}: {cause}", file.display()));
    std::fs::read_to_string(file).map(Some).map_err(cannot_read)
}

/// The token that the user has given. Without one, a server on this machine gets the token that it has generated.
fn choose_token(
    url: &Url,
    connection: &Connection,
    store: Option<&Path>,
) -> Result<(String, Option<OwnServer>), Error> {
    if let Some(given) = given_token(connection)? {
        return Ok((given, None));
    }
    let own_server = is_loopback(url).then(|| OwnServer::at(url, store)).flatten();
    let generated = own_server.as_ref().and_then(|server| std::fs::read_to_string(&server.token_file).ok());
    let lacking =
        || Error::Usage("the server needs a token; set ROLLBOOK_TOKEN, or give --token-file".into());
    Ok((generated.ok_or_else(lacking)?, own_server))
}

fn certificates(file: &Path) -> Result<Vec<Certificate>, Error> {
    let refuse =
        |cause: &dyn Display| Error::Usage(format!("--ca-cert {} cannot be used: {cause}", file.display()));
    let found = Certificate::from_pem_bundle(&std::fs::read(file).map_err(|cause| refuse(&cause))?);
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| refuse(&"it holds no certificate in PEM"))
}

/// The innermost cause, which is the one that a person can act on.
fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

impl HttpClient {
    pub fn new(url: &str, connection: &Connection, store: Option<&Path>) -> Result<Self, Error> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
        };
        let base = Url::parse(url).ok().filter(is_plain).ok_or_else(|| {
            Error::Usage(
                "--server takes a URL such as http://127.0.0.1:7655, with no user or password".into(),
            )
        })?;
        let (token, own_server) = choose_token(&base, connection, store)?;
        let mut authorization =
            HeaderValue::try_from(format!("Bearer {}", token.trim_start_matches('\u{feff}').trim()))
                .map_err(|_| Error::Usage("the token must be one line of text".into()))?;
        authorization.set_sensitive(true);

        // This fails only if a crypto provider is installed already.
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, and is the only provider built in"
        )]
        drop(ring::default_provider().install_default());
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("rollbook/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(Policy::none())
            // Connections are not reused, because the server closes idle ones, as during a confirmation
            // prompt.
            .pool_max_idle_per_host(0);
        if is_loopback(&base) {
            builder = builder.no_proxy();
        }
        if let Some(own) = &own_server {
            builder = builder.resolve("localhost", own.address);
        }
        builder = match &connection.ca_cert {
            Some(file) => builder.tls_certs_only(certificates(file)?),
            None if base.scheme() == "http" => builder.tls_certs_only([]),
            None => builder,
        };
        let http = builder
            .build()
            .map_err(|error| Error::Server(format!("cannot set up TLS: {}", root_cause(&error))))?;
        Ok(Self { http, base, authorization, own_server })
    }

    pub(super) fn request(
        &self,
        method: Method,
        path: &[&str],
        query: &impl Serialize,
    ) -> Result<RequestBuilder, Error> {
        // URL normalization would drop these segments, and no run has such a name.
        if let Some(run) = path.iter().find(|segment| matches!(**segment, "" | "." | "..")) {
            return Err(Error::no_run(run));
        }
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["api", "v1"]).extend(path);
        }
        let query = serde_urlencoded::to_string(query).map_err(std::io::Error::other)?;
        url.set_query(Some(&*query).filter(|query| !query.is_empty()));
        Ok(self.http.request(method, url).header(AUTHORIZATION, self.authorization.clone()))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &impl Serialize) -> Result<T, Error> {
        self.decode(&self.fetch(self.request(Method::GET, path, query)?.timeout(SERVER_TIMEOUT), "").await?)
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
        timeout: Option<Duration>,
    ) -> Result<T, Error> {
        let body =
            serde_json::to_vec(body).map_err(|cause| Error::Usage(format!("it cannot be sent: {cause}")))?;
        if body.len() > BODY_BYTES {
            let size = body.len();
            return Err(Error::Usage(format!(
                "the files come to {size} bytes, and a server takes {BODY_BYTES}"
            )));
        }
        let mut request =
            self.request(Method::POST, path, &())?.header(CONTENT_TYPE, "application/json").body(body);
        if let Some(timeout) = timeout {
            request = request.timeout(timeout);
        }
        self.decode(&self.fetch(request, "; it may have carried the request out").await?)
    }

    /// `caveat` is added to the error if the request may have reached the server.
    async fn fetch(&self, request: RequestBuilder, caveat: &str) -> Result<Vec<u8>, Error> {
        let body = self.send(request, caveat).await?.bytes().await;
        body.map(Vec::from).map_err(|error| self.request_error(&error, caveat))
    }

    /// Sends the request. A status other than success becomes an error.
    pub(super) async fn send(&self, request: RequestBuilder, caveat: &str) -> Result<Response, Error> {
        if let Some(OwnServer { token_file, address }) = &self.own_server
            && !generated_token::is_served_at(token_file, *address)
        {
            return Err(self.failed(format_args!(
                "cannot be reached: no server that has the token in {} is listening there. Start it with `rollbook serve`, \
                 work without it by giving --store, or give another server's token with --token-file",
                token_file.display()
            )));
        }
        let response = request.send().await.map_err(|error| self.request_error(&error, caveat))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let problem = response.bytes().await.ok().and_then(|body| serde_json::from_slice(&body).ok());
        let Some(Problem { detail, suggestion, .. }) = problem else {
            return Err(self.failed(format_args!("answered {status}")));
        };
        let hint = suggestion.map(|suggestion| format!("; {suggestion}")).unwrap_or_default();
        let text = sanitize(&(detail + &hint)).into_owned();
        Err(if status.is_client_error() { Error::Usage(text) } else { Error::Server(text) })
    }

    pub fn decode<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T, Error> {
        serde_json::from_slice(json).map_err(|cause| self.invalid_reply(&cause))
    }

    pub fn invalid_reply(&self, cause: &serde_json::Error) -> Error {
        self.failed(format_args!("gave an answer that this rollbook cannot read: {cause}"))
    }

    pub(super) fn request_error(&self, error: &reqwest::Error, caveat: &str) -> Error {
        if error.is_connect() {
            return self.failed(format_args!("cannot be reached: {}", root_cause(error)));
        }
        self.failed(format_args!("did not finish its answer: {}{caveat}", root_cause(error)))
    }

    pub(super) fn failed(&self, how: impl Display) -> Error {
        Error::Server(format!("the server at {} {how}", self.base.as_str().trim_end_matches('/')))
    }
}
