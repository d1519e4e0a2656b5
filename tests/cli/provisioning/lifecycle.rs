//! Creating a scaling group, running it again, and taking it back.

use super::*;

const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";

#[test]
#[ignore = "needs moto"]
fn a_group_is_created_as_defined_then_left_alone_and_destroyed_to_the_last_resource() {
    let account = Account::with_web();
    account.furnish();
    account.configure(json!({"volumes": [{"name": "/dev/xvda", "type": "gp3", "size": 50}]}));
    assert_eq!(account.writes_of("plan web.yaml"), [""; 0]);
    account.ok("plan web.yaml").says("create scaling group prod-shop-web").says("no_cluster is set");
    account.ok("run web.yaml").says("succeeded (Ready)").says("is not mapped in aws-auth");
    account.assert_one_of_each();

    let (group, named) = (account.group(), json!({"AutoScalingGroupName": "prod-shop-web"}));
    assert_eq!([&group["MinSize"], &group["DesiredCapacity"], &group["MaxSize"]], [2, 2, 4]);
    assert_eq!(sorted(&group["SuspendedProcesses"], "ProcessName"), ["AZRebalance", "ScheduledActions"]);
    assert_eq!(sorted(&group["EnabledMetrics"], "Metric"), ["GroupMaxSize", "GroupMinSize"]);
    let hooks = account.aws.ask("autoscaling", "describe_lifecycle_hooks", named.clone());
    assert_eq!(column(&hooks["LifecycleHooks"], "LifecycleHookName"), ["goodbye"]);
    assert_eq!(
        account.aws.ask("autoscaling", "describe_warm_pool", named)["WarmPoolConfiguration"]["MinSize"],
        1
    );
    let instance = &account.aws.instances()[0];
    assert_eq!((tags(instance)["team"], tags(instance)["KubernetesCluster"]), ("shop", "prod"));
    assert_eq!(tags(instance)["kubernetes.io/cluster/prod"], "owned");
    let data = &account.versions()[0]["LaunchTemplateData"];
    assert_eq!(data["SecurityGroupIds"], json!([account.aws.security_group]));
    assert_eq!(data["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"], 50);
    assert_eq!(data["IamInstanceProfile"]["Name"], "prod-shop-web");
    let policies =
        account.aws.ask("iam", "list_attached_role_policies", json!({"RoleName": "prod-shop-web"}));
    assert_eq!(list(&policies["AttachedPolicies"]).len(), 3);

    assert_eq!(account.writes_of("run web.yaml"), [""; 0]);
    let mut removals = account.writes_of("destroy web.yaml --yes");
    removals.retain(|action| action.starts_with("Delete"));
    let order =
        ["WarmPool", "LifecycleHook", "AutoScalingGroup", "LaunchTemplate", "InstanceProfile", "Role"];
    assert_eq!(removals, order.map(|what| format!("Delete{what}")));
    account.assert_empty();
    assert_eq!(account.state("web"), "Deleted");
    assert_eq!(account.writes_of("destroy web.yaml --yes"), [""; 0]);
}

#[test]
#[ignore = "needs moto"]
fn a_new_image_rolls_the_instances_unless_upgrades_are_locked_and_old_versions_go() {
    let account = Account::with_web();
    let lock =
        |value: &str| json!({"metadata": {"annotations": {"instancemgr.keikoproj.io/lock-upgrades": value}}});
    account.ok("run web.yaml");
    account.use_image(1);
    let plan = account.json("plan web.yaml");
    assert_eq!(list(&plan["rollouts"][0]["order"]).len(), 2);
    let writes = [
        "CreateLaunchTemplateVersion",
        "ModifyLaunchTemplate",
        "UpdateAutoScalingGroup",
        TERMINATE,
        TERMINATE,
    ];
    assert_eq!(account.writes_of("run web.yaml"), writes);
    assert_eq!(account.images(), [1, 1]);

    let mut states: Vec<String> = ["provisioning_planned", "step_started", "run_succeeded"]
        .iter()
        .flat_map(|kind| account.events("web", kind))
        .map(|event| (event["seq"].as_u64().unwrap(), account.state(&format!("web --at {}", event["seq"]))))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect();
    states.dedup();
    assert_eq!(
        states,
        ["Init", "InitUpdate", "ReconcileModifying", "InitUpgrade", "ReconcileModified", "Ready"]
    );

    let before = account.instance_ids();
    account.use_image(2);
    account.edit(lock("true"));
    account.ok("run web.yaml").says("(Locked)").says("2 outdated instances are not replaced");
    assert_eq!(account.status("web")["instance_groups"][0]["retryable"], false);
    assert_eq!(account.instance_ids(), before);
    let images = sorted(
        &list(&account.versions()).iter().map(|it| it["LaunchTemplateData"].clone()).collect(),
        "ImageId",
    )
    .join(" ");
    assert_eq!(
        images,
        sorted(&json!([{"id": account.aws.images[1]}, {"id": account.aws.images[2]}]), "id").join(" ")
    );
    assert_eq!(account.writes_of("run web.yaml"), [""; 0]);

    account.edit(lock("false"));
    assert_eq!(account.writes_of("run web.yaml"), ["UpdateAutoScalingGroup", TERMINATE, TERMINATE]);
    assert_eq!(account.images(), [2, 2]);
}

