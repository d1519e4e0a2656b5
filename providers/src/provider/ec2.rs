//! EC2 instances as members.

use data_encoding::BASE64;
use rollbook_workflows::aws::{self, Launch, STATE_FILTER};

use super::contract::{self, NewMember, Provider};
use crate::{
    aws::{ApiCall, AwsError, Client, Delivery, Poller, Result, Service, Xml, limits, none_if},
    prelude::*,
};

/// The states that are listed. They include `stopped`, or a group would leave stopped instances behind.
const ALIVE: [&str; 4] = ["pending", "running", "stopping", "stopped"];

const SCALING_GROUP_TAG: &str = "aws:autoscaling:groupName";

/// Each field of a member, and its path in EC2's description of an instance.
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
    async fn validate(&self, spec: &Value) -> contract::Result<()> {
        Ok(read_spec(spec).map(drop)?)
    }

    async fn list(&self, tags: &Tags) -> contract::Result<Vec<Member>> {
        self.context.on_aws(self.members(tags)).await
    }

    async fn create(&self, new: &NewMember<'_>) -> contract::Result<Output> {
        let work = async {
            let id = self.launch(new).await?;
            self.await_running(&id).await.map(|()| self.context.output(&id))
        };
        self.context.on_aws(work).await
    }

    async fn destroy(&self, member: &Member, _is_replaced: bool) -> contract::Result<Output> {
        let what = self.context.on_aws(self.terminate(&member.id)).await?;
        Ok(self.context.output(&format!("{} {what}\n", member.id)))
    }
}

impl<'a> Ec2<'a> {
    pub fn new(def: &'a aws::Ec2, context: Context<'a>) -> Self {
        Self { def, client: context.aws_client(&def.access), context }
    }

    /// Returns `None` for an unknown id. EC2 does not know an instance just after its launch, nor from about
    /// an hour after its termination.
    async fn instance(&self, id: &str) -> Result<Option<Xml>> {
        let found =
            none_if("InvalidInstanceID.NotFound", self.client.instances(json!({"InstanceId": [id]})).await)?;
        Ok(found.into_iter().flatten().find(|instance| instance.text("instanceId") == id))
    }

    async fn members(&self, tags: &Tags) -> Result<Vec<Member>> {
        let mut filters = self.def.filters.clone();
        filters.entry(STATE_FILTER.into()).or_insert_with(|| ALIVE.map(String::from).into());
        filters.extend(tags.iter().map(|(name, value)| (format!("tag:{name}"), vec![value.clone()])));
        let mut in_service = None;
        if let Some(group) = &self.def.scaling_group {
            filters.insert(format!("tag:{SCALING_GROUP_TAG}"), vec![group.clone()]);
            in_service = Some(self.in_service(group).await?);
        }
        let filters = filters.iter().map(|(name, values)| json!({"Name": name, "Value": values}));
        let input = json!({"Filter": Vec::from_iter(filters), "MaxResults": limits::INSTANCES_PER_PAGE});
        // An instance can be on two pages of a listing that changed while it was read.
        let mut members = BTreeMap::new();
        for instance in self.client.instances(input).await? {
            let id = instance.required("instanceId")?;
            if in_service.as_ref().is_none_or(|ids| ids.contains(id)) {
                members.insert(id.to_owned(), member(id, &instance));
            }
        }
        Ok(members.into_values().collect())
    }

    async fn in_service(&self, name: &str) -> Result<BTreeSet<String>> {
        let Some(group) = self.client.scaling_groups(json!({"AutoScalingGroupNames": [name]})).await?.pop()
        else {
            let account = self.client.account().await?;
            return Err(format!("there is no scaling group `{name}` in {account}").into());
        };
        let serving = group.items("Instances").filter(|it| it.text("LifecycleState") == "InService");
        Ok(serving.map(|instance| instance.text("InstanceId").into()).collect())
    }

    /// Returns the id of the one instance for this key, and launches the instance if needed.
    ///
    /// A client token stays bound to its instance even after termination. So each key has a series of tokens,
    /// and the next is used only once EC2 says that the previous token's instance has ended.
    async fn launch(&self, new: &NewMember<'_>) -> Result<String> {
        let mut input = launch_input(new)?;
        for number in 1..=limits::LAUNCHES_PER_KEY {
            input["ClientToken"] = format!("{}-{number}", new.key).into();
            let call = ApiCall::write(Service::Ec2, "RunInstances", input.clone()).idempotent();
            if let Some(reply) = none_if("IdempotentInstanceTerminated", self.client.query(&call).await)?
                && !reply.items("instancesSet").any(has_ended)
            {
                return Ok(reply.required("instancesSet/item/instanceId")?.into());
            }
        }
        Err("every instance that this step launched has been terminated; start a new run".into())
    }

