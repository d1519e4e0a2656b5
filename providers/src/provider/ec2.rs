//! EC2 instances as members.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use data_encoding::BASE64;
use rollbook_workflows::{
    aws::{self, Launch, STATE_FILTER},
    effect::Output,
    members::Member,
    provider::Tags,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::contract::{self, Blueprint, Context, Provider};
use crate::aws::{Answer, Call, Client, Fate, Fault, Patience, Service, Xml, limits, unless};

/// A stopped instance is among them, since a group that overlooked it would leave it behind.
const ALIVE: [&str; 4] = ["pending", "running", "stopping", "stopped"];

const SCALING_GROUP_TAG: &str = "aws:autoscaling:groupName";

/// A member's fields, and where each is in an instance.
const FIELDS: [(&str, &str); 8] = [
    ("address", "privateIpAddress"),
    ("public_address", "ipAddress"),
    ("private_dns", "privateDnsName"),
    ("zone", "placement/availabilityZone"),
    ("subnet", "subnetId"),
    ("image", "imageId"),
    ("instance_type", "instanceType"),
    ("launched", "launchTime"),
];

pub struct Ec2<'a> {
    def: &'a aws::Ec2,
    client: Client,
    context: Context<'a>,
}

#[async_trait]
impl Provider for Ec2<'_> {
    async fn validate(&self, spec: &Value) -> contract::Answer<()> {
        Ok(read_spec(spec).map(drop)?)
    }

    async fn list(&self, tags: &Tags) -> contract::Answer<Vec<Member>> {
        self.context.on_aws(self.members(tags)).await
    }

    async fn create(&self, blueprint: &Blueprint<'_>) -> contract::Answer<Output> {
        let work = async {
            let id = self.launch(blueprint).await?;
            self.await_running(&id).await.map(|()| self.context.created(&id))
        };
        self.context.on_aws(work).await
    }

    async fn destroy(&self, member: &Member, _is_replaced: bool) -> contract::Answer<Output> {
        let what = self.context.on_aws(self.terminate(&member.id)).await?;
        Ok(Output { stdout: self.context.mask.text(&format!("{} {what}\n", member.id)), ..Output::default() })
    }
}

impl<'a> Ec2<'a> {
    pub fn new(def: &'a aws::Ec2, context: Context<'a>) -> Self {
        Self { def, client: context.aws_client(&def.access), context }
    }

    async fn instances(&self, input: Value) -> Answer<Vec<Xml>> {
        let call = Call::read(Service::Ec2, "DescribeInstances", input);
        let reservations = self.client.list(&call, "reservationSet").await?;
        Ok(reservations.iter().flat_map(|reservation| reservation.items("instancesSet")).cloned().collect())
    }

    /// EC2 does not know an instance in its first moments, nor from about an hour after its end.
    async fn instance(&self, id: &str) -> Answer<Option<Xml>> {
        let found = unless("InvalidInstanceID.NotFound", self.instances(json!({"InstanceId": [id]})).await)?;
        Ok(found.into_iter().flatten().find(|instance| instance.text("instanceId") == id))
    }

    async fn members(&self, tags: &Tags) -> Answer<Vec<Member>> {
        let mut filters = self.def.filters.clone();
        filters.entry(STATE_FILTER.into()).or_insert_with(|| ALIVE.map(String::from).into());
        filters.extend(tags.iter().map(|(name, value)| (format!("tag:{name}"), vec![value.clone()])));
        let mut in_service = None;
        if let Some(group) = &self.def.scaling_group {
            filters.insert(format!("tag:{SCALING_GROUP_TAG}"), vec![group.clone()]);
            in_service = Some(self.in_service(group).await?);
        }
        let filters =
            Vec::from_iter(filters.iter().map(|(name, values)| json!({"Name": name, "Value": values})));
        // An instance can be on two pages of a listing that changed while it was read.
        let mut members = BTreeMap::new();
        for instance in
            self.instances(json!({"Filter": filters, "MaxResults": limits::INSTANCES_PER_PAGE})).await?
        {
            let id = instance.required("instanceId")?;
            if in_service.as_ref().is_none_or(|ids| ids.contains(id)) {
                members.insert(id.to_owned(), member(id, &instance));
            }
        }
        Ok(members.into_values().collect())
    }

    async fn in_service(&self, name: &str) -> Answer<BTreeSet<String>> {
        let input = json!({"AutoScalingGroupNames": [name]});
        let call = Call::read(Service::AutoScaling, "DescribeAutoScalingGroups", input);
        let Some(group) = self.client.list(&call, "AutoScalingGroups").await?.pop() else {
            let account = self.client.account().await?;
            return Err(Fault::failed(format!("there is no scaling group `{name}` in {account}")));
        };
        let serving = group.items("Instances").filter(|it| it.text("LifecycleState") == "InService");
        Ok(serving.map(|instance| instance.text("InstanceId").into()).collect())
    }

    /// Gives the id of the one instance that the key has, and launches it if need be.
    ///
    /// A client token stays bound to its instance after that has ended. So a key has a series of tokens,
    /// and the next is only used once EC2 says that the last one's instance is over.
    async fn launch(&self, blueprint: &Blueprint<'_>) -> Answer<String> {
        let mut input = launch_input(blueprint)?;
        for number in 1..=limits::LAUNCHES_PER_KEY {
            input["ClientToken"] = format!("{}-{number}", blueprint.key).into();
            let call = Call::write(Service::Ec2, "RunInstances", input.clone()).idempotent();
            if let Some(reply) = unless("IdempotentInstanceTerminated", self.client.query(&call).await)?
                && !reply.items("instancesSet").any(has_ended)
            {
                return Ok(reply.required("instancesSet/item/instanceId")?.into());
            }
        }
        Err(Fault::failed("every instance that this create launched has ended; begin a new run"))
    }

