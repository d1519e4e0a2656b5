//! `eks-managed` and `eks-fargate`.

use super::*;

#[test]
#[ignore = "needs moto"]
fn a_managed_node_group_is_created_once_updated_in_place_and_destroyed() {
    let account = Account::new();
    let configuration = json!({
        "clusterName": "prod",
        "nodeRole": "arn:aws:iam::123456789012:role/nodes",
        "subnets": account.aws.subnets,
        "instanceType": "m5.large",
        "volSize": 30,
        "nodeLabels": {"team": "shop"},
    });
    let managed = json!({"minSize": 1, "maxSize": 3, "configuration": configuration});
    account.define_as("shop", "web", json!({"provisioner": "eks-managed", "eks-managed": managed}));
    let described = || {
        let input = json!({"clusterName": "prod", "nodegroupName": "web"});
        account.aws.try_ask("eks", "describe_nodegroup", input).map(|mut reply| reply["nodegroup"].take())
    };
    account.aws.inject(Mishap::DropReply, "write", 0, 1);
    account.ok("run web.yaml").says("(Ready)");
    assert_eq!(described().unwrap()["diskSize"], 30);
    assert_eq!(account.writes_of("run web.yaml"), [""; 0]);

    let edit = |patch| account.edit(json!({"spec": {"eks-managed": patch}}));
    edit(json!({"minSize": 2, "configuration": {"nodeLabels": {"team": null, "tier": "front"}}}));
    account.ok("plan web.yaml").says("remove the label team");
    assert_eq!(account.writes_of("run web.yaml"), ["UpdateNodegroupConfig"]);
    let group = described().unwrap();
    assert_eq!(group["scalingConfig"], json!({"minSize": 2, "maxSize": 3, "desiredSize": 2}));
    assert_eq!(group["labels"], json!({"tier": "front"}));
    account.roll_back("web");
    assert_eq!(described().unwrap()["labels"], json!({"team": "shop"}));

    let tagged = |key: &str| json!({"configuration": {"tags": [{"key": key, "value": "x"}]}});
    edit(tagged("old"));
    account.ok("run web.yaml");
    edit(tagged("new"));
    edit(json!({"configuration": {"version": "1.32"}}));
    assert_eq!(account.writes_of("run web.yaml"), ["UntagResource", "TagResource", "UpdateNodegroupVersion"]);
    let group = described().unwrap();
    assert_eq!(
        json!([group["version"], group["tags"]["old"], group["tags"]["new"]]),
        json!(["1.32", null, "x"])
    );

    // With no `version`, EKS would take the nodes to the cluster's.
    account.aws.set("cluster", json!({"version": "1.33"}));
    edit(json!({"configuration": {"version": null, "releaseVersion": "1.32.9-20261201"}}));
    assert_eq!(account.writes_of("run web.yaml"), ["UpdateNodegroupVersion"]);
    let group = described().unwrap();
    assert_eq!([&group["version"], &group["releaseVersion"]], ["1.32", "1.32.9-20261201"]);

    edit(json!({"minSize": 1, "maxSize": 1}));
    account.exits(3, "run web.yaml").says("EKS then terminates 1 of its 2 nodes itself");
    assert_eq!(described().unwrap()["scalingConfig"]["desiredSize"], 2);
    account.ok("approve web");
    account.ok("resume web");
    assert_eq!(described().unwrap()["scalingConfig"]["desiredSize"], 1);

    edit(json!({"configuration": {"instanceType": "m5.xlarge"}}));
    account.exits(1, "run web.yaml").says("EKS cannot change instanceTypes of node group web");
    assert_eq!(account.writes_of("destroy web.yaml --yes"), ["DeleteNodegroup"]);
    assert_eq!(described().unwrap_err()["Code"], "ResourceNotFoundException");
}