#[test]
#[ignore = "needs moto"]
fn drift_is_mended_and_nothing_else_is_written_nor_the_desired_capacity_set() {
    let account = Account::with_web();
    account.furnish();
    account.ok("run web.yaml");
    let (aws, name) = (&account.aws, "prod-shop-web");
    aws.ask(
        "autoscaling",
        "update_auto_scaling_group",
        json!({"AutoScalingGroupName": name, "DesiredCapacity": 3}),
    );
    assert_eq!(account.writes_of("run web.yaml"), [""; 0]);

    let stray = json!({"ResourceId": name, "ResourceType": "auto-scaling-group", "Key": "stray", "Value": "x", "PropagateAtLaunch": true});
    aws.ask("autoscaling", "create_or_update_tags", json!({"Tags": [stray]}));
    aws.ask(
        "autoscaling",
        "resume_processes",
        json!({"AutoScalingGroupName": name, "ScalingProcesses": ["AZRebalance"]}),
    );
    aws.ask(
        "iam",
        "detach_role_policy",
        json!({"RoleName": name, "PolicyArn": "arn:aws:iam::aws:policy/AmazonEKS_CNI_Policy"}),
    );
    assert_eq!(account.writes_of("run web.yaml"), ["AttachRolePolicy", "DeleteTags", "SuspendProcesses"]);

    let before = account.instance_ids();
    account.edit(json!({"spec": {"eks": {"maxSize": 9, "warmPool": {"maxSize": null}}}}));
    account.configure(json!({"lifecycleHooks": null, "metricsCollection": ["GroupMinSize"]}));
    let writes = ["UpdateAutoScalingGroup", "DisableMetricsCollection", "DeleteLifecycleHook", "PutWarmPool"];
    assert_eq!(account.writes_of("run web.yaml"), writes);
    assert_eq!((&account.group()["MaxSize"], account.instance_ids()), (&json!(9), before));
    assert_eq!(account.writes_of("run web.yaml"), [""; 0]);
}

#[test]
#[ignore = "needs moto"]
fn rolling_an_update_back_brings_back_the_image_and_keeps_what_the_first_run_made() {
    let account = Account::with_web();
    account.furnish();
    account.ok("run web.yaml --id first");
    account.use_image(1);
    account.edit(json!({"spec": {"eks": {"maxSize": 9}}}));
    let writes = account.writes_of("run web.yaml --id second");
    assert_eq!([&writes[0], writes.last().unwrap()], ["DeleteWarmPool", "PutWarmPool"]);
    account.exits(2, "rollback first --yes").says("roll back that run first");

    let plan = account.json("rollback second --plan");
    let undone = ["warm-pool", "scaling-group", "launch-template", "restore", "empty-warm-pool"];
    assert_eq!(column(&plan["steps"], "step"), undone);
    account.roll_back("second");
    account.assert_one_of_each();
    assert_eq!((account.images(), list(&account.versions()).len()), (vec![0, 0], 1));
    assert_eq!((&account.group()["MaxSize"], account.state("second")), (&json!(4), "Ready".into()));

    account.roll_back("first");
    account.assert_empty();
    assert_eq!(account.state("first"), "Deleted");
}

