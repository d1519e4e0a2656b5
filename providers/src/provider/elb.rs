//! The targets of a load balancer's target group as entries.
//!
//! A create is over once the target is healthy, and a destroy once it has drained. A target that is on its
//! way in or out is listed as incomplete, so after a crash either goes on from there.

use std::collections::BTreeMap;

use async_trait::async_trait;
use rollbook_workflows::{aws, effect::Output, members::Member, provider::Tags};
use serde_json::{Value, json};

use super::contract::{self, Blueprint, Context, Provider};
use crate::aws::{Answer, Call, Client, Fault, Patience, Service, limits, unless};

pub struct Elb<'a> {
    def: &'a aws::Elb,
    client: Client,
    context: Context<'a>,
}

/// One id on one port.
struct Target {
    id: String,
    /// A function has none.
    port: Option<u16>,
    state: String,
    cause: String,
    /// Whether it is in a zone that the load balancer does not serve. Only AWS's description says so.
    is_out_of_reach: bool,
}

impl Target {
    fn is_draining(&self) -> bool {
        self.state == "draining"
    }

    /// `unavailable` is the state of all targets of a group whose checks are off, and `Target.NotInUse`
    /// of those that no listener leads to. Neither will ever be checked.
    fn is_proven(&self) -> bool {
        matches!((&*self.state, &*self.cause), ("healthy" | "unavailable", _) | (_, "Target.NotInUse"))
            && self.cause != "Elb.InternalError"
            && !self.is_out_of_reach
    }
}

#[async_trait]
impl Provider for Elb<'_> {
    async fn list(&self, _tags: &Tags) -> contract::Answer<Vec<Member>> {
        let targets = self.context.on_aws(async { self.targets(&self.arn().await?).await }).await?;
        let mut by_id: BTreeMap<&str, Vec<&Target>> = BTreeMap::new();
        targets.iter().for_each(|target| by_id.entry(&target.id).or_default().push(target));
        Ok(by_id.into_iter().map(|(id, targets)| entry(id, &targets)).collect())
    }

    async fn create(&self, blueprint: &Blueprint<'_>) -> contract::Answer<Output> {
        let id = blueprint.spec["id"].as_str().or(blueprint.member.map(|member| &*member.id));
        let id =
            id.ok_or_else(|| Fault::failed("a target stands for a member, so only a sync can add one"))?;
        self.context.on_aws(self.register(id)).await.map(|()| self.context.created(id))
    }

    async fn destroy(&self, member: &Member, _is_replaced: bool) -> contract::Answer<Output> {
        self.context.on_aws(self.drain(&member.id)).await.map(|()| Output::default())
    }
}

impl<'a> Elb<'a> {
    pub fn new(def: &'a aws::Elb, context: Context<'a>) -> Self {
        Self { def, client: context.aws_client(&def.access), context }
    }

    async fn arn(&self) -> Answer<String> {
        let name = &self.def.target_group;
        if name.starts_with("arn:") {
            return Ok(name.clone());
        }
        let call = Call::read(Service::Elb, "DescribeTargetGroups", json!({"Names": [name]}));
        match unless("TargetGroupNotFound", self.client.query(&call).await)? {
            Some(reply) => Ok(reply.required("TargetGroups/member/TargetGroupArn")?.into()),
            None => {
                let account = self.client.account().await?;
                Err(Fault::failed(format!("there is no target group `{name}` in {account}")))
            }
        }
    }

    /// The targets that are this provider's to manage.
    async fn targets(&self, arn: &str) -> Answer<Vec<Target>> {
        let call = Call::read(Service::Elb, "DescribeTargetHealth", json!({"TargetGroupArn": arn}));
        let mut targets = Vec::new();
        for item in self.client.query(&call).await?.items("TargetHealthDescriptions") {
            targets.push(Target {
                id: item.required("Target/Id")?.into(),
                port: item.text("Target/Port").parse().ok(),
                state: item.required("TargetHealth/State")?.into(),
                cause: item.text("TargetHealth/Reason").into(),
                is_out_of_reach: item.text("TargetHealth/State") == "unused"
                    && item.text("TargetHealth/Description").contains("Availability Zone"),
            });
        }
        targets.retain(|it| {
            it.cause != "Target.NotRegistered" && self.def.port.is_none_or(|own| it.port == Some(own))
        });
        Ok(targets)
    }

    async fn targets_of(&self, arn: &str, id: &str) -> Answer<Vec<Target>> {
        Ok(self.targets(arn).await?.into_iter().filter(|target| target.id == id).collect())
    }

    async fn change(&self, action: &'static str, arn: &str, id: &str, port: Option<u16>) -> Answer<()> {
        let input = json!({"TargetGroupArn": arn, "Targets": [{"Id": id, "Port": port}]});
        self.client.query(&Call::write(Service::Elb, action, input).idempotent()).await.map(drop)
    }

    /// One that does not pass is taken out again, or the next look would count it as a member in service.
    async fn register(&self, id: &str) -> Answer<()> {
        let arn = self.arn().await?;
        self.change("RegisterTargets", &arn, id, self.def.port).await?;
        let limit = limits::TARGET_CHECK.min(self.context.request.timeout);
        let (patience, mut last) = (Patience::new(limit), "not listed".to_owned());
        while patience.pause().await {
            for target in self.targets_of(&arn, id).await? {
                if target.is_proven() {
                    return Ok(());
                }
                last = match target.is_out_of_reach {
                    true => "in a zone that the load balancer does not serve".into(),
                    false => format!("{} {}", target.state, target.cause),
                };
            }
        }
        self.change("DeregisterTargets", &arn, id, self.def.port).await?;
        Err(Fault::failed(format!("target {id} did not become healthy within {limit}: it is {last}")))
    }

    async fn drain(&self, id: &str) -> Answer<()> {
        let (arn, limit) = (self.arn().await?, self.context.request.timeout);
        let (patience, mut sent) = (Patience::new(limit), Vec::new());
        loop {
            let targets = self.targets_of(&arn, id).await?;
            let Some(first) = targets.first() else { return Ok(()) };
            for target in targets.iter().filter(|target| !target.is_draining()) {
                if !sent.contains(&target.port) {
                    // An instance that has been terminated meanwhile leaves by itself.
                    unless("InvalidTarget", self.change("DeregisterTargets", &arn, id, target.port).await)?;
                    sent.push(target.port);
                }
            }
            if !patience.pause().await {
                return Err(Fault::failed(format!(
                    "target {id} is still {} after {limit}; `timeout` must outlast the group's deregistration delay",
                    first.state
                )));
            }
        }
    }
}

fn entry(id: &str, targets: &[&Target]) -> Member {
    let is_settled =
        |target: &&Target| !target.is_draining() && target.state != "initial" && !target.is_out_of_reach;
    let ports = targets.iter().filter_map(|target| target.port).map(|port| port.to_string());
    let mut fields = BTreeMap::from([("ports".to_owned(), ports.collect::<Value>())]);
    if !targets.iter().any(is_settled) {
        fields.insert("incomplete".into(), "true".into());
    } else if !targets.iter().any(|target| target.is_proven()) {
        fields.insert("unhealthy".into(), "true".into());
    }
    Member { id: id.into(), fields }
}
