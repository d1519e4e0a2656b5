//! What admits a role to the cluster, and that nothing is taken from a role in use.

use super::{fleet::*, *};

impl Account {
    /// The names of the roles that have these policies, and an instance profile.
    fn whole_roles(&self) -> Vec<String> {
        let roles = self.aws.ask("iam", "list_roles", json!({}));
        let has = |operation, field, role: &str| {
            !list(&self.aws.ask("iam", operation, json!({"RoleName": role}))[field]).is_empty()
        };
        let is_whole = |role: &&str| {
            has("list_attached_role_policies", "AttachedPolicies", role)
                && has("list_instance_profiles_for_role", "InstanceProfiles", role)
        };
        sorted(&roles["Roles"], "RoleName").into_iter().filter(is_whole).map(Into::into).collect()
    }

    fn use_role(&self, name: Option<&str>) {
        self.configure(json!({"roleName": name, "instanceProfileName": name}));
    }

    fn take_only_access_entries(&self) {
        self.aws.set("cluster", json!({"accessConfig": {"authenticationMode": "API"}}));
    }

    /// Each as the name of its role and its type.
    fn access_entries(&self) -> Vec<String> {
        let listing = self.aws.ask("eks", "list_access_entries", json!({"clusterName": "prod"}));
        let describe = |arn: &Value| {
            let reply = self.aws.ask(
                "eks",
                "describe_access_entry",
                json!({"clusterName": "prod", "principalArn": arn}),
            );
            format!("{} {}", text(arn).rsplit('/').next().unwrap(), text(&reply["accessEntry"]["type"]))
        };
        list(&listing["accessEntries"]).iter().map(describe).collect()
    }
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn a_skipped_node_keeps_its_role_until_a_later_run_has_replaced_it() {
    let fleet = Fleet::running("spared", 2);
    let own = fleet.own();
    fleet.plant_role("theirs");
    fleet.use_role(Some("theirs"));
    let spared = text(&fleet.json("plan web.yaml")["rollouts"][0]["order"][1]).to_owned();
    fleet.pin(&spared);
    fleet.exits(3, "run web.yaml --set drain_timeout=2s");
    fleet.ok(&format!("skip web --member {spared}"));
    fleet.exits(5, "resume web").says(&format!("role {own} stays, because it is in use: {spared}"));
    assert!(fleet.is_mapped(&own) && fleet.whole_roles() == [&*own]);
    fleet.assert_kept(1);

    fleet.kubectl("delete pdb db");
    fleet.ok(&format!("release web --member {spared}"));
    fleet.ok("run web.yaml").omits("stays");
    assert!(!fleet.is_mapped(&own) && !fleet.inventory().contains(&format!("role {own}")));
    fleet.assert_kept(1);
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn the_rollback_of_a_locked_run_leaves_the_role_of_an_instance_that_was_launched_since() {
    let fleet = Fleet::new("locked");
    let own = fleet.own();
    fleet.plant_role("theirs");
    fleet.use_role(Some("theirs"));
    fleet.start();
    fleet.use_role(None);
    fleet.edit(json!({"metadata": {"annotations": {"instancemgr.keikoproj.io/lock-upgrades": "true"}}}));
    fleet.ok("run web.yaml").says("(Locked)");
    fleet.aws.ask(
        "autoscaling",
        "set_desired_capacity",
        json!({"AutoScalingGroupName": own, "DesiredCapacity": 3}),
    );
    fleet.await_serving(3);
    fleet.roll_back("web");
    fleet.ok("status web").says(&format!("role {own} stays"));
    assert!(fleet.is_mapped(&own) && fleet.whole_roles() == [&*own]);
    fleet.assert_kept(2);
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn a_destroy_drains_and_says_beforehand_what_it_disturbs_and_what_it_leaves() {
    let fleet = Fleet::running("destroyed", 2);
    let own = fleet.own();
    let pinned = fleet.instance_ids().remove(0);
    fleet.pin(&pinned);
    let launch = json!({
        "ImageId": fleet.aws.images[0], "InstanceType": "t2.small", "MinCount": 1, "MaxCount": 1,
        "IamInstanceProfile": {"Name": own},
    });
    let stranger =
        text(&fleet.aws.ask("ec2", "run_instances", launch)["Instances"][0]["InstanceId"]).to_owned();
    fleet
        .exits(2, "destroy web.yaml")
        .says(&format!("the drain of node {pinned} evicts pod destroyed/db"))
        .says("under the disruption budget db")
        .says(&format!("stay while it is in use: {stranger}"));
    fleet
        .exits(3, "destroy web.yaml --yes --set drain_timeout=2s")
        .says("pod destroyed/db cannot be evicted");
    assert!(fleet.instance_ids().contains(&pinned));

    fleet.kubectl("delete pdb db");
    fleet.ok("retry web");
    fleet
        .exits(1, "resume web")
        .says(&format!("role {own} stays, because it is in use: {stranger}"))
        .omits("Deleted");
    assert_eq!(fleet.inventory(), [format!("role {own}"), format!("profile {own}"), "instance".into()]);
    assert!(fleet.is_mapped(&own) && fleet.whole_roles() == [&*own]);
    fleet.assert_kept(0);

    fleet.aws.ask("ec2", "terminate_instances", json!({"InstanceIds": [stranger]}));
    fleet.ok("destroy web.yaml --yes").says("(Deleted)");
    fleet.assert_empty();
    assert!(!fleet.is_mapped(&own));
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn a_cluster_that_takes_only_access_entries_gets_one_for_each_role_while_it_is_used() {
    let fleet = Fleet::new("entries");
    let own = fleet.own();
    fleet.take_only_access_entries();
    fleet.aws.inject(Mishap::DropReply, "eks:CreateAccessEntry", 0, 1);
    fleet.start();
    assert_eq!(fleet.access_entries(), [format!("{own} EC2_LINUX")]);
    assert!(!fleet.is_mapped(&own));
    assert_eq!(fleet.writes_of("run web.yaml"), [""; 0]);

    fleet.plant_role("theirs");
    fleet.use_role(Some("theirs"));
    fleet.ok("run web.yaml");
    assert_eq!(fleet.access_entries(), ["theirs EC2_LINUX"]);
    fleet.assert_kept(1);
    fleet.ok("destroy web.yaml --yes");
    assert_eq!(fleet.access_entries(), [""; 0]);
}

#[test]
#[ignore = "needs moto"]
fn an_access_entry_goes_with_the_last_group_that_relies_on_it_and_never_if_a_person_made_it() {
    let account = Account::with_web();
    account.take_only_access_entries();
    let arn = account.plant_role("theirs");
    account.use_role(Some("theirs"));
    account.edit(json!({"metadata": {"annotations": {"instancemgr.keikoproj.io/os-family": "windows"}}}));
    account.write("twin.yaml", &account.read("web.yaml").replace(r#""web""#, r#""twin""#));
    account.ok("run web.yaml");
    account.ok("run twin.yaml");
    account.ok("destroy web.yaml --yes");
    assert_eq!(account.access_entries(), ["theirs EC2_WINDOWS"]);
    account.ok("destroy twin.yaml --yes --set no_cluster=true");
    assert_eq!(account.access_entries(), [""; 0]);

    let entry = |operation, mut input: Value| {
        merge(&mut input, json!({"clusterName": "prod", "principalArn": arn}));
        account.aws.ask("eks", operation, input)
    };
    entry("create_access_entry", json!({"type": "EC2_LINUX"}));
    account.exits(1, "run web.yaml").says("has the type EC2_LINUX, and these nodes need EC2_WINDOWS");
    account.edit(json!({"metadata": {"annotations": null}}));
    account.ok("run web.yaml");
    account.ok("destroy web.yaml --yes");
    assert_eq!(account.access_entries(), ["theirs EC2_LINUX"]);
}

#[test]
#[ignore = "needs moto"]
fn a_role_stays_for_another_scaling_group_that_has_no_instance_yet() {
    let account = Account::with_web();
    account.ok("run web.yaml");
    account.write("twin.yaml", &account.read("web.yaml"));
    account.use_role(Some("prod-shop-web"));
    account.edit(json!({"metadata": {"name": "empty"}}));
    account.resize(0, 4);
    account.ok("run web.yaml");
    account
        .exits(1, "destroy twin.yaml --yes --set no_cluster=true")
        .says("in use: scaling group prod-shop-empty");
    assert_eq!(account.whole_roles(), ["prod-shop-web"]);
}