#[test]
#[ignore = "needs moto"]
fn a_fargate_profile_gets_a_role_of_its_own_and_both_go_in_a_rollback_or_a_destroy() {
    let account = Account::new();
    let fargate =
        json!({"clusterName": "prod", "selectors": [{"namespace": "shop", "labels": {"app": "web"}}]});
    account.define_as("shop", "web", json!({"provisioner": "eks-fargate", "eks-fargate": fargate}));
    let profiles = || {
        account.aws.ask("eks", "list_fargate_profiles", json!({"clusterName": "prod"}))["fargateProfileNames"]
            .take()
    };
    for id in ["undone", "destroyed"] {
        let writes = account.writes_of(&format!("run web.yaml --id {id}"));
        assert_eq!(writes, ["CreateRole", "AttachRolePolicy", "CreateFargateProfile"]);
        assert_eq!(profiles(), json!(["prod-shop-web"]));
        assert_eq!(account.writes_of("run web.yaml"), [""; 0]);
        let writes =
            if id == "undone" { account.roll_back(id) } else { account.writes_of("destroy web.yaml --yes") };
        assert_eq!(writes, ["DeleteFargateProfile", "DetachRolePolicy", "DeleteRole"]);
        assert_eq!(profiles(), json!([]));
        account.assert_empty();
    }
}

#[test]
#[ignore = "needs moto"]
fn what_instance_manager_left_untagged_is_taken_over_once_a_person_agrees_and_never_doubled() {
    let account = Account::new();
    let (role, subnets) = (account.plant_role("theirs"), &account.aws.subnets);
    let selectors = json!([{"namespace": "apps"}]);
    let ask = |operation, mut input: Value| {
        input["clusterName"] = "prod".into();
        account.aws.ask("eks", operation, input)
    };
    ask("create_nodegroup", json!({"nodegroupName": "web", "nodeRole": role, "subnets": subnets}));
    ask(
        "create_fargate_profile",
        json!({"fargateProfileName": "fargate-prod-123", "podExecutionRoleArn": role, "selectors": selectors}),
    );
    let configuration = json!({"clusterName": "prod", "nodeRole": role, "subnets": subnets});
    let managed = json!({"minSize": 2, "maxSize": 2, "configuration": configuration});
    account.define_as("shop", "web", json!({"provisioner": "eks-managed", "eks-managed": managed}));
    let fargate = json!({"clusterName": "prod", "selectors": selectors});
    account.define_as("shop", "pods", json!({"provisioner": "eks-fargate", "eks-fargate": fargate}));

    for (group, name, listing, field) in [
        ("web", "web", "list_nodegroups", "nodegroups"),
        ("pods", "fargate-prod-123", "list_fargate_profiles", "fargateProfileNames"),
    ] {
        account.aws.forget_calls();
        account
            .exits(1, &format!("destroy {group}.yaml --yes"))
            .says(&format!("{name} remains"))
            .omits("Deleted");
        account.exits(3, &format!("run {group}.yaml")).says("Stop instance-manager first");
        assert_eq!(account.writes(), [""; 0]);
        account.ok(&format!("approve {group}"));
        account.ok(&format!("resume {group}")).says("(Ready)");
        assert_eq!(ask(listing, json!({}))[field], json!([name]));
        assert_eq!(account.writes_of(&format!("run {group}.yaml")), [""; 0]);
        account.ok(&format!("destroy {group}.yaml --yes")).says("(Deleted)");
        assert_eq!(ask(listing, json!({}))[field], json!([]));
    }
    assert_eq!(account.inventory(), ["role theirs", "profile theirs"]);
}

#[test]
#[ignore = "needs moto"]
fn another_provisioner_in_the_file_makes_no_second_fleet_and_destroys_none() {
    let account = Account::with_web();
    account.ok("run web.yaml");
    let configuration = json!({"clusterName": "prod", "nodeRole": account.plant_role("theirs"), "subnets": account.aws.subnets});
    let managed = json!({"maxSize": 2, "configuration": configuration});
    account.define_as("shop", "web", json!({"provisioner": "eks-managed", "eks-managed": managed}));
    account.always_set("web.yaml", None);
    account.aws.forget_calls();
    account
        .exits(1, "run web.yaml")
        .says("already has scaling group prod-shop-web, from another provisioner");
    account.exits(1, "destroy web.yaml --yes").says("scaling group prod-shop-web remains");
    assert_eq!(account.writes(), [""; 0]);
}