#[test]
#[ignore = "needs moto"]
fn a_rollback_keeps_the_larger_size_of_a_group_that_has_grown_and_still_brings_back_the_image() {
    let account = Account::with_web();
    account.ok("run web.yaml");
    account.use_image(1);
    account.resize(2, 9);
    account.ok("run web.yaml");
    let growth = json!({"AutoScalingGroupName": "prod-shop-web", "DesiredCapacity": 5});
    account.aws.ask("autoscaling", "set_desired_capacity", growth);
    account.roll_back("web");
    account.ok("status web").says("is 5 and not 4, because it has grown");
    assert_eq!((account.images(), &account.group()["MaxSize"]), (vec![0; 5], &json!(5)));
}

#[test]
#[ignore = "needs moto"]
fn the_latest_image_is_looked_up_once_and_a_resumed_run_keeps_it() {
    let account = Account::with_web();
    let publish = |number: usize| {
        let name = "/aws/service/eks/optimized-ami/1.31/amazon-linux-2/recommended/image_id";
        account.aws.set("parameters", json!({name: account.aws.images[number]}));
    };
    account.configure(json!({"image": "latest"}));
    account.exits(1, "run web.yaml").says("no parameter /aws/service/eks/optimized-ami/1.31/");
    publish(1);
    account.aws.inject(Mishap::Deny, "iam:CreateRole", 0, 1);
    account.exits(3, "run web.yaml").says("not allowed to call iam:CreateRole").says("(Error)");
    publish(2);
    account.ok("retry web");
    account.ok("resume web");
    assert_eq!(account.images(), [1, 1]);
    assert_eq!(account.status("web")["instance_groups"][0]["image"], account.aws.images[1]);
}

#[test]
#[ignore = "needs moto"]
fn what_does_not_resolve_fails_the_run_by_name_before_any_write() {
    let account = Account::with_web();
    account
        .configure(json!({"subnets": ["private-*"], "roleName": "theirs", "instanceProfileName": "theirs"}));
    account.ok("plan web.yaml").says("no subnet named private-*");
    account.exits(1, "run web.yaml").says("no subnet named private-*").says("no instance profile theirs");
    assert_eq!(account.state("web"), "Error");
    account.configure(json!({"instanceType": "m6i.lrage"}));
    account.exits(1, "run web.yaml").says("no instance type m6i.lrage");
    account.configure(json!({"clusterName": "test"}));
    account.exits(1, "run web.yaml").says("has no EKS cluster test");
    assert_eq!(account.aws.writes(), [""; 0]);
}

#[test]
#[ignore = "needs moto"]
fn a_given_role_is_never_changed_and_the_own_one_goes_once_no_instance_has_it() {
    let account = Account::with_web();
    account.ok("run web.yaml");
    account.plant_role("theirs");
    account.configure(json!({"roleName": "theirs", "instanceProfileName": "theirs"}));
    account.exits(3, "run web.yaml").says("Does the cluster admit nodes with the new role");
    account.ok("approve web");
    let writes = account.writes_of("resume web");
    let last = |action: &str| writes.iter().rposition(|it| it == action).unwrap();
    assert!(last(TERMINATE) < last("RemoveRoleFromInstanceProfile"), "{writes:?}");
    account.ok("destroy web.yaml --yes");
    assert_eq!(account.inventory(), ["role theirs", "profile theirs"]);
}

#[test]
#[ignore = "needs moto"]
fn spot_and_mixed_instances_reach_aws_and_are_not_seen_as_drift() {
    let account = Account::with_web();
    account.configure(json!({"spotPrice": "0.05", "metadataOptions": {"httpTokens": "required"}}));
    account.ok("run web.yaml");
    let data = &account.versions()[0]["LaunchTemplateData"];
    assert_eq!(data["InstanceMarketOptions"]["SpotOptions"]["MaxPrice"], "0.05");
    assert_eq!(data["MetadataOptions"]["HttpTokens"], "required");

    let policy = json!({"spotRatio": 100, "instanceTypes": [{"type": "m5a.large", "weight": 1}]});
    account.configure(json!({"spotPrice": null, "mixedInstancesPolicy": policy}));
    account.ok("run web.yaml");
    let policy = &account.group()["MixedInstancesPolicy"];
    assert_eq!(policy["InstancesDistribution"]["OnDemandPercentageAboveBaseCapacity"], 0);
    assert_eq!(sorted(&policy["LaunchTemplate"]["Overrides"], "InstanceType"), ["m5.large", "m5a.large"]);
    assert_eq!(account.writes_of("run web.yaml"), [""; 0]);
}

