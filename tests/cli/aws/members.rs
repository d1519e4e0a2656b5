//! EC2 as a source of members.

use super::*;

/// The ids that a rolling update over this source would take.
fn planned(cloud: &Cloud, source: &str) -> Value {
    cloud.write_roll("job.yaml", &format!("members: {{ec2: {source}}}"));
    let plan = cloud.json("plan job.yaml");
    assert_eq!(plan["blockers"], json!([]));
    plan["rollouts"][0]["order"].clone()
}

#[test]
#[ignore = "needs moto"]
fn tags_and_filters_select_running_instances_from_all_pages() {
    let cloud = Cloud::new();
    cloud.aws.set("page_size", json!(1));
    let [a, b, stopped, db] = ["web", "web", "web", "db"].map(|role| cloud.launch(role));
    cloud.launch("web-2");
    cloud.aws.ask("ec2", "stop_instances", json!({"InstanceIds": [stopped]}));
    for (source, mut ids) in [
        ("{tags: {role: [web, d?]}}", vec![&a, &b, &db]),
        ("{tags: {role: web}, filters: {instance-state-name: stopped}}", vec![&stopped]),
        ("{tags: {role: web}}", vec![&a, &b]),
    ] {
        ids.sort();
        assert_eq!(planned(&cloud, source), json!(ids), "{source}");
    }
    cloud.ok("run job.yaml");
    assert_eq!(
        json!(cloud.ledger().members("patch").split(' ').collect::<Vec<_>>()),
        planned(&cloud, "{tags: {role: web}}")
    );
}

#[test]
#[ignore = "needs moto"]
fn a_scaling_group_gives_those_in_service_and_a_missing_one_is_an_error() {
    let cloud = Cloud::new();
    cloud.launch("stranger");
    cloud.scaling_group(3);
    let mut ids = cloud.pooled();
    let standby = json!({"AutoScalingGroupName": "pool", "InstanceIds": [ids.remove(1)], "ShouldDecrementDesiredCapacity": true});
    cloud.aws.ask("autoscaling", "enter_standby", standby);
    assert_eq!(planned(&cloud, "{scaling_group: pool}"), json!(ids));

    cloud.write("sync.yaml", &sync(json!({"members": {"run": null, "ec2": {"scaling_group": "poll"}}})));
    cloud.exits(1, "run sync.yaml --once").says("there is no scaling group `poll` in account");
}
