//! The targets of a load balancer's target group as entries.
//!
//! A create ends once the target is healthy, and a destroy once it has drained. A target that is still
//! registering or draining is listed as incomplete, so that after a crash either operation can continue.

use rollbook_workflows::aws;

use super::contract::{self, NewMember, Provider};
use crate::{
    aws::{ApiCall, AwsError, Client, Poller, Result, Service, none_if},
    prelude::*,
};

pub struct Elb<'a> {
    def: &'a aws::Elb,
    client: Client,
    context: Context<'a>,
}

/// One id on one port.
struct Target {
    id: String,
    /// A Lambda target has no port.
    port: Option<u16>,
    state: String,
    cause: String,
    /// Whether the load balancer does not serve the target's zone. AWS says so only in the description text.
    is_in_unserved_zone: bool,
}

impl Target {
    fn is_draining(&self) -> bool {
        self.state == "draining"
    }

    /// Whether the target is healthy, or will never be checked. The state is `unavailable` if the group's
    /// checks are off, and the reason is `Target.NotInUse` if no listener leads to the group.
    fn is_serving(&self) -> bool {
        matches!((&*self.state, &*self.cause), ("healthy" | "unavailable", _) | (_, "Target.NotInUse"))
            && self.cause != "Elb.InternalError"
            && !self.is_in_unserved_zone
    }
}

#[async_trait]
impl Provider for Elb<'_> {
    async fn list(&self, _tags: &Tags) -> contract::Result<Vec<Member>> {
        let targets = self.context.on_aws(async { self.targets(&self.arn().await?).await }).await?;
        let mut by_id: BTreeMap<&str, Vec<&Target>> = BTreeMap::new();
        targets.iter().for_each(|target| by_id.entry(&target.id).or_default().push(target));
        Ok(by_id.into_iter().map(|(id, targets)| entry(id, &targets)).collect())
    }

    async fn create(&self, new: &NewMember<'_>) -> contract::Result<Output> {
        let id = new.spec["id"].as_str().or(new.member.map(|member| &*member.id));
        let id = id.ok_or_else(|| {
            AwsError::failed("only an enrollment-sync can add a target, because it needs an existing member")
        })?;
        self.context.on_aws(self.register(id)).await.map(|()| self.context.output(id))
    }

    async fn destroy(&self, member: &Member, _is_replaced: bool) -> contract::Result<Output> {
        self.context.on_aws(self.drain(&member.id)).await.map(|()| Output::default())
    }
}

impl<'a> Elb<'a> {
    pub fn new(def: &'a aws::Elb, context: Context<'a>) -> Self {
        Self { def, client: context.aws_client(&def.access), context }
    }

    async fn arn(&self) -> Result<String> {
        let name = &self.def.target_group;
        if name.starts_with("arn:") {
            return Ok(name.clone());
        }
        let call = ApiCall::read(Service::Elb, "DescribeTargetGroups", json!({"Names": [name]}));
        match none_if("TargetGroupNotFound", self.client.query(&call).await)? {
            Some(reply) => Ok(reply.required("TargetGroups/member/TargetGroupArn")?.into()),
            None => {
                let account = self.client.account().await?;
                Err(format!("there is no target group `{name}` in {account}").into())
            }
        }
    }

    /// The registered targets that this provider manages.
    async fn targets(&self, arn: &str) -> Result<Vec<Target>> {
        let call = ApiCall::read(Service::Elb, "DescribeTargetHealth", json!({"TargetGroupArn": arn}));
        let mut targets = Vec::new();
        for item in self.client.query(&call).await?.items("TargetHealthDescriptions") {
            targets.push(Target {
                id: item.required("Target/Id")?.into(),
                port: item.text("Target/Port").parse().ok(),
                state: item.required("TargetHealth/State")?.into(),
                cause: item.text("TargetHealth/Reason").into(),
                is_in_unserved_zone: item.text("TargetHealth/State") == "unused"
                    && item.text("TargetHealth/Description").contains("Availability Zone"),
            });
        }
        targets.retain(|it| {
            it.cause != "Target.NotRegistered" && self.def.port.is_none_or(|own| it.port == Some(own))
        });
        Ok(targets)
    }

    async fn targets_of(&self, arn: &str, id: &str) -> Result<Vec<Target>> {
        Ok(self.targets(arn).await?.into_iter().filter(|target| target.id == id).collect())
    }

    async fn change(&self, action: &'static str, arn: &str, id: &str, port: Option<u16>) -> Result<()> {
        let input = json!({"TargetGroupArn": arn, "Targets": [{"Id": id, "Port": port}]});
        self.client.query(&ApiCall::write(Service::Elb, action, input).idempotent()).await.map(drop)
    }

    /// Registers a target and waits for it to be healthy. A target that fails is deregistered again, or the
    /// next listing would count it as a member in service.
    async fn register(&self, id: &str) -> Result<()> {
        let arn = self.arn().await?;
        self.change("RegisterTargets", &arn, id, self.def.port).await?;
        let limit = self.context.request.timeout;
        let (mut poller, mut last) = (Poller::new(limit), "not listed".to_owned());
        while poller.wait().await {
            for target in self.targets_of(&arn, id).await? {
                if target.is_serving() {
                    return Ok(());
                }
                last = if target.is_in_unserved_zone {
                    "in a zone that the load balancer does not serve".into()
                } else {
                    format!("{} {}", target.state, target.cause)
                };
            }
        }
        self.change("DeregisterTargets", &arn, id, self.def.port).await?;
        Err(format!("target {id} did not become healthy within {limit}: it is {last}").into())
    }

    async fn drain(&self, id: &str) -> Result<()> {
        let (arn, limit) = (self.arn().await?, self.context.request.timeout);
        let (mut poller, mut sent) = (Poller::new(limit), Vec::new());
        loop {
            let targets = self.targets_of(&arn, id).await?;
            let Some(first) = targets.first() else { return Ok(()) };
            for target in targets.iter().filter(|target| !target.is_draining()) {
                if !sent.contains(&target.port) {
                    // An instance that has been terminated meanwhile is deregistered by AWS.
                    none_if("InvalidTarget", self.change("DeregisterTargets", &arn, id, target.port).await)?;
                    sent.push(target.port);
                }
            }
            if !poller.wait().await {
                return Err(format!(
                    "target {id} is still {} after {limit}; `timeout` must outlast the group's deregistration delay",
                    first.state
                ).into());
            }
        }
    }
}

fn entry(id: &str, targets: &[&Target]) -> Member {
    let is_settled =
        |target: &&Target| !target.is_draining() && target.state != "initial" && !target.is_in_unserved_zone;
    let ports = targets.iter().filter_map(|target| target.port).map(|port| port.to_string());
    let mut fields = BTreeMap::from([("ports".to_owned(), ports.collect::<Value>())]);
    if !targets.iter().any(is_settled) {
        fields.insert("incomplete".into(), "true".into());
    } else if !targets.iter().any(|target| target.is_serving()) {
        fields.insert("unhealthy".into(), "true".into());
    }
    Member { id: id.into(), fields }
}
