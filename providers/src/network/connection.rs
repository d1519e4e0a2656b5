//! One HTTP/1.1 connection, which sends a request only while its owner waits for the answer.
//!
//! It has no task, pool or retries of its own, so its owner knows exactly whether a request may have left.

use std::{future::poll_fn, net::IpAddr, pin::pin, sync::OnceLock, task::Poll};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Uri,
    header::{ACCEPT, HOST, PROXY_AUTHORIZATION, USER_AGENT},
};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1};
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::{
        legacy::connect::{HttpConnector, proxy::Tunnel},
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioIo,
};
use rustls::ClientConfig;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::{net::UnixStream, sync::OnceCell};
use tower::ServiceExt;
use url::{Position, Url};

use super::BoxError;
use crate::{prelude::*, socket::SocketPath};

/// How long a connection may be silent before the kernel asks whether the other side is still there, and how often.
const KEEPALIVE: Duration = Duration::from_secs(15);
const KEEPALIVE_PROBES: u32 = 3;
/// How long the other side may leave what was sent unacknowledged.
const UNACKNOWLEDGED: Duration = Duration::from_secs(30);
const AGENT: HeaderValue = HeaderValue::from_static(concat!("rollbook/", env!("CARGO_PKG_VERSION")));

pub type Request = http::Request<Full<Bytes>>;
type Io = http1::Connection<Box<dyn Stream>, Full<Bytes>>;

trait Stream: hyper::rt::Read + hyper::rt::Write + Send + Unpin {}
impl<T: hyper::rt::Read + hyper::rt::Write + Send + Unpin> Stream for T {}

/// Opens connections, with the system's CA certificates and the proxies of the environment.
#[derive(Default)]
pub struct Connector {
    tls: OnceCell<Arc<ClientConfig>>,
    proxies: OnceLock<Matcher>,
}

impl Connector {
    /// Connects to the URL's server, or else to this unix socket.
    pub async fn open(&self, url: &Url, socket: Option<&Path>) -> Result<Connection, BoxError> {
        let is_secure = match url.scheme() {
            "http" | "https" => url.scheme() == "https",
            _ => return Err("the URL must start with http:// or https://".into()),
        };
        if let Some(socket) = socket {
            // The path must outlive the connect, so it is lent.
            let path = SocketPath::new(socket)?;
            let stream = UnixStream::connect(&path).await?;
            return Connection::new(TokioIo::new(stream), None).await;
        }
        let server: Uri = url.origin().ascii_serialization().parse()?;
        let proxy = self.proxies.get_or_init(Matcher::from_env).intercept(&server).filter(|_| !is_local(url));
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE));
        tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
        tcp.set_tcp_user_timeout(Some(UNACKNOWLEDGED));
        let first_hop = proxy.as_ref().map_or(&server, Intercept::uri).clone();
        if !matches!(first_hop.scheme_str(), Some("http" | "https")) {
            return Err(format!("the proxy {first_hop} is not an HTTP proxy").into());
        }
        // Plain http must work on a host without certificates.
        if !is_secure && first_hop.scheme_str() != Some("https") {
            return Connection::new(tcp.oneshot(first_hop).await?, proxy).await;
        }
        tcp.enforce_http(false);
        let tls = self.tls.get_or_try_init(|| async { tokio::task::spawn_blocking(load_tls).await? }).await?;
        let direct = HttpsConnector::from((tcp, tls.clone()));
        match proxy {
            Some(proxy) if is_secure => {
                let mut headers = HeaderMap::from_iter([(USER_AGENT, AGENT)]);
                headers
                    .extend(proxy.basic_auth().map(|credentials| (PROXY_AUTHORIZATION, credentials.clone())));
                let tunnel = Tunnel::new(first_hop, direct).with_headers(headers);
                Connection::new(HttpsConnector::from((tunnel, tls.clone())).oneshot(server).await?, None)
                    .await
            }
            proxy => Connection::new(direct.oneshot(first_hop).await?, proxy).await,
        }
    }
}

pub struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// Does the reading and writing, until the connection has closed.
    io: Option<Box<Io>>,
    /// The proxy that is given each request to pass on.
    proxy: Option<Intercept>,
}

impl Connection {
    async fn new(stream: impl Stream + 'static, proxy: Option<Intercept>) -> Result<Self, BoxError> {
        let (sender, io) = http1::handshake(Box::new(stream) as Box<dyn Stream>).await?;
        Ok(Self { sender, io: Some(io.into()), proxy })
    }

    /// Whether the connection can take another request, as far as the kernel has said.
    pub async fn is_open(&mut self) -> bool {
        drive(&mut self.io, async {}).await;
        self.io.is_some() && self.sender.is_ready()
    }

    /// Addresses a request to a URL, and adds the headers that it lacks.
    pub fn address(&self, mut request: Request, url: &Url) -> Result<Request, BoxError> {
        let (host, path) = (
            &url[Position::BeforeHost..Position::AfterPort],
            &url[Position::BeforePath..Position::AfterQuery],
        );
        *request.uri_mut() = match &self.proxy {
            Some(_) => format!("{}://{host}{path}", url.scheme()).parse()?,
            None => path.parse()?,
        };
        let headers = request.headers_mut();
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        headers.entry(USER_AGENT).or_insert(AGENT);
        headers.entry(HOST).or_insert(host.parse()?);
        if let Some(credentials) = self.proxy.as_ref().and_then(Intercept::basic_auth) {
            headers.entry(PROXY_AUTHORIZATION).or_insert(credentials.clone());
        }
        Ok(request)
    }

    /// Sends a request, and waits for the head of its answer.
    pub async fn send(&mut self, request: Request) -> hyper::Result<http::Response<Incoming>> {
        drive(&mut self.io, self.sender.send_request(request)).await
    }

    /// The next piece of an answer, or `None` at its end.
    pub async fn read(&mut self, body: &mut Incoming) -> hyper::Result<Option<Bytes>> {
        let frame = drive(&mut self.io, body.frame()).await.transpose()?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

/// Reads and writes until `work` is done. An error of the connection reaches `work` too, once `io` is dropped.
async fn drive<T>(io: &mut Option<impl Future + Unpin>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        io.take_if(|io| matches!(std::pin::Pin::new(io).poll(context), Poll::Ready(_)));
        work.as_mut().poll(context)
    })
    .await
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in a fraction of the time")]
fn load_tls() -> Result<Arc<ClientConfig>, BoxError> {
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder =
        builder.with_platform_verifier().map_err(|cause| format!("cannot load CA certificates: {cause}"))?;
    Ok(builder.with_no_client_auth().into())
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
