//! Carries out effects.

use rollbook_workflows::effect::{Channel, Effect, Outcome, Request, Target, Work};

use crate::{
    aws::{Aws, provisioning::Snapshots},
    command::{Commands, Error},
    kubernetes::Kubernetes,
    network::Http,
    polling,
    prelude::*,
    provider::SharedListings,
};

/// Carries out effects on behalf of all the runs of one process.
pub struct Host {
    pub(crate) commands: Arc<Commands>,
    pub(crate) http: Http,
    pub(crate) kubernetes: Kubernetes,
    pub(crate) aws: Aws,
    pub(crate) snapshots: Snapshots,
    pub(crate) listings: SharedListings,
}

impl Host {
    /// Opens or creates `spool`, a private folder on this host that all processes of a store share.
    /// The `process` provider keeps its records beside it, in `processes`.
    ///
    /// `keeper` is a program that calls [`keeper_main`](crate::keeper_main) when given the argument
    /// `__keeper`. It starts with the first command, and again if it dies. On Linux the file is held open,
    /// so replacing it on disk changes nothing for this process.
    pub fn new(spool: PathBuf, keeper: PathBuf) -> Result<Self, Error> {
        let commands = Commands::new(&spool, &keeper)?.into();
        let (http, kubernetes, aws, snapshots, listings) = Default::default();
        Ok(Self { commands, http, kubernetes, aws, snapshots, listings })
    }

    /// Overrides an environment variable for commands and credential helpers. `None` removes the variable.
    pub fn set_variable(&mut self, name: &'static str, value: Option<String>) {
        self.aws.platform.variables.0.push((name, value.clone()));
        self.kubernetes.variables.0.push((name, value.clone()));
        // Nothing else has the commands until the host is used.
        if let Some(commands) = Arc::get_mut(&mut self.commands) {
            commands.client.variables.0.push((name, value));
        }
    }

    /// Identifies this spool during this boot. Record the site before an intent: only at the same site does
    /// an unclaimed entry prove that a command never started.
    pub fn site(&self) -> &str {
        &self.commands.spool.site
    }

    /// Notes that the command with this ticket has not started. Call it before the intent is committed.
    pub fn reserve(&self, ticket: &str) {
        // The reservation is tried again before the command starts, and an error then fails the command.
        let _ = self.commands.reserve(ticket);
    }

    /// Finds the outcome of a change whose intent an earlier process logged under `site`. This sends nothing,
    /// and waits for a command that is still running.
    pub async fn look_up(
        &self,
        ticket: &str,
        site: &str,
        channel: Channel,
        stop: CancellationToken,
    ) -> Outcome {
        match channel {
            Channel::Command => self.commands.collect(ticket, site, &stop).await,
            Channel::Request => End::interrupted("rollbook went down while the request was under way").into(),
        }
        .into()
    }

    /// Like [`Self::look_up`] for a command. If `effect` is a change over ssh and the spool has no result, its host is asked.
    pub async fn collect(
        &self,
        ticket: &str,
        site: &str,
        effect: Effect,
        stop: CancellationToken,
    ) -> Outcome {
        let (Work::Change(request @ Request { target: Target::Ssh(remote), .. }), Ok(mask)) =
            (&effect.work, &Mask::new(effect.masked_texts()))
        else {
            return self.look_up(ticket, site, Channel::Command, stop).await;
        };
        let context = Context {
            host: self,
            effect: &effect,
            request,
            purpose: Purpose::Change(ticket),
            mask,
            stop: &stop,
        };
        self.commands.collect_remote(ticket, site, remote, context).await.masked(mask).into()
    }

    /// Carries out `effect`. `ticket` is made of `a-z`, `0-9` and `-`, and is unique to one attempt.
    ///
    /// `stop` ends the work. Dropping the future ends it too, unless it is a command that changes something.
    pub async fn perform(&self, ticket: &str, effect: Effect, stop: CancellationToken) -> Outcome {
        let mask = match Mask::new(effect.masked_texts()) {
            Ok(mask) => mask,
            Err(error) => return Outcome::failed(format!("cannot mask the secrets: {error}")),
        };
        let (host, effect, mask, stop) = (self, &effect, &mask, &stop);
        let context = |request, purpose| Context { host, effect, request, purpose, mask, stop };
        let check = |request| context(request, Purpose::Check).send();
        match &effect.work {
            Work::Change(request) => context(request, Purpose::Change(ticket)).send().await.into(),
            Work::Read(request) => context(request, Purpose::Read).read().await,
            Work::Fetch(request) => context(request, Purpose::List).fetch().await,
            Work::Probe(request) => check(request).await.into(),
            Work::Gate(gate) => match context(&gate.poll, Purpose::Check).permanent_error().await {
                Some(error) => Outcome::failed(error),
                None => polling::gate(gate, check, |state| self.commands.show(ticket, state), stop).await,
            },
            Work::HealthCheck(health) => polling::health_check(health, check, stop).await,
            Work::List(request, shape) => match context(request, Purpose::List).list(shape).await {
                Ok(members) => Outcome::Listed(members),
                Err(report) => report.of_read().masked(mask).into(),
            },
            Work::Settled(outcome) => outcome.clone(),
        }
    }

    /// Deletes the files for `ticket`, in the spool and on its host. Call this only after the outcome is committed.
    pub fn forget(&self, ticket: &str) {
        self.commands.forget(ticket);
    }

    /// Deletes what killed processes have left on other hosts for the run with this uid, which has ended.
    /// The future waits a moment for that, and need not be awaited.
    pub fn forget_run(&self, uid: &str) -> impl Future<Output = ()> + use<> {
        self.commands.remove_folders_of(uid)
    }

    /// Waits a moment for files on other hosts to be deleted. Call this before the process exits.
    pub async fn close(&self) {
        self.commands.finish_removals().await;
    }
}
