//! A route: who may call it, how its request is read, and what it answers.
//!
//! The router and the OpenAPI document are both built from routes. A handler's types determine its schemas.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::{Body, HttpBody},
    extract::{FromRequestParts, Path, Request},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
    routing::{MethodFilter, on},
};
use futures_util::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    App,
    tokens::{Caller, Role},
};
use crate::{
    error::Error,
    limits::{BODY_BYTES, BODY_BYTES_A_SECOND, EVENTS_AHEAD, HEARTBEAT},
    operations::Problem,
};

type Describe = fn(&mut SchemaGenerator) -> Schema;
type Handler =
    dyn Fn(ApiRequest, &[u8]) -> Result<BoxFuture<'static, Result<Response, Error>>, Error> + Send + Sync;

/// What a handler knows of its request, besides the query or the body.
pub struct ApiRequest {
    pub app: Arc<App>,
    /// `None` only on a route that needs no token.
    pub caller: Option<Caller>,
    /// The `{run}` of the path, if it has one.
    pub run: String,
    pub headers: HeaderMap,
    /// Cancelled when the client disconnects.
    pub disconnected: CancellationToken,
}

impl ApiRequest {
    /// The caller of a route that needs a token.
    pub fn caller(&self) -> Result<&Caller, Error> {
        self.caller.as_ref().ok_or_else(|| Error::Forbidden("the request has no token".into()))
    }

    /// The caller's name, for the history.
    pub fn who(&self) -> String {
        self.caller.as_ref().map(|caller| caller.name.clone()).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<String> {
        self.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
    }
}

/// The input of a route that takes none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoInput {}

/// What a handler returns.
pub trait ApiResponse: IntoResponse {
    const MEDIA_TYPE: &str = "application/json";
    const STATUSES: &[StatusCode] = &[StatusCode::OK];
    /// The body, or the `data` of each event of a stream.
    type Item: JsonSchema;
}

impl<T: Serialize + JsonSchema> ApiResponse for Json<T> {
    type Item = T;
}

/// The response to a request that may have created something.
impl<T: Serialize + JsonSchema> ApiResponse for (StatusCode, Json<T>) {
    const STATUSES: &[StatusCode] = &[StatusCode::OK, StatusCode::CREATED];
    type Item = T;
}

/// Text for a scraper.
pub struct OpenMetrics(pub String);

impl IntoResponse for OpenMetrics {
    fn into_response(self) -> Response {
        ([("content-type", Self::MEDIA_TYPE)], self.0).into_response()
    }
}

impl ApiResponse for OpenMetrics {
    const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    type Item = String;
}

/// A stream of server-sent events, each a `T` in JSON with an id. Events are produced only as fast as the
/// client reads.
///
/// An error aborts the connection, so a client that sees a clean end knows that the stream is complete.
pub struct EventStream<T>(mpsc::Receiver<Result<(u64, String), Error>>, PhantomData<fn() -> T>);

impl<T> EventStream<T> {
    /// A separate task produces the events, so that a client which stops reading never suspends a call to the
    /// store.
    pub fn new(mut events: BoxStream<'static, Result<(u64, String), Error>>) -> Self {
        let (sender, receiver) = mpsc::channel(EVENTS_AHEAD);
        tokio::spawn(async move {
            let sending = async {
                while let Some(event) = events.next().await
                    && sender.send(event).await.is_ok()
                {}
            };
            tokio::select! {
                biased;
                () = sender.closed() => {}
                () = sending => {}
            }
        });
        Self(receiver, PhantomData)
    }
}

impl<T: 'static> IntoResponse for EventStream<T> {
    fn into_response(mut self) -> Response {
        let events = stream::poll_fn(move |cx| self.0.poll_recv(cx))
            .map(|event| event.map(|(id, data)| Event::default().id(id.to_string()).data(data)));
        let stream = Sse::new(events).keep_alive(KeepAlive::new().interval(HEARTBEAT));
        // nginx would otherwise hold events back.
        ([("x-accel-buffering", "no")], stream).into_response()
    }
}

