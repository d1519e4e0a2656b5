//! The operating system for which user data is written, and what keeps a group from launching.

use super::*;

const AMAZON_LINUX_2023: &str = "amazon-eks-node-al2023-x86_64-standard-1.31";

impl Account {
    #[track_caller]
    fn assert_kubelets_run(&self) {
        let boots = self.aws.boots();
        assert!(boots.len() == 2 && boots.iter().all(|boot| boot["fault"].is_null()), "{boots:?}");
    }
}

#[test]
#[ignore = "needs moto"]
fn each_linux_is_recognised_by_its_image_and_the_real_kubelet_takes_all_its_flags() {
    let account = Account::with_web();
    account.furnish();
    account.configure(json!({
        "labels": {"team": "shop", "topology.kubernetes.io/zone": "a", "a.node.kubernetes.io/b": ""},
        "taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}, {"key": "slow", "effect": "NoExecute"}],
        "bootstrapOptions": {"maxPods": 20},
    }));
    let names =
        ["amazon-eks-node-1.31-v1", AMAZON_LINUX_2023, "bottlerocket-aws-k8s-1.31-x86_64", "ours-al2023-v7"];
    for name in names {
        account.configure(json!({"image": account.register(name)}));
        account.ok("run web.yaml");
        account.assert_kubelets_run();
    }
}

#[test]
#[ignore = "needs moto"]
fn a_cluster_that_is_too_new_for_amazon_linux_2_gets_amazon_linux_2023() {
    let account = Account::with_web();
    account.aws.set("cluster", json!({"version": "1.33"}));
    let parameter =
        "/aws/service/eks/optimized-ami/1.33/amazon-linux-2023/x86_64/standard/recommended/image_id";
    account.aws.set("parameters", json!({parameter: account.register(AMAZON_LINUX_2023)}));
    account.configure(json!({"image": "latest"}));
    account.ok("run web.yaml");
    account.assert_kubelets_run();

    account.use_image(0);
    account.configure(json!({"bootstrapOptions": {"containerRuntime": "dockerd"}}));
    account.exits(1, "run web.yaml").says("seems to be amazonlinux2023").says("os-family");
}

#[test]
#[ignore = "needs moto"]
fn an_upgrade_of_the_cluster_does_not_change_the_user_data_for_an_image_that_works() {
    let account = Account::with_web();
    account.configure(json!({"image": account.register("eks-general-20231104")}));
    account.ok("run web.yaml");
    account.aws.set("cluster", json!({"version": "1.33"}));
    assert_eq!(account.writes_of("run web.yaml"), [""; 0]);
    account.use_image(1);
    account.ok("run web.yaml");
    account.assert_kubelets_run();
}

#[test]
#[ignore = "needs moto"]
fn all_of_the_user_data_counts_towards_its_limit() {
    let account = Account::with_web();
    account.configure(json!({"userData": [{"stage": "PreBootstrap", "data": "# ".repeat(8150)}]}));
    account.ok("validate web.yaml");
    account.exits(1, "run web.yaml").says("with the cluster's details, and EC2 takes 16384");
    assert_eq!(account.writes(), [""; 0]);
}

#[test]
#[ignore = "needs moto"]
fn a_wait_for_an_instance_shows_why_it_cannot_be_launched() {
    let account = Account::with_web();
    account.ok("run web.yaml");
    let cause = "You have requested more vCPU capacity than your current vCPU limit of 4 allows";
    account.aws.set("launch_error", cause.into());
    account.use_image(1);
    account.exits(3, "run web.yaml --set ready_timeout=3s").says(cause);
    assert_eq!(account.images(), [0]);
}

#[test]
#[ignore = "needs moto"]
fn an_instance_pool_has_the_like_types_and_custom_networking_counts_pods_by_the_smallest() {
    let account = Account::with_web();
    let user_data = || {
        let versions = account.versions();
        let latest = list(&versions).iter().find(|version| version["DefaultVersion"] == true).unwrap();
        let encoded = text(&latest["LaunchTemplateData"]["UserData"]);
        let decoded = account.program("sh", &format!("-c 'echo {encoded} | base64 -d'")).output().unwrap();
        String::from_utf8(decoded.stdout).unwrap()
    };
    let annotate = |name: &str, value: &str| {
        account.edit(json!({"metadata": {"annotations": {format!("instancemgr.keikoproj.io/custom-networking-{name}"): value}}}));
    };
    annotate("enabled", "true");
    account.configure(json!({"mixedInstancesPolicy": {"instancePool": "SubFamilyFlexible"}}));
    account.ok("run web.yaml");
    let group = account.group();
    let types = column(&group["MixedInstancesPolicy"]["LaunchTemplate"]["Overrides"], "InstanceType");
    assert_eq!(types.join(" "), "m5.large m5a.large m5ad.large m5d.large m5dn.large m5n.large m5zn.large");
    // Each has 3 interfaces of 10 addresses.
    assert!(user_data().contains("--max-pods=20"), "{}", user_data());
    assert_eq!(account.writes_of("run web.yaml"), [""; 0]);

    annotate("host-pods", "4");
    account.configure(
        json!({"mixedInstancesPolicy": {"instancePool": null, "instanceTypes": [{"type": "t3.small"}]}}),
    );
    account.ok("run web.yaml");
    assert!(user_data().contains("--max-pods=10"), "{}", user_data());
    annotate("prefix-assignment-enabled", "true");
    account.ok("run web.yaml");
    assert!(user_data().contains("--max-pods=100"), "{}", user_data());
    account.ok("destroy web.yaml --yes");
    account.assert_empty();
}

#[test]
#[ignore = "needs moto"]
fn the_groups_of_one_file_are_run_in_turn_and_the_first_that_fails_stops_the_rest() {
    let account = Account::with_web();
    let named = |name: &str| account.read("web.yaml").replace("\"web\"", &format!("\"{name}\""));
    let groups = [named("a"), named("b").replace("\"nodes\"", "\"unknown\""), named("c")];
    account.write("all.yaml", &groups.join("\n---\n"));
    account.exits(1, "run all.yaml --set no_cluster=true").says("These were not started: c");
    assert_eq!(sorted(&account.groups(), "AutoScalingGroupName"), ["prod-shop-a"]);
    assert_eq!(
        column(&account.json("destroy all.yaml --set no_cluster=true --yes"), "provisioning"),
        ["Deleted"; 3]
    );
    account.assert_empty();
}
