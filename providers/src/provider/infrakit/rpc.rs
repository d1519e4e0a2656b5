//! Finds an InfraKit plugin, and calls it over JSON-RPC.

use std::{ffi::OsString, fs, io::ErrorKind, os::unix::fs::FileTypeExt};

use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use crate::{network::HttpCall, prelude::*, provider::contract::Result, socket::SocketPath};

const TIMEOUT_VARIABLE: &str = "INFRAKIT_CLIENT_TIMEOUT";

/// What a plugin must serve: a name and a version.
#[derive(Clone, Copy)]
pub struct Interface(&'static str, &'static str);

pub const INSTANCE: Interface = Interface("Instance", "0.6.1");
pub const FLAVOR: Interface = Interface("Flavor", "0.1.1");

/// Splits a plugin's name into its lookup name and its type, which may be empty.
pub fn split(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or((name, ""))
}

/// Whether a plugin has a socket or a `.listen` file. A socket that refuses connections does not count.
pub async fn is_running(lookup: &str, context: Context<'_>) -> Result<bool> {
    let Some(folder) = folder(context) else { return Ok(false) };
    Ok(match discover(&folder, lookup).map_err(End::failed)? {
        Some(Endpoint { socket: Some(path), .. }) => {
            let connection = async { UnixStream::connect(&SocketPath::new(&path)?).await };
            !connection.await.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        }
        endpoint => endpoint.is_some(),
    })
}

/// A plugin that has answered the handshake.
pub struct Plugin<'a> {
    name: &'a str,
    interface: Interface,
    endpoint: Endpoint,
    timeout: Period,
    context: Context<'a>,
}

impl<'a> Plugin<'a> {
    pub async fn connect(name: &'a str, interface: Interface, context: Context<'a>) -> Result<Self> {
        let Interface(kind, version) = interface;
        let missing = |cause: String| End::failed(format!("Failed to find {kind} plugin '{name}':{cause}"));
        let folder = folder(context).ok_or_else(|| missing("INFRAKIT_PLUGINS_DIR is not set".into()))?;
        let (lookup, _) = split(name);
        let absent =
            || format!("there is no socket `{lookup}` and no `{lookup}.listen` in {}", folder.display());
        let endpoint =
            discover(&folder, lookup).and_then(|found| found.ok_or_else(absent)).map_err(missing)?;
        let plugin = Self { name, interface, endpoint, timeout: call_timeout(context)?, context };

        let hello = plugin.send("Handshake.Hello", json!({}), Purpose::Read).await;
        let hello = hello.map_err(|report| match report.end {
            End::Failed { error, .. } => missing(error).into(),
            _ => report,
        })?;
        let objects = hello["Objects"].as_object().into_iter().flatten();
        let served: Vec<&str> = objects.map(|(name, _)| name.as_str()).collect();
        if !served.contains(&format!("{kind}/{version}").as_str()) {
            let served = served.join(", ");
            return Err(missing(format!("it serves [{served}], and not {kind}/{version}")).into());
        }
        Ok(plugin)
    }

    /// Calls a method that changes nothing, and returns one field of its result.
    pub async fn read<T: DeserializeOwned>(&self, method: &str, params: Value, field: &str) -> Result<T> {
        self.call(method, params, field, Purpose::Read).await.map_err(Report::of_read)
    }

    /// Calls a method that changes something, and returns one field of its result.
    pub async fn change<T: DeserializeOwned>(&self, method: &str, params: Value, field: &str) -> Result<T> {
        self.call(method, params, field, self.context.purpose).await
    }

    /// Fails if the `OK` field of a result was false.
    pub fn confirm(&self, method: &str, ok: bool) -> Result<()> {
        let refusal =
            || End::failed(format!("the plugin '{}' refused {}.{method}", self.name, self.interface.0));
        if ok { Ok(()) } else { Err(refusal().into()) }
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        mut params: Value,
        field: &str,
        purpose: Purpose<'_>,
    ) -> Result<T> {
        let method = format!("{}.{method}", self.interface.0);
        params["Type"] = split(self.name).1.into();
        let mut result = self.send(&method, params, purpose).await?;
        let invalid = |cause| self.invalid_reply(&method, cause);
        let value = result.get_mut(field).ok_or_else(|| invalid(format!("it has no `{field}`")))?;
        Ok(serde_json::from_value(value.take()).map_err(|error| invalid(format!("`{field}`: {error}")))?)
    }