#[test]
#[ignore = "needs moto"]
fn a_group_that_instance_manager_made_is_taken_over_by_its_tags_and_handed_back_by_a_rollback() {
    let account = Account::with_web();
    let aws = &account.aws;
    aws.ask("iam", "create_role", json!({"RoleName": "prod-shop-web", "AssumeRolePolicyDocument": "{}"}));
    account.plant_scaling_group("legacy", true);
    let before = account.inventory();
    account.exits(3, "run web.yaml").says("Does the cluster admit nodes with the new role");
    assert_eq!(account.group()["LaunchTemplate"]["LaunchTemplateName"], "old");
    assert_eq!(account.images(), [1, 1]);
    account.ok("approve web");
    account.ok("resume web");
    assert_eq!((&account.group()["AutoScalingGroupName"], account.images()), (&json!("legacy"), vec![0, 0]));
    account.roll_back("web");
    assert_eq!((account.inventory(), account.images()), (before, vec![1, 1]));
}

#[test]
#[ignore = "needs moto"]
fn a_group_runs_as_a_step_and_is_rolled_back_with_its_workflow() {
    let account = Account::with_web();
    account.write(
        "job.yaml",
        "kind: workflow\nsteps: [{name: nodes, use: web.yaml, params: {no_cluster: true}}, {name: test, run: act test}]",
    );
    account.ok("plan job.yaml").says("nodes/scaling-group");
    account.ok("run job.yaml");
    account.assert_one_of_each();
    assert_eq!(account.status("job")["instance_groups"][0]["state"], "Ready");

    account.use_image(1);
    account.write(
        "job.yaml",
        "kind: workflow\non_failure: rollback\nsteps: [{name: nodes, use: web.yaml, params: {no_cluster: true}}, {run: exit 1}]",
    );
    account.exits(1, "run job.yaml").says("rolled-back");
    assert_eq!(account.aws.writes().iter().filter(|action| action.ends_with(TERMINATE)).count(), 4);
    assert_eq!(account.images(), [0, 0]);
}

#[test]
#[ignore = "needs moto"]
fn a_recorded_instance_group_is_provisioned() {
    let by_names = |_| {
        let account = Account::with_web();
        let name =
            json!({"Resources": [account.aws.subnets[0]], "Tags": [{"Key": "Name", "Value": "private"}]});
        account.aws.ask("ec2", "create_tags", name);
        let parameter = "/aws/service/eks/optimized-ami/1.31/amazon-linux-2/recommended/image_id";
        account.aws.set("parameters", json!({parameter: account.aws.images[1]}));
        account.configure(json!({"image": "latest", "subnets": ["private"]}));
        account
    };
    from_recorded(
        "instance-group",
        &[],
        by_names,
        |account| {
            for command in ["run web.yaml", "destroy web.yaml --yes", "submit web.yaml --id again"] {
                account.ok(command);
            }
        },
        |account| {
            account.ok("resume again --dir .");
            account.assert_one_of_each();
        },
    );
}

#[test]
#[ignore = "needs moto"]
fn a_server_still_shows_the_state_as_a_metric_after_the_run() {
    let account = Account::with_web();
    let server = account.serve("");
    account.ok(&server.remote("run web.yaml"));
    let line = r#"instance_group_state{name="web",state="Ready"} 1"#;
    until(line, || server.api().get("/metrics").body.contains(line));
}

#[test]
#[ignore = "needs moto, Chromium and Playwright"]
fn the_web_page_shows_a_group() {
    let account = Account::with_web();
    account.furnish();
    account.ok("run web.yaml");
    crate::page::play(&account, "an_instance_group_shows_its_account_and_what_it_has_left_out");
}
