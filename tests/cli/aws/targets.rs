//! A load balancer's target group as a sync's target.

use super::*;

const REGISTER: &str = "elasticloadbalancing:RegisterTargets";
const DEREGISTER: &str = "elasticloadbalancing:DeregisterTargets";

/// A cloud with the target group `web`, and its ARN.
fn balanced(target_type: &str) -> (Cloud, String) {
    let cloud = Cloud::new();
    let group = json!({"Name": "web", "Protocol": "HTTP", "Port": 80, "VpcId": cloud.aws.vpc, "TargetType": target_type});
    let made = cloud.aws.ask("elbv2", "create_target_group", group);
    (cloud, text(&made["TargetGroups"][0]["TargetGroupArn"]).into())
}

impl Cloud {
    /// Writes `lb.yaml`, which enrolls the instances whose role is `web`.
    fn enroll(&self, target: &str) {
        let head = "kind: enrollment-sync\nmembers: {ec2: {tags: {role: web}}}\nbrakes: {max_removals: 100%}";
        self.write("lb.yaml", &format!("{head}\ntarget: {target}"));
    }

    /// Each as `ID:PORT STATE`, sorted.
    fn targets(&self, arn: &str) -> Vec<String> {
        let health = self.aws.ask("elbv2", "describe_target_health", json!({"TargetGroupArn": arn}));
        let describe = |it: &Value| {
            format!(
                "{}:{} {}",
                text(&it["Target"]["Id"]),
                it["Target"]["Port"],
                text(&it["TargetHealth"]["State"])
            )
        };
        let mut targets: Vec<_> =
            health["TargetHealthDescriptions"].as_array().unwrap().iter().map(describe).collect();
        targets.sort();
        targets
    }

    /// Waits until rollbook has looked at the targets three times since its last write, which must be `write`.
    fn await_looks_after(&self, write: &str) {
        until(&format!("looks after {write}"), || {
            let calls = self.aws.calls();
            let since = calls.rsplit(|call| call["is_write"] == true).next().unwrap().iter();
            let is_look = |call: &&Value| text(&call["action"]).ends_with("DescribeTargetHealth");
            self.aws.writes().last().is_some_and(|last| last == write) && since.filter(is_look).count() >= 3
        });
    }
}

fn healthy(ids: &[String], port: u16) -> Vec<String> {
    let mut targets: Vec<_> = ids.iter().map(|id| format!("{id}:{port} healthy")).collect();
    targets.sort();
    targets
}

#[test]
#[ignore = "needs moto"]
fn a_sync_follows_its_members_through_crashes_and_leaves_a_strangers_target() {
    let (cloud, arn) = balanced("instance");
    let [a, b, stranger] = ["web", "web", "db"].map(|role| cloud.launch(role));
    cloud.aws.ask("elbv2", "register_targets", json!({"TargetGroupArn": arn, "Targets": [{"Id": stranger}]}));
    cloud.enroll(&format!("{{elb: '{arn}', settle: 1s}}"));
    cloud.kill_at("run lb.yaml --once", Mishap::HoldReply, REGISTER, 0);
    cloud.ok("run lb.yaml --once");
    assert_eq!(cloud.targets(&arn), healthy(&[a.clone(), b.clone(), stranger.clone()], 80));

    cloud.aws.ask("ec2", "delete_tags", json!({"Resources": [a], "Tags": [{"Key": "role"}]}));
    cloud.kill_at("run lb.yaml --once", Mishap::HoldRequest, DEREGISTER, 0);
    cloud.kill_at("run lb.yaml --once", Mishap::HoldReply, DEREGISTER, 0);
    cloud.ok("run lb.yaml --once");
    assert_eq!(cloud.targets(&arn), healthy(&[b, stranger.clone()], 80));
    cloud.ok("destroy lb.yaml --yes");
    assert_eq!(cloud.targets(&arn), healthy(&[stranger], 80));
}

#[test]
#[ignore = "needs moto"]
fn addresses_are_registered_by_the_key_on_the_given_port() {
    let (cloud, arn) = balanced("ip");
    cloud.launch("web");
    cloud.enroll("{elb: {target_group: web, port: 8080}}\nkey: '{{ member.address }}'");
    cloud.ok("run lb.yaml --once");
    assert_eq!(
        cloud.targets(&arn),
        healthy(&sorted(&cloud.aws.instances().into(), "PrivateIpAddress"), 8080)
    );
}

