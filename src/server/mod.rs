//! `rollbook serve`: drives every unfinished run, and offers the operations over HTTP.
//!
//! A request passes `connections`, then `origin`, then its `route`, which checks the token and calls its
//! handler in `api`. A server reads all that it knows of a run from the store, so any server of a store can
//! answer for any run.

mod access;
mod api;
mod connections;
pub mod controller;
mod metrics;
mod openapi;
mod origin;
mod page;
mod problem;
mod reload;
mod retention;
mod route;
mod run_log;
mod supervisor;
mod tls;
mod tokens;

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::{
    Router,
    http::{StatusCode, Uri},
    middleware,
};
use clap::{Args, builder::BoolishValueParser};
use rollbook_engine::Period;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::{
    connections::Listener,
    controller::ControllerOptions,
    metrics::Metrics,
    origin::OriginCheck,
    reload::{Current, Reloader},
    run_log::RunLogger,
    supervisor::Supervisor,
};
use crate::{
    error::Error,
    generated_token,
    limits::{PARALLEL_LOADS, SHUTDOWN_GRACE, STOP_GRACE},
    operations::{Observer, Problem, Runbooks, Service},
};

#[derive(Args)]
pub struct Settings {
    /// The address to listen on. Port 0 picks a free one
    #[arg(long, env = "ROLLBOOK_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7655")]
    listen: String,
    /// A file with a line `NAME ROLE TOKEN` for each token [default: one token, made in the store's folder]
    #[arg(long, env = "ROLLBOOK_TOKENS", value_name = "FILE")]
    tokens: Option<PathBuf>,
    /// Offer the definitions in this folder as runbooks. SIGHUP reads them and the tokens again
    #[arg(long, env = "ROLLBOOK_RUNBOOKS", value_name = "DIR")]
    runbooks: Option<PathBuf>,
    /// The address at which people reach this server, for the links in notifications
    #[arg(long, env = "ROLLBOOK_PUBLIC_URL", value_name = "URL", value_parser = parse_public_url)]
    public_url: Option<String>,
    /// Allow plain HTTP beyond loopback, because a proxy in front of this server provides TLS
    #[arg(long, env = "ROLLBOOK_BEHIND_PROXY", value_parser = BoolishValueParser::new())]
    behind_proxy: bool,
    /// Serve HTTPS, with this certificate chain in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A name under which clients reach the server, besides localhost, this host's name and its addresses
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// The maximum number of open connections [default: 4096, or half the limit on open files]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_connections: Option<u32>,
    /// How long a client may take to send its headers, stall in its body, or leave an answer unread
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_timeout)]
    client_timeout: Duration,
    /// Prune the runs, and the events of syncs and schedules, that are older than this, such as 90d [default: keep all]
    #[arg(long, env = "ROLLBOOK_RETAIN", value_name = "DURATION")]
    retain: Option<Period>,
    #[command(flatten)]
    controller: ControllerOptions,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let limit = Duration::from(text.parse::<Period>().map_err(|error| error.to_string())?);
    let is_valid = !limit.is_zero() && limit <= Duration::from_secs(86_400);
    if is_valid { Ok(limit) } else { Err("it must be above 0, and at most 1d".into()) }
}

fn parse_public_url(text: &str) -> Result<String, &'static str> {
    let is_plain =
        |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && !text.contains(['?', '#', '@']);
    if text.parse().is_ok_and(|url| is_plain(&url)) {
        Ok(text.trim_end_matches('/').to_owned())
    } else {
        Err("write it as https://HOST, with a port and a path if it has those, and nothing else")
    }
}

/// The state that all requests share.
struct App {
    runbooks: Current<Runbooks>,
    service: Service,
    supervisor: Arc<Supervisor>,
    metrics: Arc<Metrics>,
    /// Reading a definition can take much memory, so only a few are read at once.
    loads: Arc<Semaphore>,
    client_timeout: Duration,
}

