//! Carries out effects.

use std::path::PathBuf;

use rollbook_workflows::{
    effect::{Channel, Effect, Outcome, ProviderOperation, Request, Target, Work},
    kinds::instance_group::ACCESS,
    kubernetes::KubernetesRequest,
    members::{Member, Shape},
};
use tokio_util::sync::CancellationToken;

use crate::{
    aws::{
        Aws,
        provisioning::{AwsTask, Snapshots},
    },
    command::{Commands, Error, Job, SshTarget},
    kubernetes::{Kubernetes, Reply},
    listing,
    mask::Mask,
    network::{self, Http},
    polling,
    provider::{self, Context},
    report::{End, Purpose, Report},
};

/// Carries out effects on behalf of all the runs of one process.
pub struct Host {
    commands: Commands,
    http: Http,
    kubernetes: Kubernetes,
    pub(crate) aws: Aws,
    snapshots: Snapshots,
}

impl Host {
    /// Opens or creates `spool`, a private folder on this host that all processes of a store share.
    /// The `process` provider keeps its records beside it, in `processes`.
    ///
    /// `keeper` is a program that calls [`keeper_main`](crate::keeper_main) when given the argument
    /// `__keeper`. It starts with the first command, and again if it dies. On Linux the file is held open,
    /// so replacing it on disk changes nothing for this process.
    pub fn new(spool: PathBuf, keeper: PathBuf) -> Result<Self, Error> {
        let commands = Commands::new(&spool, &keeper)?;
        let (http, kubernetes, aws, snapshots) = Default::default();
        Ok(Self { commands, http, kubernetes, aws, snapshots })
    }

    /// Overrides an environment variable for commands and credential helpers. `None` removes the variable.
    pub fn set_variable(&mut self, name: &'static str, value: Option<String>) {
        self.aws.set_variable(name, value.clone());
        self.kubernetes.set_variable(name, value.clone());
        self.commands.set_variable(name, value);
    }

    /// Identifies this spool during this boot. Record the site before an intent: only at the same site does
    /// an unclaimed entry prove that a command never started.
    pub fn site(&self) -> &str {
        self.commands.site()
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

    /// Carries out `effect`. `ticket` is made of `a-z`, `0-9` and `-`, and is unique to one attempt.
    ///
    /// `stop` ends the work. Dropping the future ends it too, unless it is a command that changes something.
    pub async fn perform(&self, ticket: &str, effect: Effect, stop: CancellationToken) -> Outcome {
        let mask = match Mask::new(effect.masked_texts()) {
            Ok(mask) => mask,
            Err(error) => return Outcome::failed(format!("cannot mask the secrets: {error}")),
        };
        let runner = EffectRunner { host: self, effect: &effect, mask: &mask, stop: &stop };
        let read = |request| runner.send(request, Purpose::Check);
        match &effect.work {
            Work::Change(request) => runner.send(request, Purpose::Change(ticket)).await.into(),
            Work::Read(request) => runner.read(request).await,
            Work::Probe(request) => read(request).await.into(),
            Work::Gate(gate) => match runner.permanent_error(&gate.poll).await {
                Some(error) => Outcome::failed(error),
                None => polling::gate(gate, read, &stop).await,
            },
            Work::HealthCheck(survey) => polling::survey(survey, read, &stop).await,
            Work::List(request, shape) => match runner.list(request, shape).await {
                Ok(members) => Outcome::Listed(members),
                Err(report) => report.of_read().masked(&mask).into(),
            },
            Work::Settled(outcome) => outcome.clone(),
        }
    }

    /// Deletes the spool's files for `ticket`. Call this only after the outcome is committed.
    pub fn forget(&self, ticket: &str) {
        self.commands.forget(ticket);
    }
}

/// Sends the requests of one effect. The large futures are boxed, so that those of other effects stay small.
struct EffectRunner<'a> {
    host: &'a Host,
    effect: &'a Effect,
    mask: &'a Mask,
    stop: &'a CancellationToken,
}