    async fn send(&self, method: &str, params: Value, purpose: Purpose<'_>) -> Result<Value> {
        let is_change = matches!(purpose, Purpose::Change(_));
        // Each connection carries one call, so the id can be constant.
        let body = json!({"jsonrpc": "2.0", "method": method, "params": params, "id": 1}).to_string();
        let call = HttpCall {
            method: "POST",
            url: &self.endpoint.url,
            headers: &[("Content-Type".into(), "application/json".into())],
            body: Some(&body),
            expect: &[],
            purpose,
            whole: true,
            socket: self.endpoint.socket.as_deref(),
        };
        let Report { end, listing, .. } =
            self.context.host.http.send(&call, self.timeout, self.context).await;
        let answer = match end {
            End::Done => self.result(method, &listing),
            // The plugin continues a call after its client has disconnected or a gateway has timed out, so
            // the outcome is unknown.
            End::Stopped if is_change => {
                Err(End::interrupted(format!("stopped while {method} was under way")))
            }
            End::Failed { error, code: Some(500..) } => Err(End::unanswered(format!("{method}: {error}"))),
            End::Stopped | End::NotStarted => Err(End::NotStarted),
            End::Failed { error, code } => Err(End::Failed { error: format!("{method}: {error}"), code }),
            End::Unknown { reason, .. } | End::Disconnected { cause: reason, .. } => {
                Err(End::unanswered(format!("{method}: {reason}")))
            }
        };
        answer.map_err(Report::from).map_err(|report| if is_change { report } else { report.of_read() })
    }

    fn result(&self, method: &str, reply: &[u8]) -> Result<Value, End> {
        let mut reply: Value =
            serde_json::from_slice(reply).map_err(|error| self.invalid_reply(method, error.to_string()))?;
        let error = &reply["error"];
        if !error.is_null() {
            let message = error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned);
            // Mask before joining the lines, since a secret may span several.
            return Err(End::failed(self.context.mask.text(&message).trim().replace('\n', " ")));
        }
        let result = reply.get_mut("result").map(Value::take);
        result.ok_or_else(|| self.invalid_reply(method, "it has no result".into()))
    }

    fn invalid_reply(&self, method: &str, cause: String) -> End {
        End::unanswered(format!("cannot read the reply of the plugin '{}' to {method}: {cause}", self.name))
    }
}

struct Endpoint {
    url: String,
    socket: Option<PathBuf>,
}

fn discover(folder: &Path, lookup: &str) -> Result<Option<Endpoint>, String> {
    let socket = folder.join(lookup);
    if socket.metadata().is_ok_and(|file| file.file_type().is_socket()) {
        return Ok(Some(Endpoint { url: "http://localhost/".into(), socket: Some(socket) }));
    }
    let path = folder.join(format!("{lookup}.listen"));
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|error| format!("cannot read {}: {error}", path.display()))?,
    };
    let url = match text.trim().split_once("://") {
        Some(("tcp" | "http", rest)) => format!("http://{rest}"),
        Some(("https", rest)) => format!("https://{rest}"),
        _ => return Err(format!("{} does not hold a tcp://, http:// or https:// URL", path.display())),
    };
    // A Go server that listens on every address leaves the host out.
    Ok(Some(Endpoint { url: url.replacen("://:", "://127.0.0.1:", 1), socket: None }))
}

/// Reads a variable as a command would see it: the request's variables override the engine's own.
fn variable(name: &str, context: Context) -> Option<OsString> {
    let value = context.request.env.get(name).map(OsString::from).or_else(|| std::env::var_os(name));
    value.filter(|value| !value.is_empty())
}

fn folder(context: Context) -> Option<PathBuf> {
    let under = |name, rest| variable(name, context).map(|path| Path::new(&path).join(rest));
    let given = variable("INFRAKIT_PLUGINS_DIR", context).map(PathBuf::from);
    given.or_else(|| under("INFRAKIT_HOME", "plugins")).or_else(|| under("HOME", ".infrakit/plugins"))
}

fn call_timeout(context: Context) -> Result<Period, End> {
    let Some(text) = variable(TIMEOUT_VARIABLE, context) else { return Ok(context.request.timeout) };
    let limit = text.to_string_lossy().parse::<Period>();
    let limit = limit.map_err(|error| End::failed(format!("{TIMEOUT_VARIABLE}: {error}")))?;
    // To InfraKit, zero is no limit.
    Ok(if limit == Period::default() { context.request.timeout } else { limit.min(context.request.timeout) })
}
