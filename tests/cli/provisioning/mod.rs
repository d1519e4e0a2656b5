//! `InstanceGroup`s on an emulated AWS account, judged through boto3.

mod cluster;
mod controller;
mod faults;
mod fleet;
mod images;
mod lifecycle;
mod managed;
mod nodes;
mod roles;
mod upgrades;

use std::{collections::BTreeMap, ops::Deref};

use serde_json::{Value, json};

use crate::harness::*;

/// An account with the cluster `prod`, and a bed that reaches it with only the documented rights.
struct Account {
    aws: Aws,
    bed: Bed,
}

impl Deref for Account {
    type Target = Bed;

    fn deref(&self) -> &Bed {
        &self.bed
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn sorted<'a>(items: &'a Value, field: &str) -> Vec<&'a str> {
    let mut texts = column(items, field);
    texts.sort_unstable();
    texts
}

fn tags(resource: &Value) -> BTreeMap<&str, &str> {
    list(&resource["Tags"]).iter().map(|tag| (text(&tag["Key"]), text(&tag["Value"]))).collect()
}

/// Sets the fields of `patch` in `target`, at any depth. A null takes one away.
fn merge(target: &mut Value, patch: Value) {
    match (target.as_object_mut(), patch) {
        (Some(fields), Value::Object(patch)) => {
            for (key, value) in patch {
                merge(fields.entry(key).or_insert(Value::Null), value);
            }
            fields.retain(|_, value| !value.is_null());
        }
        (_, patch) => *target = patch,
    }
}

impl Account {
    fn new() -> Self {
        let (aws, bed) = (Aws::new(), Bed::new());
        aws.admit(&bed);
        aws.create_cluster("prod", "1.31");
        let policy = std::fs::read(format!("{CHECKOUT}/examples/aws/provisioning-policy.json")).unwrap();
        let policy: Value = serde_json::from_slice(&policy).unwrap();
        let actions = list(&policy["Statement"]).iter().flat_map(|statement| list(&statement["Action"]));
        aws.set("policy", actions.cloned().collect());
        Self { aws, bed }
    }

    /// The same, with `web.yaml` for two instances of the first image, which have no cluster to join.
    fn with_web() -> Self {
        let account = Self::new();
        account.define("shop", "web");
        account
    }

    fn define(&self, namespace: &str, name: &str) {
        let configuration = json!({
            "clusterName": "prod",
            "subnets": self.aws.subnets,
            "securityGroups": ["nodes"],
            "instanceType": "m5.large",
            "image": self.aws.images[0],
        });
        let eks = json!({"minSize": 2, "maxSize": 4, "configuration": configuration});
        self.define_as(namespace, name, json!({"provisioner": "eks", "eks": eks}));
        self.always_set(&format!("{name}.yaml"), Some("no_cluster=true"));
    }

    fn define_as(&self, namespace: &str, name: &str, spec: Value) {
        let group = json!({
            "apiVersion": "instancemgr.keikoproj.io/v1alpha1",
            "kind": "InstanceGroup",
            "metadata": {"name": name, "namespace": namespace},
            "spec": spec,
        });
        self.write(&format!("{name}.yaml"), &group.to_string());
    }

    fn edit(&self, patch: Value) {
        let mut group = serde_json::from_str(&self.read("web.yaml")).unwrap();
        merge(&mut group, patch);
        self.write("web.yaml", &group.to_string());
    }

    fn configure(&self, patch: Value) {
        self.edit(json!({"spec": {"eks": {"configuration": patch}}}));
    }

    fn use_image(&self, number: usize) {
        self.configure(json!({"image": self.aws.images[number]}));
    }

    fn resize(&self, least: usize, most: usize) {
        self.edit(json!({"spec": {"eks": {"minSize": least, "maxSize": most}}}));
    }

    /// Makes an image, and gives its id.
    fn register(&self, name: &str) -> String {
        text(&self.aws.ask("ec2", "register_image", json!({"Name": name}))["ImageId"]).into()
    }

    /// Makes a role and an instance profile of this name, and gives the role's ARN.
    fn plant_role(&self, name: &str) -> String {
        let role =
            self.aws.ask("iam", "create_role", json!({"RoleName": name, "AssumeRolePolicyDocument": "{}"}));
        self.aws.ask("iam", "create_instance_profile", json!({"InstanceProfileName": name}));
        self.aws.ask(
            "iam",
            "add_role_to_instance_profile",
            json!({"InstanceProfileName": name, "RoleName": name}),
        );
        text(&role["Role"]["Arn"]).into()
    }