#[test]
#[ignore = "needs moto"]
fn a_target_that_does_not_become_healthy_is_taken_out_again() {
    let (cloud, arn) = balanced("instance");
    let id = cloud.launch("web");
    cloud.aws.set("target_reports", json!(Aws::ALWAYS));
    cloud.enroll("{elb: web, timeout: 1s, retry: 1}");
    cloud.exits(1, "run lb.yaml --once").says("did not become healthy within 1s: it is initial");
    assert_eq!(cloud.targets(&arn), [format!("{id}:80 draining")]);
}

#[test]
#[ignore = "needs moto"]
fn a_target_has_all_of_the_providers_timeout_to_become_healthy() {
    let (cloud, arn) = balanced("instance");
    let id = cloud.launch("web");
    cloud.aws.set("target_reports", json!(Aws::ALWAYS));
    cloud.enroll("{elb: web, retry: 1}");
    cloud.set_clock(&chrono::Utc::now().to_rfc3339());
    let engine = cloud.spawn("run lb.yaml --once");
    cloud.await_looks_after(REGISTER);
    // In steps, so that no request under way meets its own timeout.
    for _ in 0..7 {
        let calls = cloud.aws.calls().len();
        cloud.let_pass(chrono::TimeDelta::seconds(50));
        until("another look", || cloud.aws.calls().len() > calls);
    }
    cloud.aws.set("target_reports", json!(0));
    engine.exits(0);
    assert_eq!((cloud.aws.writes(), cloud.targets(&arn)), (vec![REGISTER.into()], healthy(&[id], 80)));
}

#[test]
#[ignore = "needs moto"]
fn the_last_healthy_target_is_not_removed() {
    let (cloud, arn) = balanced("instance");
    let [serving, stopped] = ["web", "web"].map(|role| cloud.launch(role));
    let enroll = |members: &str| {
        let head = "kind: enrollment-sync\ntarget: {elb: web}\nbrakes: {max_removals: 100%}";
        cloud.write("lb.yaml", &format!("{head}\nmembers: [{members}]"));
    };
    enroll(&format!("{serving}, {stopped}"));
    cloud.ok("run lb.yaml --once");
    cloud.aws.ask("ec2", "stop_instances", json!({"InstanceIds": [stopped]}));
    enroll(&stopped);
    cloud.exits(3, "run lb.yaml --once").says("leave 0 healthy and 1 unhealthy");
    assert!(cloud.targets(&arn).contains(&format!("{serving}:80 healthy")));
}

#[test]
#[ignore = "needs moto"]
fn the_example_terminates_an_instance_only_once_its_successor_is_healthy_and_it_has_drained() {
    let (cloud, arn) = balanced("instance");
    let aws = &cloud.aws;
    let web = |image: usize| {
        let (image, subnet) = (&aws.images[image], &aws.subnets[0]);
        format!("run '{CHECKOUT}/examples/aws/web.yaml' --set image={image} --set subnet={subnet}")
    };
    cloud.ok(&web(0));
    cloud.ok(&format!("run '{CHECKOUT}/examples/aws/web-lb.yaml' --once"));
    aws.forget_calls();

    aws.set("target_reports", json!(Aws::ALWAYS));
    let engine = cloud.spawn(&web(1));
    cloud.await_looks_after(REGISTER);
    aws.inject(Mishap::HoldRequest, DEREGISTER, 0, 1);
    aws.set("target_reports", json!(0));
    aws.await_mishap();
    aws.set("target_reports", json!(Aws::ALWAYS));
    aws.heal();
    cloud.await_looks_after(DEREGISTER);
    engine.kill();
    let looks = aws.calls().len();
    let engine = cloud.spawn("resume web");
    until("more looks", || aws.calls().len() > looks + 6);
    assert_eq!(cloud.fleet(), "web 0, web 0, web 1");

    aws.set("target_reports", json!(1));
    engine.exits(0);
    assert_eq!((&*cloud.fleet(), cloud.targets(&arn)), ("web 1, web 1", healthy(&cloud.ids(), 80)));
}

#[test]
#[ignore = "needs moto"]
fn a_withdrawal_keeps_to_the_account_of_its_sync() {
    let (cloud, arn) = balanced("instance");
    let id = cloud.launch("web");
    cloud.enroll("{elb: web, retry: 1}");
    cloud.ok("run lb.yaml --once");
    let each = "[{withdraw: lb}, {run: act patch}]";
    cloud.write("job.yaml", &format!("kind: rolling-update\nmembers: [{id}]\neach: {each}"));
    cloud.aws.use_keys(&cloud, None);
    cloud.exits(3, "run job.yaml").says(&format!("but this run expects account {}", cloud.aws.account));
    assert_eq!((cloud.ledger().len(), cloud.targets(&arn)), (0, healthy(&[id], 80)));
}
