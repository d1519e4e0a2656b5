//! The servers of an HAProxy backend as entries.
//!
//! A server goes from maint through drain to ready, and back the same way. Drain is the only state in which
//! it is checked and gets no request. Whatever a crash leaves is thus in maint or drain, and either a create
//! or a destroy can go on from there.

mod api;

use std::{net::SocketAddr, time::Duration};

use async_trait::async_trait;
use rollbook_engine::Period;
use rollbook_workflows::{effect::Output, members::Member, provider::Tags};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use self::api::{Api, Name, PAUSE, Server};
use super::contract::{Answer, Blueprint, Context, Provider};
use crate::report::End;

/// The most that a new server has to pass its check.
const CHECK_TIME: Period = Period::seconds(30);

pub struct Haproxy<'a> {
    api: Api<'a>,
    options: Vec<&'a str>,
    started: Instant,
}

impl<'a> Haproxy<'a> {
    pub fn new(
        socket: &'a str,
        backend: &'a str,
        options: &'a str,
        context: Context<'a>,
    ) -> Result<Self, End> {
        // White space becomes single spaces. `<<` would start a payload, and `\` hide the line's end.
        let options: Vec<_> = options.split_whitespace().collect();
        if let Some(word) =
            options.iter().find(|word| word.contains(|c: char| c.is_control() || ";\\<".contains(c)))
        {
            return Err(End::failed(format!(
                "the HAProxy option {word:?} holds `;`, `\\`, `<` or a control character"
            )));
        }
        Ok(Self {
            api: Api { socket, backend: Name::new(backend)?, context },
            options,
            started: Instant::now(),
        })
    }

    fn path(&self, name: Name) -> String {
        format!("{}/{name}", self.api.backend)
    }

    /// Sends a command whose reply is empty when it works.
    async fn order(&self, command: String) -> Answer<()> {
        match self.api.change(&command).await?.as_str() {
            "" => Ok(()),
            reply => Err(self.api.refusal(&command, reply)),
        }
    }

    /// A server that is gone takes no setting, which the next look shows.
    async fn withdraw(&self, command: String) -> Answer<()> {
        match self.api.change(&command).await?.as_str() {
            "" | "No such server." => Ok(()),
            reply => Err(self.api.refusal(&command, reply)),
        }
    }

    async fn pause(&self) -> Answer<()> {
        Ok(self.api.context.stop.run_until_cancelled(sleep(PAUSE)).await.ok_or(End::Stopped)?)
    }

    async fn expect(&self, name: Name<'_>) -> Answer<Server> {
        let gone =
            || End::failed(format!("{} vanished while it was being added, as in a reload", self.path(name)));
        Ok(self.api.server(name).await?.ok_or_else(gone)?)
    }

    async fn add(&self, name: Name<'_>, address: SocketAddr) -> Answer<Server> {
        let command = format!("add server {} {address} {}", self.path(name), self.options.join(" "));
        let reply = self.api.change(command.trim_end()).await?;
        if !reply.contains("New server registered") {
            return Err(self.api.refusal(command.trim_end(), &reply));
        }
        self.expect(name).await
    }

    /// Has a server pass its check without a request reaching it, or else removes it.
    async fn prove(&self, name: Name<'_>) -> Answer<()> {
        let path = self.path(name);
        self.order(format!("enable health {path}")).await?;
        self.order(format!("set server {path} state drain")).await?;
        // Out of maint it counts as up, and may show an old result. From down, only new checks bring it up.
        self.order(format!("set server {path} health down")).await?;
        let (limit, since) = (CHECK_TIME.min(self.api.context.request.timeout), Instant::now());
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

    /// Each round starts from what HAProxy shows, since a reload brings back a server of the config file.
    async fn remove(&self, name: Name<'_>, since: Instant) -> Answer<()> {
        let (path, limit) = (self.path(name), self.api.context.request.timeout);
        while let Some(server) = self.api.server(name).await? {
            if server.has_agent {
                // An agent's report would make it ready again.
                self.withdraw(format!("disable agent {path}")).await?;
            }
            let obstacle = if server.is_ready() {
                self.withdraw(format!("set server {path} state drain")).await?;
                "it does not stay in drain".to_owned()
            } else if server.busy > 0 {
                format!("it is drained, and its connections in use ({}) have not ended", server.busy)
            } else {
                self.withdraw(format!("set server {path} state maint")).await?;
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
    async fn list(&self, _tags: &Tags) -> Answer<Vec<Member>> {
        Ok(self.api.servers().await?.into_iter().map(member).collect())
    }

    async fn create(&self, blueprint: &Blueprint<'_>) -> Answer<Output> {
        let no_member =
            || End::failed("an HAProxy server stands for a member, so only a sync can create one");
        let id = &blueprint.member.ok_or_else(no_member)?.id;
        let (name, address) = (Name::new(id)?, address(&blueprint.spec)?);
        let wants_check = self.options.contains(&"check");
        let server = match self.api.server(name).await? {
            Some(server) if server.address == Some(address) && (server.has_check || !wants_check) => server,
            // A check cannot be added later, and kept connections would still lead to the old address.
            Some(_) => {
                self.remove(name, self.started).await?;
                self.add(name, address).await?
            }
            None => self.add(name, address).await?,
        };
        let lacks_proof = server.has_check && !(server.is_ready() && server.is_checked);
        if lacks_proof {
            self.prove(name).await?;
        }
        if lacks_proof || !server.is_ready() {
            // On one line, so that no crash leaves a server that is ready and lacks its agent.
            let path = self.path(name);
            let agent = if server.has_agent { format!("; enable agent {path}") } else { String::new() };
            self.order(format!("set server {path} state ready{agent}")).await?;
        }
        Ok(self.api.context.created(id))
    }

    async fn destroy(&self, member: &Member, _is_replaced: bool) -> Answer<Output> {
        self.remove(Name::new(&member.id)?, self.started).await.map(|()| Output::default())
    }
}

/// HAProxy would accept a host name, and never resolve it.
fn address(spec: &Value) -> Result<SocketAddr, End> {
    let text = spec.get("address").and_then(Value::as_str);
    let text =
        text.ok_or_else(|| End::failed("an HAProxy server needs `address` in its spec, as IP:PORT"))?;
    let address = text.parse().ok().filter(|address: &SocketAddr| address.port() != 0);
    address.ok_or_else(|| End::failed(format!("the address {text:?} of an HAProxy server is not IP:PORT")))
}

fn member(server: Server) -> Member {
    // Only the sync's record can tell a server that it left half done from one that a person has taken out.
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