    /// Gives `web` each thing that hangs on a scaling group.
    fn furnish(&self) {
        self.edit(json!({"spec": {"eks": {"warmPool": {"minSize": 1, "maxSize": 3}}}}));
        self.configure(json!({
            "suspendProcesses": ["AZRebalance", "ScheduledActions"],
            "metricsCollection": ["GroupMinSize", "GroupMaxSize"],
            "lifecycleHooks": [{"name": "goodbye", "lifecycle": "Terminate"}],
            "tags": [{"key": "team", "value": "shop"}],
        }));
    }

    /// Makes a scaling group of the second image from the template `old`, with or without the tags of `web`.
    fn plant_scaling_group(&self, name: &str, is_tagged: bool) {
        let data = json!({"ImageId": self.aws.images[1], "InstanceType": "m5.large"});
        self.aws.ask(
            "ec2",
            "create_launch_template",
            json!({"LaunchTemplateName": "old", "LaunchTemplateData": data}),
        );
        let tag = |(key, value)| json!({"Key": format!("instancegroups.keikoproj.io/{key}"), "Value": value});
        let tags = [("ClusterName", "prod"), ("Namespace", "shop"), ("InstanceGroup", "web")].map(tag);
        let group = json!({
            "AutoScalingGroupName": name,
            "MinSize": 2,
            "MaxSize": 4,
            "LaunchTemplate": {"LaunchTemplateName": "old", "Version": "$Latest"},
            "VPCZoneIdentifier": self.aws.subnets.join(","),
            "Tags": if is_tagged { &tags[..] } else { &[] },
        });
        self.aws.ask("autoscaling", "create_auto_scaling_group", group);
    }

    /// The writes that a command makes, without their services.
    #[track_caller]
    fn writes_of(&self, arguments: &str) -> Vec<String> {
        self.aws.forget_calls();
        self.ok(arguments);
        self.writes()
    }

    /// Rolls a run back, and gives the writes of that.
    #[track_caller]
    fn roll_back(&self, run: &str) -> Vec<String> {
        self.aws.forget_calls();
        self.ok(&format!("rollback {run} --yes"));
        self.exits(1, &format!("resume {run}")).says("rolled-back");
        self.writes()
    }

    fn writes(&self) -> Vec<String> {
        self.aws.writes().iter().map(|action| action.split_once(':').unwrap().1.into()).collect()
    }

    fn groups(&self) -> Value {
        self.aws.ask("autoscaling", "describe_auto_scaling_groups", json!({}))["AutoScalingGroups"].take()
    }

    #[track_caller]
    fn group(&self) -> Value {
        let mut groups = self.groups();
        assert_eq!(list(&groups).len(), 1);
        groups[0].take()
    }

    fn versions(&self) -> Value {
        let input = json!({"LaunchTemplateName": "prod-shop-web"});
        self.aws.ask("ec2", "describe_launch_template_versions", input)["LaunchTemplateVersions"].take()
    }

    fn instance_ids(&self) -> Vec<String> {
        sorted(&self.aws.instances().into(), "InstanceId").into_iter().map(Into::into).collect()
    }

    /// The number of each instance's image, from the lowest.
    fn images(&self) -> Vec<usize> {
        let number = |it: &Value| self.aws.images.iter().position(|image| it["ImageId"] == **image).unwrap();
        let mut numbers: Vec<usize> = self.aws.instances().iter().map(number).collect();
        numbers.sort_unstable();
        numbers
    }

    /// All that a group could have made, each as a word for its type and its name.
    fn inventory(&self) -> Vec<String> {
        let listings = [
            ("role", "iam", "list_roles", "Roles", "RoleName"),
            ("profile", "iam", "list_instance_profiles", "InstanceProfiles", "InstanceProfileName"),
            ("template", "ec2", "describe_launch_templates", "LaunchTemplates", "LaunchTemplateName"),
            (
                "group",
                "autoscaling",
                "describe_auto_scaling_groups",
                "AutoScalingGroups",
                "AutoScalingGroupName",
            ),
        ];
        let mut found = Vec::new();
        for (word, service, operation, list, field) in listings {
            let listing = self.aws.ask(service, operation, json!({}));
            found.extend(sorted(&listing[list], field).iter().map(|name| format!("{word} {name}")));
        }
        found.extend(self.aws.instances().iter().map(|_| "instance".to_owned()));
        found
    }

    #[track_caller]
    fn assert_one_of_each(&self) {
        let named = ["role", "profile", "template", "group"].map(|word| format!("{word} prod-shop-web"));
        assert_eq!(self.inventory(), [&named[..], &["instance".into(), "instance".into()]].concat());
    }

    #[track_caller]
    fn assert_empty(&self) {
        assert_eq!(self.inventory(), [""; 0]);
    }

    #[track_caller]
    fn state(&self, run: &str) -> String {
        text(&self.status(run)["provisioning"]).into()
    }
}
