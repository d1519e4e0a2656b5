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