    /// Waits for the instance to run. Until then it has no public address, no load balancer accepts it, and
    /// it may still fail to start.
    async fn await_running(&self, id: &str) -> Result<()> {
        let limit = self.context.request.timeout;
        let mut poller = Poller::new(limit);
        while poller.wait().await {
            match self.instance(id).await.map_err(|error| error.with_delivery(Delivery::Unknown))? {
                Some(instance) if has_ended(&instance) => {
                    let cause = instance.get("stateReason/message").map_or("no cause", |it| it.text(""));
                    return Err(format!("{id} was terminated while it was starting: {cause}").into());
                }
                Some(instance) if state(&instance) != "pending" => return Ok(()),
                _ => {}
            }
        }
        Err(AwsError::failed(format!("{id} is not running after {limit}")).with_delivery(Delivery::Unknown))
    }

    /// Reads the instance's state first, and so is safe to repeat. Returns words that say what happened.
    async fn terminate(&self, id: &str) -> Result<&'static str> {
        // An unknown instance does not count as terminated, because the account or region may be the wrong
        // one.
        let Some(instance) = self.instance(id).await? else {
            let account = self.client.account().await?;
            return Err(format!("EC2 knows no instance {id} in {account}").into());
        };
        if has_ended(&instance) {
            return Ok("was terminated already");
        }
        if tags(&instance).any(|(name, _)| name == SCALING_GROUP_TAG) && self.terminate_in_group(id).await? {
            return Ok("is being replaced by its scaling group");
        }
        let call = ApiCall::write(Service::Ec2, "TerminateInstances", json!({"InstanceId": [id]}));
        self.client.query(&call.idempotent()).await.map(|_| "is terminated")
    }

    /// Terminates the instance through its scaling group, so that the group's hooks run. Returns `false` if
    /// the instance is no longer in a group.
    async fn terminate_in_group(&self, id: &str) -> Result<bool> {
        let input = json!({"InstanceIds": [id]});
        let call = ApiCall::read(Service::AutoScaling, "DescribeAutoScalingInstances", input);
        let found = self.client.list(&call, "AutoScalingInstances").await?.pop();
        match found.as_ref().map_or("Detached", |instance| instance.text("LifecycleState")) {
            state if state.contains("Terminat") => return Ok(true),
            state if state.starts_with("Detach") || state.starts_with("Warmed") => return Ok(false),
            _ => {}
        }
        let input = json!({"InstanceId": id, "ShouldDecrementDesiredCapacity": false});
        let call = ApiCall::write(Service::AutoScaling, "TerminateInstanceInAutoScalingGroup", input);
        match self.client.query(&call).await {
            // The instance has left the group since the read, or the read was stale.
            Err(error) if error.code == "ValidationError" && error.message.contains("not found") => Ok(false),
            result => result.map(|_| true),
        }
    }
}

fn state(instance: &Xml) -> &str {
    instance.text("instanceState/name")
}

/// Whether an instance is terminated, or on its way there.
pub(crate) fn has_ended(instance: &Xml) -> bool {
    matches!(state(instance), "shutting-down" | "terminated")
}

fn tags(instance: &Xml) -> impl Iterator<Item = (&str, &str)> {
    instance.items("tagSet").map(|tag| (tag.text("key"), tag.text("value")))
}

fn member(id: &str, instance: &Xml) -> Member {
    let fields = FIELDS.into_iter().map(|(field, path)| (field.to_owned(), instance.text(path).into()));
    Member { id: id.into(), fields: fields.chain([("tags".into(), tags(instance).collect())]).collect() }
}

/// Validates the spec. The loader has checked a group's own spec, but not one from an InfraKit file or a
/// flavor.
fn read_spec(spec: &Value) -> Result<Launch> {
    let refuse = |cause: &str| AwsError::failed(format!("the spec is not one for EC2: {cause}"));
    let launch = Launch::deserialize(spec).map_err(|error| refuse(&error.to_string()))?;
    launch.flaw().map_or(Ok(launch), |[_, error, remedy]| Err(refuse(&format!("{error}; {remedy}"))))
}

fn launch_input(new: &NewMember) -> Result<Value> {
    let spec = read_spec(&new.spec)?;
    let init = new.init.as_ref().filter(|init| !init.is_empty());
    if !new.attachments.is_empty() || init.is_some() && spec.user_data.is_some() {
        return Err(
            "EC2 cannot use a flavor's attachments, or its init script together with `user_data`".into()
        );
    }
    let tags: BTreeMap<_, _> = spec.tags.iter().chain(&new.tags).collect();
    let tags = Vec::from_iter(tags.iter().map(|(name, value)| json!({"Key": name, "Value": value})));
    let template = spec
        .launch_template
        .map(|it| json!({"LaunchTemplateName": it.name, "LaunchTemplateId": it.id, "Version": it.version}));
    let profile_field = |profile: &str| if profile.starts_with("arn:") { "Arn" } else { "Name" };
    let profile = spec.instance_profile.map(|profile| json!({profile_field(&profile): profile}));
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