    /// Until it runs, an instance has no public address, no load balancer takes it, and it may yet fail to start.
    async fn await_running(&self, id: &str) -> Answer<()> {
        let limit = self.context.request.timeout;
        let patience = Patience::new(limit);
        while patience.pause().await {
            match self.instance(id).await.map_err(|fault| fault.with_fate(Fate::Unknown))? {
                Some(instance) if has_ended(&instance) => {
                    let cause = instance.get("stateReason/message").map_or("no cause", |it| it.text(""));
                    return Err(Fault::failed(format!("{id} ended as it started: {cause}")));
                }
                Some(instance) if state(&instance) != "pending" => return Ok(()),
                _ => {}
            }
        }
        Err(Fault::failed(format!("{id} is not running after {limit}")).with_fate(Fate::Unknown))
    }

    /// Looks before it acts, so it is safe to repeat. Gives what became of the instance.
    async fn terminate(&self, id: &str) -> Answer<&'static str> {
        // No success, because another account or region does not know it either.
        let Some(instance) = self.instance(id).await? else {
            let account = self.client.account().await?;
            return Err(Fault::failed(format!("EC2 knows no instance {id} in {account}")));
        };
        if has_ended(&instance) {
            return Ok("was terminated already");
        }
        if tags(&instance).any(|(name, _)| name == SCALING_GROUP_TAG) && self.terminate_in_group(id).await? {
            return Ok("is being replaced by its scaling group");
        }
        let call = Call::write(Service::Ec2, "TerminateInstances", json!({"InstanceId": [id]}));
        self.client.query(&call.idempotent()).await.map(|_| "is terminated")
    }

    /// Has its scaling group end it, with the group's hooks. Gives `false` if no group will.
    async fn terminate_in_group(&self, id: &str) -> Answer<bool> {
        let look =
            Call::read(Service::AutoScaling, "DescribeAutoScalingInstances", json!({"InstanceIds": [id]}));
        let found = self.client.list(&look, "AutoScalingInstances").await?.pop();
        match found.as_ref().map_or("Detached", |instance| instance.text("LifecycleState")) {
            state if state.contains("Terminat") => return Ok(true),
            state if state.starts_with("Detach") || state.starts_with("Warmed") => return Ok(false),
            _ => {}
        }
        let input = json!({"InstanceId": id, "ShouldDecrementDesiredCapacity": false});
        let call = Call::write(Service::AutoScaling, "TerminateInstanceInAutoScalingGroup", input);
        match self.client.query(&call).await {
            // It has left the group since the look, or the look lagged.
            Err(fault) if fault.code == "ValidationError" && fault.error.contains("not found") => Ok(false),
            answer => answer.map(|_| true),
        }
    }
}

fn state(instance: &Xml) -> &str {
    instance.text("instanceState/name")
}

fn has_ended(instance: &Xml) -> bool {
    matches!(state(instance), "shutting-down" | "terminated")
}

fn tags(instance: &Xml) -> impl Iterator<Item = (&str, &str)> {
    instance.items("tagSet").map(|tag| (tag.text("key"), tag.text("value")))
}

fn member(id: &str, instance: &Xml) -> Member {
    let fields = FIELDS.into_iter().map(|(field, path)| (field.to_owned(), instance.text(path).into()));
    Member { id: id.into(), fields: fields.chain([("tags".into(), tags(instance).collect())]).collect() }
}

/// The loader has checked a group's own spec, but not one from an InfraKit file or a flavor.
fn read_spec(spec: &Value) -> Answer<Launch> {
    let refuse = |cause: &str| Fault::failed(format!("the spec is not one for EC2: {cause}"));
    let launch = Launch::deserialize(spec).map_err(|error| refuse(&error.to_string()))?;
    launch.flaw().map_or(Ok(launch), |[_, fault, remedy]| Err(refuse(&format!("{fault}; {remedy}"))))
}

fn launch_input(blueprint: &Blueprint) -> Answer<Value> {
    let spec = read_spec(&blueprint.spec)?;
    let init = blueprint.init.as_ref().filter(|init| !init.is_empty());
    if !blueprint.attachments.is_empty() || init.is_some() && spec.user_data.is_some() {
        return Err(Fault::failed(
            "EC2 takes no attachments from a flavor, nor its script beside `user_data`",
        ));
    }
    let tags: BTreeMap<_, _> = spec.tags.iter().chain(&blueprint.tags).collect();
    let tags = Vec::from_iter(tags.iter().map(|(name, value)| json!({"Key": name, "Value": value})));
    let template = spec
        .launch_template
        .map(|it| json!({"LaunchTemplateName": it.name, "LaunchTemplateId": it.id, "Version": it.version}));
    let profile = spec.instance_profile.map(|profile| match profile.starts_with("arn:") {
        true => json!({"Arn": profile}),
        false => json!({"Name": profile}),
    });
    Ok(json!({
        "MinCount": 1,
        "MaxCount": 1,
        "LaunchTemplate": template,
        "ImageId": spec.image,
        "InstanceType": spec.instance_type,
        "SubnetId": spec.subnet,
        "SecurityGroupId": spec.security_groups,
        "KeyName": spec.key_name,
        "IamInstanceProfile": profile,
        "UserData": init.or(spec.user_data.as_ref()).map(|text| BASE64.encode(text.as_bytes())),
        "TagSpecification": [{"ResourceType": "instance", "Tag": tags}],
    }))
}