impl<T: JsonSchema + 'static> ApiResponse for EventStream<T> {
    const MEDIA_TYPE: &str = "text/event-stream";
    type Item = T;
}

pub struct Route {
    pub method: Method,
    pub path: String,
    /// The weakest role that may call the route. `None` means that no token is needed.
    pub role: Option<Role>,
    /// The route's `operationId`.
    pub name: &'static str,
    pub summary: &'static str,
    /// The request headers that the route reads, each with its description.
    pub headers: Vec<(&'static str, &'static str)>,
    /// Narrows the body to some of its type's fields.
    pub fields: Option<&'static [&'static str]>,
    /// The schema of a GET's query or a POST's body: first inline, and then as a reference.
    pub input: (Describe, Describe),
    pub answer: Describe,
    pub media_type: &'static str,
    pub statuses: &'static [StatusCode],
    handler: Box<Handler>,
}

impl Route {
    /// `line` is the method and the path, as in `GET /healthz`.
    pub fn new<I, A, F>(
        line: &str,
        role: impl Into<Option<Role>>,
        name: &'static str,
        summary: &'static str,
        handler: impl Fn(ApiRequest, I) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema + 'static,
        A: ApiResponse + 'static,
        F: Future<Output = Result<A, Error>> + Send + 'static,
    {
        let (method, path) = match line.strip_prefix("POST ") {
            Some(path) => (Method::POST, path),
            None => (Method::GET, line.trim_start_matches("GET ")),
        };
        let parse = if method == Method::POST { parse_body::<I> } else { parse_query::<I> };
        Self {
            method,
            path: path.to_owned(),
            role: role.into(),
            name,
            summary,
            headers: Vec::new(),
            fields: None,
            input: (I::json_schema, SchemaGenerator::subschema_for::<I>),
            answer: SchemaGenerator::subschema_for::<A::Item>,
            media_type: A::MEDIA_TYPE,
            statuses: A::STATUSES,
            handler: Box::new(move |call, input| {
                Ok(handler(call, parse(input)?).map(|answer| answer.map(A::into_response)).boxed())
            }),
        }
    }

    pub fn with_header(mut self, header: &'static str, meaning: &'static str) -> Self {
        self.headers.push((header, meaning));
        self
    }

    pub fn with_fields(self, fields: &'static [&'static str]) -> Self {
        Self { fields: Some(fields), ..self }
    }

    async fn answer(self: Arc<Self>, app: Arc<App>, request: Request) -> Response {
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let by = request.extensions().get::<Caller>().map(|caller| caller.name.clone());
        let result = self.call(app, request).await;
        let (method, path, by) = (method.as_str(), uri.path(), by.as_deref());
        match &result {
            Ok(_) if self.method == Method::GET => tracing::debug!(method, path, by, "answered"),
            Ok(response) => tracing::info!(method, path, by, status = response.status().as_u16(), "answered"),
            Err(Problem { status: status @ 500.., detail, .. }) => {
                tracing::warn!(method, path, by, status, "{detail}");
            }
            // The detail is not logged, because it may quote what the caller sent.
            Err(Problem { status, .. }) => tracing::info!(method, path, by, status, "refused"),
        }
        result.into_response()
    }

    async fn call(&self, app: Arc<App>, request: Request) -> Result<Response, Problem> {
        let (mut parts, body) = request.into_parts();
        let caller = parts.extensions.remove::<Caller>();
        self.role.map_or(Ok(()), |role| require(caller.as_ref(), role))?;
        let mut run = String::new();
        if self.path.contains("{run}") {
            let path = Path::from_request_parts(&mut parts, &()).await;
            Path(run) = path.map_err(|rejection| Error::Usage(rejection.body_text()))?;
        }
        let mut input = query_of(&parts.uri);
        let disconnected = CancellationToken::new();
        let _waiting = disconnected.clone().drop_guard();
        let call = ApiRequest { app: app.clone(), caller, run, headers: parts.headers, disconnected };
        let answer = if self.method == Method::GET {
            (self.handler)(call, &input)?.await
        } else {
            parse_query::<NoInput>(&input)?;
            input = read(body, app.client_timeout).await?;
            self.validate_fields(&input)?;
            // The change runs in its own task, so that a disconnect cannot cancel it while it holds a lease.
            let change = tokio::spawn((self.handler)(call, &input)?);
            change.await.unwrap_or_else(|panic| Err(std::io::Error::other(panic).into()))
        };
        Ok(answer.inspect_err(|error| app.supervisor.note_error(error))?)
    }