/// A server that has bound its port.
pub struct Server {
    app: Arc<App>,
    listener: Listener,
    /// Tells the commands on this machine that they may send the generated token to the listener's address.
    announcement: Vec<File>,
    origins: OriginCheck,
    url: String,
    reloader: Reloader,
    retain: Option<Period>,
    controller: Option<ControllerOptions>,
    stop: CancellationToken,
}

impl Server {
    pub async fn bind(service: Service, settings: Settings, store: Option<&Path>) -> Result<Self, Error> {
        let controller = settings.controller.clone().prepare()?;
        let reloader = Reloader::new(&settings, store).await?;
        settings.public_url.iter().for_each(|url| service.set_public_url(url.clone()));
        let tls = settings.tls_cert.as_deref().zip(settings.tls_key.as_deref());
        let tls = tls.map(|(certificate, key)| tls::acceptor(certificate, key)).transpose()?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let listener = Listener::open(&settings, tls, reloader.tokens.subscribe()).await?;
        let announcement = match reloader.generated_token_file() {
            Some(token_file) => generated_token::announce(token_file, &listener.addresses())?,
            None => Vec::new(),
        };
        let stop = CancellationToken::new();
        let metrics = Arc::new(Metrics::default());
        let observers: Vec<Arc<dyn Observer>> = vec![Arc::new(RunLogger), metrics.clone()];
        let app = App {
            runbooks: reloader.runbooks.subscribe(),
            supervisor: Arc::new(Supervisor::new(service.clone(), observers, stop.clone())),
            loads: Arc::new(Semaphore::new(PARALLEL_LOADS)),
            client_timeout: settings.client_timeout,
            metrics,
            service,
        };
        let (url, origins) = (format!("{scheme}://{}", listener.address), OriginCheck::new(&settings));
        Ok(Self {
            app: Arc::new(app),
            listener,
            announcement,
            origins,
            url,
            reloader,
            retain: settings.retain,
            controller,
            stop,
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The file that holds the server's token, if the server generated that token.
    pub fn token_file(&self) -> Option<&Path> {
        self.reloader.generated_token_file()
    }

    /// Serves until `stop_signal` completes, or until the store can take no more writes.
    ///
    /// Steps' requests that are in flight then get a grace period, which a second signal cuts short. After
    /// that the server drops its runs as a crash would, which is safe and quick, and ends their leases.
    pub async fn run(self, mut stop_signal: impl AsyncFnMut()) -> Result<(), Error> {
        let Self { app, listener, announcement, origins, url, mut reloader, retain, controller, stop } = self;
        tracing::info!(url, token_file = reloader.generated_token_file().and_then(Path::to_str), "listening");
        let serving = tokio::spawn(listener.serve(router(app.clone(), origins), stop.clone()));
        let result = tokio::select! {
            () = stop_signal() => Ok(()),
            error = app.supervisor.run() => Err(error),
            error = Box::pin(controller::run(app.service.clone(), controller)) => Err(error),
            never = Box::pin(retention::prune_forever(&app.service, retain)) => never,
            never = Box::pin(retention::sweep_copies_forever(&app.service)) => never,
            never = Box::pin(reloader.reload_on_hangup()) => never,
        };
        tracing::info!("stopping; waiting for requests under way, and leaving commands running");
        if result.is_ok() {
            tokio::select! {
                () = app.supervisor.shut_down() => {}
                () = stop_signal() => {}
                () = tokio::time::sleep(SHUTDOWN_GRACE) => tracing::warn!("some requests are still unanswered"),
            }
        }
        drop(announcement);
        stop.cancel();
        app.service.close().await;
        drop(tokio::time::timeout(STOP_GRACE, serving).await);
        result
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn router(app: Arc<App>, origins: OriginCheck) -> Router {
    route::router(api::routes(), &app)
        .merge(page::router())
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "the route does not take this method")
        })
        .layer(middleware::from_fn_with_state(Arc::new(origins), origin::enforce))
}
