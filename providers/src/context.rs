//! Sends one request of an effect to the client for its target.

use rollbook_workflows::{
    aws::Access,
    effect::{Effect, Outcome, ProviderOperation, Request, Target},
    kinds::instance_group::ACCESS,
    members::Shape,
};

use crate::{
    Host,
    aws::{self, provisioning::AwsTask},
    command::Job,
    kubernetes::Reply,
    listing,
    network::{self, HttpCall},
    prelude::*,
    provider, silence,
};

/// One request, with everything that is needed to carry it out.
///
/// The methods box their large futures, so that the futures of other effects stay small.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub host: &'a Host,
    pub effect: &'a Effect,
    pub request: &'a Request,
    pub purpose: Purpose<'a>,
    pub mask: &'a Mask,
    pub stop: &'a CancellationToken,
}

impl Context<'_> {
    pub async fn read(self) -> Outcome {
        let Target::Kubernetes(target) = &self.request.target else { return self.send().await.into() };
        match Box::pin(self.host.kubernetes.send(target, self)).await {
            (_, Reply::Objects(cluster, mut objects)) => {
                if !self.mask.is_empty() {
                    objects = objects.into_iter().map(|it| listing::mask_value(it, self.mask)).collect();
                }
                Outcome::Objects(cluster, objects)
            }
            (report, _) => report.of_read().masked(self.mask).into(),
        }
    }

    /// Reads an answer whole. The purpose must be [`Purpose::List`].
    pub async fn fetch(self) -> Outcome {
        let mut report = self.send().await;
        if matches!(report.end, End::Done) {
            report.output.stdout = self.mask.text(&String::from_utf8_lossy(&report.listing));
        }
        report.into()
    }

    /// Returns an error that polling cannot fix, so that a gate fails at once instead of at its deadline.
    pub async fn permanent_error(self) -> Option<String> {
        let Target::Kubernetes(target) = &self.request.target else { return None };
        let check = timeout(self.request.timeout.into(), self.host.kubernetes.mismatch(target));
        self.stop.run_until_cancelled(Box::pin(check)).await?.ok()?
    }

    pub async fn list(self, shape: &Shape) -> Result<Vec<Member>, Report> {
        let members = if let Target::Provider(backend, operation) = &self.request.target
            && let ProviderOperation::List(tags) = &**operation
        {
            Box::pin(provider::list(backend, tags, self)).await?
        } else if let Target::Provider(backend, operation) = &self.request.target
            && let ProviderOperation::Search { tags, key } = &**operation
        {
            Box::pin(provider::search(backend, tags, key, self)).await?
        } else if let Target::Kubernetes(target) = &self.request.target {
            match Box::pin(self.host.kubernetes.send(target, self)).await {
                (_, Reply::Members(members)) => members,
                (report, _) => return Err(report),
            }
        } else {
            listing::parse(self.send().await, shape, self.mask).await?
        };
        if self.mask.is_empty() {
            return Ok(members);
        }
        let mask = self.mask.clone();
        let masked = tokio::task::spawn_blocking(move || listing::masked(members, &mask)).await;
        Ok(masked.map_err(End::failed)?.map_err(End::failed)?)
    }

    pub async fn send(self) -> Report {
        let Self { host, request, purpose, mask, stop, .. } = self;
        if stop.is_cancelled() {
            return End::NotStarted.into();
        }
        let run = async |job: Result<Job, String>| match job {
            Ok(job) => host.commands.run(job, stop).await,
            Err(error) => End::failed(error).into(),
        };
        let report = match &request.target {
            Target::Local { command, stdin } => run(Job::local(command, stdin.as_deref(), self)).await,
            Target::Ssh(remote) => Box::pin(host.commands.run_remote(remote, self)).await,
            Target::Http { method, url, headers, body, expect, assertion } => {
                let (body, whole) = (body.as_deref(), purpose == Purpose::List);
                let call = HttpCall { method, url, headers, body, expect, purpose, whole, socket: None };
                match assertion {
                    Some(assertion) => host.http.send_and_test(call, assertion, self).await,
                    None => host.http.send(&call, request.timeout, self).await,
                }
            }
            Target::Silence(request) => Box::pin(silence::send(request, self)).await,
            Target::Tcp(address) => network::connect(address, request.timeout, stop).await.into(),
            Target::Provider(backend, operation) => {
                Box::pin(provider::operate(backend, operation, self)).await
            }
            Target::Kubernetes(target) => Box::pin(host.kubernetes.send(target, self)).await.0,
            Target::Provisioning(request) => {
                let task = AwsTask { aws: self.aws_client(&ACCESS), request, context: self };
                Box::pin(task.send()).await
            }
            Target::FlavorDrain(flavor, member) => Box::pin(provider::drain(flavor, member, self)).await,
            Target::FlavorHealth(flavor, member) => Box::pin(provider::health(flavor, member, self)).await,
        };
        if matches!(purpose, Purpose::Change(_)) { report } else { report.of_read() }.masked(mask)
    }

    /// Shows why a change that is no command has not ended yet, as its output so far.
    pub fn show(self, line: &str) {
        if let Purpose::Change(ticket) = self.purpose {
            self.host.commands.show(ticket, self.mask.text(line));
        }
    }

    /// A client that calls only the account which the run has recorded.
    pub fn aws_client(&self, access: &Access) -> aws::Client {
        self.host.aws.client(access, self.effect.accounts.get(access))
    }

    /// Runs `work` until it finishes, the request is stopped, or the request's timeout plus that of one AWS call
    /// has passed. The extra time lets a [`Poller`](aws::Poller) with the request's timeout expire first, so that
    /// the error can say what the operation was waiting for.
    pub async fn on_aws<T>(&self, work: impl Future<Output = aws::Result<T>>) -> Result<T, Report> {
        let limit = self.request.timeout;
        let most = Duration::from(limit).saturating_add(aws::limits::REQUEST.into());
        match self.stop.run_until_cancelled(timeout(most, Box::pin(work))).await {
            Some(Ok(result)) => Ok(result?),
            Some(Err(_)) => Err(End::unanswered(format!("no answer from AWS within {limit}")).into()),
            None => Err(End::Stopped.into()),
        }
    }

    /// Masks `text` and makes it the standard output of the request, as a create does with the new id.
    pub fn output(&self, text: &str) -> Output {
        Output { stdout: self.mask.text(text), stderr: String::new() }
    }
}
