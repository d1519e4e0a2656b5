//! The servers of an HAProxy backend as entries.
//!
//! A server goes from maint through drain to ready, and back the same way. Drain is the only state in which
//! the server is health-checked but gets no requests. So a crash leaves a server in maint or drain, and
//! either a create or a destroy can continue from there.

mod api;

use std::net::SocketAddr;

use tokio::time::Instant;

use self::api::{Name, POLL_INTERVAL, RuntimeApi, Server};
use super::contract::{NewMember, Provider, Result};
use crate::prelude::*;

/// The longest wait for a new server to pass its health check.
const CHECK_TIMEOUT: Period = Period::seconds(30);

pub struct Haproxy<'a> {
    api: RuntimeApi<'a>,
    options: Vec<&'a str>,
    started: Instant,
}

impl<'a> Haproxy<'a> {
    pub fn new(socket: &'a str, backend: &'a str, options: &'a str, context: Context<'a>) -> Result<Self> {
        // White space becomes single spaces. `<<` would start a payload, and `\` hide the line's end.
        let options: Vec<_> = options.split_whitespace().collect();
        let is_unsafe = |c: char| c.is_control() || ";\\<".contains(c);
        if let Some(word) = options.iter().find(|word| word.contains(is_unsafe)) {
            let error = format!("the HAProxy option {word:?} holds `;`, `\\`, `<` or a control character");
            return Err(End::failed(error).into());
        }
        let api = RuntimeApi { socket, backend: Name::new(backend)?, context };
        Ok(Self { api, options, started: Instant::now() })
    }

    fn path(&self, name: Name) -> String {
        format!("{}/{name}", self.api.backend)
    }

    /// Sends a command whose reply is empty when it works.
    async fn execute(&self, command: String) -> Result<()> {
        match self.api.change(&command).await?.as_str() {
            "" => Ok(()),
            reply => Err(self.api.refusal(&command, reply)),
        }
    }

    /// Like `execute`, but a missing server is not an error. The caller's next read shows that it is gone.
    async fn execute_if_present(&self, command: String) -> Result<()> {
        match self.api.change(&command).await?.as_str() {
            "" | "No such server." => Ok(()),
            reply => Err(self.api.refusal(&command, reply)),
        }
    }

    async fn pause(&self) -> Result<()> {
        Ok(self.api.context.stop.run_until_cancelled(sleep(POLL_INTERVAL)).await.ok_or(End::Stopped)?)
    }

    async fn expect(&self, name: Name<'_>) -> Result<Server> {
        let gone =
            || End::failed(format!("{} vanished while it was being added, as in a reload", self.path(name)));
        Ok(self.api.server(name).await?.ok_or_else(gone)?)
    }

    async fn add(&self, name: Name<'_>, address: SocketAddr) -> Result<Server> {
        let command = format!("add server {} {address} {}", self.path(name), self.options.join(" "));
        let reply = self.api.change(command.trim_end()).await?;
        if !reply.contains("New server registered") {
            return Err(self.api.refusal(command.trim_end(), &reply));
        }
        self.expect(name).await
    }

    /// Waits for a server to pass its health check while it gets no requests. Removes the server if it fails.
    async fn await_healthy(&self, name: Name<'_>) -> Result<()> {
        let path = self.path(name);
        self.execute(format!("enable health {path}")).await?;
        self.execute(format!("set server {path} state drain")).await?;
        // A server that leaves maint counts as up, and may show an old result. Once down, only new checks
        // bring it up.
        self.execute(format!("set server {path} health down")).await?;
        let (limit, since) = (CHECK_TIMEOUT.min(self.api.context.request.timeout), Instant::now());
        loop {
            self.pause().await?;
            let server = self.expect(name).await?;
            if server.is_up {
                return Ok(());
            }
            if since.elapsed() >= Duration::from(limit) {
                let mut cause =
                    format!("{path} did not pass its check within {limit}: {}", server.check_status);
                if let Err(report) = self.remove(name, Instant::now()).await {
                    let End::Failed { error, .. } = report.end else { return Err(report) };
                    cause = format!("{cause}; {error}");
                }
                return Err(End::failed(cause).into());
            }
        }
    }