    fn validate_fields(&self, body: &[u8]) -> Result<(), Problem> {
        let Some(fields) = self.fields else { return Ok(()) };
        let given: serde_json::Map<_, _> = parse_body(body)?;
        for (field, _) in given.iter().filter(|(_, value)| !value.is_null() && **value != false) {
            if !fields.contains(&field.as_str()) {
                return Err(Error::Usage(format!(
                    "{} takes no `{field}`, only {}",
                    self.name,
                    fields.join(", ")
                ))
                .into());
            }
        }
        Ok(())
    }
}

fn require(caller: Option<&Caller>, role: Role) -> Result<(), Problem> {
    match caller {
        None => Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            "the token is missing, or the server does not know it",
        )),
        Some(caller) => Ok(caller.require(role, "this")?),
    }
}

/// The query without its empty parameters. An HTML form sends an empty value for a filter that is off.
fn query_of(uri: &Uri) -> Vec<u8> {
    let has_value = |pair: &&str| pair.split_once('=').is_none_or(|(_, value)| !value.is_empty());
    uri.query().unwrap_or_default().split('&').filter(has_value).collect::<Vec<_>>().join("&").into_bytes()
}

fn parse_query<T: DeserializeOwned>(query: &[u8]) -> Result<T, Error> {
    let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query));
    serde_path_to_error::deserialize(pairs).map_err(|error| Error::Usage(format!("in the query, {error}")))
}

fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    let body = match body.trim_ascii_start() {
        [] => b"{}",
        [b'{', ..] => body,
        _ => return Err(Error::Usage("the body must be a JSON object".into())),
    };
    let mut json = serde_json::Deserializer::from_slice(body);
    let parsed = serde_path_to_error::deserialize(&mut json).map_err(|error| error.to_string());
    parsed
        .and_then(|parsed| json.end().map(|()| parsed).map_err(|error| error.to_string()))
        .map_err(|error| Error::Usage(format!("in the body, {error}")))
}

/// Reads a request body. Fails if the body is too long or arrives too slowly.
async fn read(body: Body, client_timeout: Duration) -> Result<Vec<u8>, Problem> {
    let too_long =
        || Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a body may have {BODY_BYTES} bytes"));
    if body.size_hint().lower() > BODY_BYTES as u64 {
        return Err(too_long());
    }
    let (mut chunks, mut bytes, start) = (body.into_data_stream(), Vec::new(), Instant::now());
    loop {
        let earned = start + Duration::from_secs_f64(bytes.len() as f64 / BODY_BYTES_A_SECOND);
        match timeout_at(earned.min(Instant::now()) + client_timeout, chunks.next()).await {
            Ok(Some(Ok(chunk))) if bytes.len() + chunk.len() > BODY_BYTES => return Err(too_long()),
            Ok(Some(Ok(chunk))) => bytes.extend_from_slice(&chunk),
            Ok(Some(Err(error))) => {
                return Err(Error::Usage(format!("the body cannot be read: {error}")).into());
            }
            Ok(None) => return Ok(bytes),
            Err(_) => return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")),
        }
    }
}

pub fn router(routes: Vec<Route>, app: &Arc<App>) -> Router {
    routes.into_iter().map(Arc::new).fold(Router::new(), |router, route| {
        let method = if route.method == Method::POST { MethodFilter::POST } else { MethodFilter::GET };
        let (path, app) = (route.path.clone(), app.clone());
        router.route(&path, on(method, move |request: Request| route.answer(app, request)))
    })
}
