//! Carries out effects.

use std::path::PathBuf;

use rollbook_workflows::effect::{Effect, Outcome, Request, Target, Work};
use tokio_util::sync::CancellationToken;

use crate::{
    command::{Commands, Error, Job, Login},
    listing,
    mask::Mask,
    network::{self, Http},
    polling,
    report::{End, Purpose, Report},
};

/// This host's way to the outside, for all the runs of one process.
pub struct Host {
    commands: Commands,
    http: Http,
}

impl Host {
    /// Opens or creates `spool`, a private folder on this host that all processes of a store share.
    ///
    /// `keeper` is a program that calls [`keeper_main`](crate::keeper_main) when given the argument
    /// `__keeper`. It starts with the first command, and again if it dies. On Linux the file is held open,
    /// so replacing it on disk changes nothing for this process.
    pub fn new(spool: PathBuf, keeper: PathBuf) -> Result<Self, Error> {
        Ok(Self { commands: Commands::new(&spool, &keeper)?, http: Http::default() })
    }

    /// Names this spool during this boot. Record it before an intent: only at the same site does a
    /// missing entry prove that a command never started.
    pub fn site(&self) -> &str {
        self.commands.site()
    }

    /// Carries out `effect`.
    ///
    /// `ticket` is made of `a-z`, `0-9` and `-`, and is unique to one attempt. `inherited` is the site under
    /// which an earlier process logged the intent, if one did. An inherited change is never sent: its
    /// outcome is looked up, and waited for if it still runs.
    ///
    /// `stop` ends the work. Dropping the future ends it too, unless it is a command that changes something.
    pub async fn perform(
        &self,
        ticket: &str,
        inherited: Option<&str>,
        effect: Effect,
        stop: CancellationToken,
    ) -> Outcome {
        if let (Work::Change(request), Some(site)) = (&effect.work, inherited) {
            return self.recover(ticket, site, request, &stop).await.into();
        }
        let mask = match Mask::new(effect.secrets.values()) {
            Ok(mask) => mask,
            Err(error) => return Outcome::failed(format!("cannot mask the secrets: {error}")),
        };
        let sender = Sender { host: self, effect: &effect, mask: &mask, stop: &stop };
        let read = |request| sender.send(request, Purpose::Read);
        match &effect.work {
            Work::Change(request) => sender.send(request, Purpose::Change(ticket)).await.into(),
            Work::Read(request) => read(request).await.into(),
            Work::Gate(gate) => polling::gate(gate, read, &stop).await,
            Work::Survey(survey) => polling::survey(survey, read, &stop).await,
            Work::List(request, shape) => match sender.send(request, Purpose::List).await {
                Report { end: End::Done, output, listing } => {
                    let shape = shape.clone();
                    let parse =
                        tokio::task::spawn_blocking(move || listing::members(&listing, &shape, &mask));
                    match parse.await.unwrap_or_else(|error| Err(error.to_string())) {
                        Ok(members) => Outcome::Listed(members),
                        Err(error) => Outcome::Failed { error, code: None, output },
                    }
                }
                report => report.into(),
            },
            Work::Settled(outcome) => outcome.clone(),
        }
    }

    /// Lets go of what the spool holds for `ticket`. Call it only once the outcome is committed.
    pub fn forget(&self, ticket: &str) {
        self.commands.forget(ticket);
    }

    async fn recover(&self, ticket: &str, site: &str, request: &Request, stop: &CancellationToken) -> Report {
        match request.target {
            Target::Local { .. } | Target::Ssh { .. } => self.commands.collect(ticket, site, stop).await,
            Target::Http { .. } | Target::Tcp(_) => {
                End::interrupted("rollbook went down while the request was under way").into()
            }
        }
    }
}

/// Sends the requests of one effect.
struct Sender<'a> {
    host: &'a Host,
    effect: &'a Effect,
    mask: &'a Mask,
    stop: &'a CancellationToken,
}

impl Sender<'_> {
    async fn send(&self, request: &Request, purpose: Purpose<'_>) -> Report {
        let Self { host, effect, mask, stop } = *self;
        if stop.is_cancelled() {
            return End::NotStarted.into();
        }
        let run = async |job: Result<Job, String>| match job {
            Ok(job) => host.commands.run(job, stop).await,
            Err(error) => End::failed(error).into(),
        };
        let report = match &request.target {
            Target::Local { command, stdin } => {
                run(Job::local(command, stdin.as_deref(), request, effect, purpose)).await
            }
            Target::Ssh { script, host, user, port, config } => {
                let login = Login { host, user: user.as_deref(), port: *port, config: config.as_deref() };
                run(Job::remote(script, &login, request, effect, purpose)).await
            }
            Target::Http { method, url, headers, body, expect } => {
                let call = network::Call { method, url, headers, body: body.as_deref(), expect, purpose };
                host.http.send(&call, request.timeout, mask, stop).await
            }
            Target::Tcp(address) => network::connect(address, request.timeout, stop).await.into(),
        };
        if matches!(purpose, Purpose::Change(_)) { report } else { report.of_read() }.masked(mask)
    }
}