    /// Drains and deletes a server. Each round reads the state again, since a reload restores the servers of
    /// the config file.
    async fn remove(&self, name: Name<'_>, since: Instant) -> Result<()> {
        let (path, limit) = (self.path(name), self.api.context.request.timeout);
        while let Some(server) = self.api.server(name).await? {
            if server.has_agent {
                // A report from the agent would make the server ready again.
                self.execute_if_present(format!("disable agent {path}")).await?;
            }
            let obstacle = if server.is_ready() {
                self.execute_if_present(format!("set server {path} state drain")).await?;
                "it does not stay in drain".to_owned()
            } else if server.busy > 0 {
                format!("it is in drain, but still has connections in use ({})", server.busy)
            } else {
                self.execute_if_present(format!("set server {path} state maint")).await?;
                let command = format!("del server {path}");
                match self.api.change(&command).await? {
                    reply if reply.contains("Server deleted") || reply.contains("No such server") => break,
                    reply if reply.contains("still has connections") || reply.contains("maintenance") => {
                        reply
                    }
                    reply => return Err(self.api.refusal(&command, &reply)),
                }
            };
            if since.elapsed() >= Duration::from(limit) {
                return Err(End::failed(format!("{path} was not removed within {limit}: {obstacle}")).into());
            }
            self.pause().await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Provider for Haproxy<'_> {
    async fn list(&self, _tags: &Tags) -> Result<Vec<Member>> {
        Ok(self.api.servers().await?.into_iter().map(member).collect())
    }

    async fn create(&self, new: &NewMember<'_>) -> Result<Output> {
        let no_member = || {
            End::failed(
                "only an enrollment-sync can create an HAProxy server, because it needs an existing member",
            )
        };
        let id = &new.member.ok_or_else(no_member)?.id;
        let (name, address) = (Name::new(id)?, address(&new.spec)?);
        let wants_check = self.options.contains(&"check");
        let server = match self.api.server(name).await? {
            Some(server) if server.address == Some(address) && (server.has_check || !wants_check) => server,
            // The server is replaced, because a check cannot be added later and kept connections would still
            // use the old address.
            Some(_) => {
                self.remove(name, self.started).await?;
                self.add(name, address).await?
            }
            None => self.add(name, address).await?,
        };
        let needs_check = server.has_check && !(server.is_ready() && server.is_checked);
        if needs_check {
            self.await_healthy(name).await?;
        }
        if needs_check || !server.is_ready() {
            // Both commands go on one line, so that a crash cannot leave a ready server with its agent
            // disabled.
            let path = self.path(name);
            let agent = if server.has_agent { format!("; enable agent {path}") } else { String::new() };
            self.execute(format!("set server {path} state ready{agent}")).await?;
        }
        Ok(self.api.context.output(id))
    }

    async fn destroy(&self, member: &Member, _is_replaced: bool) -> Result<Output> {
        self.remove(Name::new(&member.id)?, self.started).await.map(|()| Output::default())
    }
}

/// Requires an IP address, because HAProxy would accept a host name and never resolve it.
fn address(spec: &Value) -> Result<SocketAddr, End> {
    let text = spec.get("address").and_then(Value::as_str);
    let text =
        text.ok_or_else(|| End::failed("an HAProxy server needs `address` in its spec, as IP:PORT"))?;
    let address = text.parse().ok().filter(|address: &SocketAddr| address.port() != 0);
    address.ok_or_else(|| End::failed(format!("the address {text:?} of an HAProxy server is not IP:PORT")))
}

fn member(server: Server) -> Member {
    // A server that is not ready gets both marks. Only the sync's own record can tell whether the sync left
    // it half done or a person took it out of service.
    let marks = [
        ("unhealthy", server.is_ready() && !server.is_up),
        ("incomplete", !server.is_ready()),
        ("maintenance", !server.is_ready()),
    ];
    let mark = marks.into_iter().filter(|(_, applies)| *applies).map(|(name, _)| (name, "true".to_owned()));
    let address = server.address.map(|address| address.to_string()).unwrap_or_default();
    let fields = [("address", address), ("status", server.status), ("check_status", server.check_status)];
    let fields = fields.into_iter().chain(mark).map(|(name, value)| (name.to_owned(), value.into()));
    Member { id: server.name, fields: fields.collect() }
}
