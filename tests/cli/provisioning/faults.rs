//! Crashes, lost replies, throttling, pages and lag; and groups whose names are close.

use super::*;

impl Account {
    /// Kills rollbook in each of these writes in turn, and resumes it.
    #[track_caller]
    fn crash_in(&self, writes: &[String], mishap: Mishap, command: &str) {
        let mut arguments = command;
        for (place, action) in writes.iter().enumerate() {
            // A resumed step makes its earlier writes again, but for a termination that has arrived.
            let is_repeated = !(action.starts_with("Terminate") && matches!(mishap, Mishap::HoldReply));
            let skip = writes[..place].iter().filter(|earlier| is_repeated && *earlier == action).count();
            self.aws.inject(mishap, &format!("*:{action}"), skip, 1);
            let process = self.spawn(arguments);
            until(action, || self.aws.mishaps() > 0);
            process.kill();
            self.aws.heal();
            arguments = "resume web";
        }
        self.ok(arguments);
    }

    /// Creates, updates and destroys a group, with a crash in each write that an undisturbed twin makes.
    fn crash_throughout(&self, mishap: Mishap) {
        let twin = Self::with_web();
        let crash = |command| self.crash_in(&twin.writes_of(command), mishap, command);
        [self, &twin].into_iter().for_each(Self::furnish);
        crash("run web.yaml");
        self.assert_one_of_each();
        [self, &twin].into_iter().for_each(|account| account.use_image(1));
        crash("run web.yaml");
        self.assert_one_of_each();
        assert_eq!((self.images(), list(&self.versions()).len()), (vec![1, 1], 2));
        let launched = self.aws.ask("ec2", "describe_instances", json!({}));
        assert_eq!(list(&launched["Reservations"]).iter().flat_map(|it| list(&it["Instances"])).count(), 4);
        assert_eq!(self.writes_of("run web.yaml"), [""; 0]);
        crash("destroy web.yaml --yes");
        self.assert_empty();
    }
}

#[test]
#[ignore = "needs moto"]
fn a_crash_after_each_write_leaves_one_of_each_resource_though_reads_lag_and_come_in_pages() {
    let account = Account::with_web();
    account.aws.set("lag", json!(2));
    account.aws.set("page_size", json!(1));
    account.crash_throughout(Mishap::HoldReply);
}

#[test]
#[ignore = "needs moto"]
fn a_crash_before_each_write_arrives_leaves_one_of_each_resource() {
    Account::with_web().crash_throughout(Mishap::HoldRequest);
}

#[test]
#[ignore = "needs moto"]
fn throttling_and_a_lost_reply_to_each_kind_of_write_need_no_person() {
    let account = Account::with_web();
    account.aws.set("lag", json!(1));
    let lost = [
        "CreateRole",
        "AddRoleTo*",
        "CreateLaunchTemplate",
        "CreateAuto*",
        "*TemplateVersion",
        "Terminate*",
        "DeleteRole",
    ];
    lost.iter().for_each(|action| account.aws.inject(Mishap::DropReply, &format!("*:{action}"), 0, 1));
    let throttled = ["iam:GetRole", "ec2:Describe*", "iam:Attach*"];
    throttled.iter().for_each(|actions| account.aws.inject(Mishap::Throttle, actions, 1, 2));
    account.aws.inject(Mishap::DropRequest, "*:Modify*", 0, 1);
    account.ok("run web.yaml");
    account.use_image(1);
    account.ok("run web.yaml");
    account.assert_one_of_each();
    assert_eq!((account.images(), list(&account.versions()).len()), (vec![1, 1], 2));
    account.ok("destroy web.yaml --yes");
    account.assert_empty();
    assert_eq!(account.aws.mishaps(), 14);
}

#[test]
#[ignore = "needs moto"]
fn a_profile_that_is_slow_to_be_known_and_a_group_that_is_slow_to_go_are_waited_for() {
    let account = Account::with_web();
    account.aws.set("slow", json!(true));
    let writes = account.writes_of("run web.yaml");
    assert_eq!(writes.iter().filter(|action| *action == "CreateAutoScalingGroup").count(), 3);
    account.aws.inject(Mishap::HoldRequest, "ec2:DeleteLaunchTemplate", 0, 1);
    let process = account.spawn("destroy web.yaml --yes");
    account.aws.await_mishap();
    assert_eq!(account.instance_ids(), [""; 0]);
    account.aws.heal();
    process.exits(0);
    account.assert_empty();
}

#[test]
#[ignore = "needs moto"]
fn a_version_that_cannot_launch_stops_the_run_before_any_instance_goes() {
    let account = Account::with_web();
    account.ok("run web.yaml");
    let before = account.instance_ids();
    account.use_image(1);
    account.aws.inject(Mishap::Fail(400, "ValidationError"), "autoscaling:Update*", 0, Aws::ALWAYS);
    account.exits(3, "run web.yaml").says("step scaling-group failed").says("is its default again");
    let templates = account.aws.ask("ec2", "describe_launch_templates", json!({}));
    assert_eq!(templates["LaunchTemplates"][0]["DefaultVersionNumber"], 1);
    assert_eq!(account.roll_back("web"), ["ModifyLaunchTemplate", "DeleteLaunchTemplateVersions"]);
    assert_eq!(account.instance_ids(), before);
}

