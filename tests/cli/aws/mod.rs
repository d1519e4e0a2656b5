//! The `ec2` and `elb` providers against moto, under the documented IAM policy, and judged through boto3.

mod access;
mod groups;
mod members;
mod targets;

use std::ops::Deref;

use serde_json::{Value, json};

use crate::harness::*;

/// A group of two, which takes its image from `--set`.
const GROUP: &str = r#"
    kind: rolling-update
    params: {image: null}
    group:
      size: 2
      spec: {image: "{{ params.image }}", instance_type: t3.micro}
      provider: {ec2: {}, retry: {attempts: 3, backoff: 100ms}}
    budget: {max_surge: 1}
"#;

/// A bed with an account of its own.
pub struct Cloud {
    bed: Bed,
    pub aws: Aws,
}

impl Deref for Cloud {
    type Target = Bed;

    fn deref(&self) -> &Bed {
        &self.bed
    }
}

impl Cloud {
    /// Its `web.yaml` is [`GROUP`].
    pub fn new() -> Self {
        let (bed, aws) = (Bed::new(), Aws::new());
        aws.admit(&bed);
        let policy: Value = serde_json::from_str(include_str!("../../../examples/aws/policy.json")).unwrap();
        let statements = policy["Statement"].as_array().unwrap();
        aws.set(
            "policy",
            statements.iter().flat_map(|it| it["Action"].as_array().unwrap()).cloned().collect(),
        );
        bed.write("web.yaml", GROUP);
        Self { bed, aws }
    }

    /// The arguments that run `web.yaml` with one of the account's images.
    fn web(&self, image: usize) -> String {
        format!("run web.yaml --set image={}", self.aws.images[image])
    }

    /// The ids of the live instances, sorted.
    pub fn ids(&self) -> Vec<String> {
        sorted(&self.aws.instances().into(), "InstanceId")
    }

    /// The live instances, each as its group and the number of its image, such as `"web 0, web 1"`.
    fn fleet(&self) -> String {
        let describe = |instance: &Value| {
            let image = self.aws.images.iter().position(|image| instance["ImageId"] == **image).unwrap();
            format!("{} {image}", tag(instance, "rollbook.group"))
        };
        let mut fleet: Vec<_> = self.aws.instances().iter().map(describe).collect();
        fleet.sort();
        fleet.join(", ")
    }

    /// How many instances there have ever been.
    fn launched(&self) -> usize {
        self.aws.ask("ec2", "describe_instances", json!({}))["Reservations"].as_array().unwrap().len()
    }

    /// Launches an instance with this `role` tag.
    pub fn launch(&self, role: &str) -> String {
        let tags = json!([{"ResourceType": "instance", "Tags": [{"Key": "role", "Value": role}]}]);
        let input = json!({
            "ImageId": self.aws.images[0], "InstanceType": "t3.micro", "MinCount": 1, "MaxCount": 1,
            "TagSpecifications": tags,
        });
        text(&self.aws.ask("ec2", "run_instances", input)["Instances"][0]["InstanceId"]).into()
    }

    /// Makes the launch template `base`, of the first image.
    fn template(&self) {
        let data = json!({"ImageId": self.aws.images[0], "InstanceType": "t3.small"});
        let template = json!({"LaunchTemplateName": "base", "LaunchTemplateData": data});
        self.aws.ask("ec2", "create_launch_template", template);
    }

    /// Makes the scaling group `pool`.
    pub fn scaling_group(&self, size: usize) {
        self.template();
        let group = json!({
            "AutoScalingGroupName": "pool", "MinSize": 0, "MaxSize": 9, "DesiredCapacity": size,
            "LaunchTemplate": {"LaunchTemplateName": "base", "Version": "1"},
            "VPCZoneIdentifier": self.aws.subnets[0],
        });
        self.aws.ask("autoscaling", "create_auto_scaling_group", group);
    }

    /// The ids of the instances of `pool`, sorted.
    pub fn pooled(&self) -> Vec<String> {
        let groups = self.aws.ask("autoscaling", "describe_auto_scaling_groups", json!({}));
        sorted(&groups["AutoScalingGroups"][0]["Instances"], "InstanceId")
    }

    /// Starts the program, and kills it once a call is held up.
    fn kill_at(&self, arguments: &str, mishap: Mishap, calls: &str, skip: usize) {
        self.aws.inject(mishap, calls, skip, 1);
        let engine = self.spawn(arguments);
        self.aws.await_mishap();
        engine.kill();
        self.aws.heal();
    }
}

fn sorted(list: &Value, field: &str) -> Vec<String> {
    let mut texts: Vec<_> = column(list, field).into_iter().map(String::from).collect();
    texts.sort();
    texts
}

fn tag<'a>(instance: &'a Value, key: &str) -> &'a str {
    let mut tags = instance["Tags"].as_array().into_iter().flatten();
    tags.find(|tag| tag["Key"] == key).map_or("", |tag| text(&tag["Value"]))
}