impl EffectRunner<'_> {
    async fn read(&self, request: &Request) -> Outcome {
        let Target::Kubernetes(target) = &request.target else {
            return self.send(request, Purpose::Read).await.into();
        };
        match self.call_cluster(target, request).await {
            (_, Reply::Objects(cluster, mut objects)) => {
                if !self.mask.is_empty() {
                    objects =
                        objects.into_iter().map(|object| listing::mask_value(object, self.mask)).collect();
                }
                Outcome::Objects(cluster, objects)
            }
            (report, _) => report.of_read().masked(self.mask).into(),
        }
    }

    /// Returns an error that polling cannot fix, so that a gate fails at once instead of at its deadline.
    async fn permanent_error(&self, poll: &Request) -> Option<String> {
        let Target::Kubernetes(target) = &poll.target else { return None };
        let check = tokio::time::timeout(poll.timeout.into(), self.host.kubernetes.mismatch(target));
        self.stop.run_until_cancelled(Box::pin(check)).await?.ok()?
    }

    async fn call_cluster(&self, target: &KubernetesRequest, request: &Request) -> (Report, Reply) {
        Box::pin(self.host.kubernetes.send(target, request.timeout, self.mask, self.stop)).await
    }

    async fn list(&self, request: &Request, shape: &Shape) -> Result<Vec<Member>, Report> {
        let members = if let Target::Provider(backend, operation) = &request.target
            && let ProviderOperation::List(tags) = &**operation
        {
            Box::pin(provider::list(backend, tags, self.context(request, Purpose::List))).await?
        } else if let Target::Kubernetes(target) = &request.target {
            match self.call_cluster(target, request).await {
                (_, Reply::Members(members)) => members,
                (report, _) => return Err(report),
            }
        } else {
            listing::parse(self.send(request, Purpose::List).await, shape, self.mask).await?
        };
        let mask = self.mask.clone();
        let masked = tokio::task::spawn_blocking(move || listing::masked(members, &mask)).await;
        Ok(masked.map_err(End::failed)?.map_err(End::failed)?)
    }

    fn context<'a>(&'a self, request: &'a Request, purpose: Purpose<'a>) -> Context<'a> {
        let Self { host: Host { commands, http, aws, .. }, effect, mask, stop } = *self;
        Context { commands, http, aws, effect, request, purpose, mask, stop }
    }

    async fn send(&self, request: &Request, purpose: Purpose<'_>) -> Report {
        let Self { host, effect, mask, stop } = *self;
        if stop.is_cancelled() {
            return End::NotStarted.into();
        }
        let run = async |job: Result<Job, String>| match job {
            Ok(job) => host.commands.run(job, stop).await,
            Err(error) => End::failed(error).into(),
        };
        let context = self.context(request, purpose);
        let report = match &request.target {
            Target::Local { command, stdin } => {
                run(Job::local(command, stdin.as_deref(), request, effect, purpose)).await
            }
            Target::Ssh { script, host, user, port, config } => {
                let login = SshTarget { host, user: user.as_deref(), port: *port, config: config.as_deref() };
                run(Job::remote(script, &login, request, effect, purpose)).await
            }
            Target::Http { method, url, headers, body, expect } => {
                let call = network::HttpCall {
                    method,
                    url,
                    headers,
                    body: body.as_deref(),
                    expect,
                    purpose,
                    whole: purpose == Purpose::List,
                    socket: None,
                };
                host.http.send(&call, request.timeout, mask, stop).await
            }
            Target::Tcp(address) => network::connect(address, request.timeout, stop).await.into(),
            Target::Provider(backend, operation) => {
                Box::pin(provider::operate(backend, operation, context)).await
            }
            Target::Kubernetes(target) => self.call_cluster(target, request).await.0,
            Target::Provisioning(target) => {
                let aws = host.aws.client(&ACCESS, effect.accounts.get(&ACCESS));
                let (kubernetes, snapshots, timeout) = (&host.kubernetes, &host.snapshots, request.timeout);
                let task = AwsTask { aws, kubernetes, snapshots, request: target, timeout, mask, stop };
                Box::pin(task.send()).await
            }
            Target::FlavorDrain(flavor, member) => Box::pin(provider::drain(flavor, member, context)).await,
            Target::FlavorHealth(flavor, member) => Box::pin(provider::health(flavor, member, context)).await,
        };
        if matches!(purpose, Purpose::Change(_)) { report } else { report.of_read() }.masked(mask)
    }
}