#[test]
#[ignore = "needs moto"]
fn a_creation_that_got_only_so_far_is_taken_back_whole() {
    let account = Account::with_web();
    account.furnish();
    for (action, is_rolled_back) in [
        ("iam:AttachRolePolicy", true),
        ("iam:AddRoleToInstanceProfile", true),
        ("autoscaling:PutWarmPool", true),
        ("iam:AddRoleToInstanceProfile", false),
        ("autoscaling:CreateAutoScalingGroup", false),
    ] {
        account.aws.inject(Mishap::Deny, action, 0, 1);
        account.exits(3, "run web.yaml").says(action);
        account.aws.heal();
        if is_rolled_back {
            account.roll_back("web");
        } else {
            account.ok("destroy web.yaml --yes --supersede");
        }
        account.assert_empty();
    }
}

#[test]
#[ignore = "needs moto"]
fn a_rollback_after_a_crash_removes_a_group_that_no_read_has_shown_yet() {
    let account = Account::with_web();
    account.aws.set("lag", json!(3));
    account.aws.inject(Mishap::HoldReply, "autoscaling:CreateAutoScalingGroup", 0, 1);
    let process = account.spawn("run web.yaml");
    account.aws.await_mishap();
    process.kill();
    account.aws.heal();
    account.roll_back("web");
    account.assert_empty();
}

#[test]
#[ignore = "needs moto"]
fn a_scaling_group_that_the_survey_missed_is_neither_taken_for_new_nor_rolled_back() {
    let account = Account::with_web();
    account.aws.inject(Mishap::HoldReply, "ec2:CreateLaunchTemplate", 0, 1);
    let process = account.spawn("run web.yaml");
    account.aws.await_mishap();
    account.plant_scaling_group("prod-shop-web", true);
    account.aws.heal();
    process.exits(3).says("scaling group prod-shop-web did not exist when this run planned its changes");
    account.roll_back("web");
    assert_eq!(account.inventory(), ["template old", "group prod-shop-web", "instance", "instance"]);
}

#[test]
#[ignore = "needs moto"]
fn a_run_that_is_resumed_in_another_account_waits_and_writes_nothing_there() {
    let account = Account::with_web();
    account.aws.inject(Mishap::HoldReply, "iam:CreateRole", 0, 1);
    let process = account.spawn("run web.yaml");
    account.aws.await_mishap();
    process.kill();
    account.aws.heal();
    account.aws.forget_calls();
    account.aws.use_keys(&account, None);
    account.exits(3, "resume web").says(&account.aws.account);
    assert_eq!(account.writes(), [""; 0]);
    account.aws.use_keys(&account, Some(&account.aws.account));
    account.ok("resume web");
    account.assert_one_of_each();
}

#[test]
#[ignore = "needs moto"]
fn groups_whose_names_overlap_never_touch_each_other() {
    let account = Account::with_web();
    let others = [("shop", "web-2"), ("shop-web", "2")];
    account.ok("run web.yaml");
    for (namespace, name) in others {
        account.define(namespace, name);
        account.ok(&format!("run {name}.yaml"));
    }
    assert_eq!(account.inventory().len(), 3 * 6);
    let of_others = || {
        let groups = account.groups();
        Value::from_iter(
            list(&groups).iter().filter(|it| it["AutoScalingGroupName"] != "prod-shop-web").cloned(),
        )
    };
    let before = of_others();

    account.aws.forget_calls();
    account.use_image(1);
    account.ok("run web.yaml");
    account.ok("destroy web.yaml --yes");
    assert_eq!((of_others(), account.images()), (before, vec![0; 4]));
    assert!(
        account
            .aws
            .calls()
            .iter()
            .all(|call| call["is_write"] == false || !call.to_string().contains("web-2"))
    );

    account.ok("destroy web-2.yaml --yes");
    assert_eq!(account.inventory().len(), 6);
    assert_eq!(account.writes_of("run 2.yaml"), [""; 0]);
    account.ok("destroy 2.yaml --yes");
    account.assert_empty();
}

#[test]
#[ignore = "needs moto"]
fn what_has_the_name_and_lacks_the_tags_is_never_changed_or_removed() {
    let account = Account::with_web();
    let (aws, name) = (&account.aws, "prod-shop-web");
    aws.inject(Mishap::HoldRequest, "iam:CreateRole", 0, 1);
    let process = account.spawn("run web.yaml");
    aws.await_mishap();
    aws.ask("iam", "create_role", json!({"RoleName": name, "AssumeRolePolicyDocument": "{}"}));
    aws.heal();
    process.exits(3).says("role prod-shop-web lacks the tags of prod/shop/web");
    assert_eq!(account.roll_back("web"), [""; 0]);

    account.plant_scaling_group(name, false);
    account
        .exits(1, "run web.yaml")
        .says("the scaling group prod-shop-web exists, and lacks this group's tags");
    account
        .exits(1, "destroy web.yaml --yes")
        .says("prod-shop-web and the resources that it may use are not deleted")
        .omits("Deleted");
    assert_eq!(aws.writes(), [""; 0]);
}

#[test]
#[ignore = "needs moto"]
fn a_scaling_group_that_has_lost_a_tag_keeps_its_launch_template() {
    let account = Account::with_web();
    account.ok("run web.yaml");
    let key = "instancegroups.keikoproj.io/InstanceGroup";
    let tag = json!({"ResourceId": "prod-shop-web", "ResourceType": "auto-scaling-group", "Key": key});
    account.aws.ask("autoscaling", "delete_tags", json!({"Tags": [tag]}));
    account.exits(1, "destroy web.yaml --yes").says("and the resources that it may use are not deleted");
    account.assert_one_of_each();
}
