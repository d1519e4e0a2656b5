//! Groups of EC2 instances.

use super::*;

#[test]
#[ignore = "needs moto"]
fn a_group_is_made_left_alone_rolled_and_destroyed() {
    let cloud = Cloud::new();
    cloud.ok(&format!("plan web.yaml --set image={}", cloud.aws.images[0]));
    assert_eq!(cloud.aws.writes(), [""; 0]);
    cloud.ok(&cloud.web(0));
    let first = cloud.ids();
    cloud.aws.forget_calls();
    cloud.ok(&cloud.web(0));
    assert_eq!((cloud.aws.writes().len(), cloud.ids(), &*cloud.fleet()), (0, first, "web 0, web 0"));

    cloud.ok(&cloud.web(1));
    assert_eq!(cloud.aws.writes(), ["ec2:RunInstances", "ec2:TerminateInstances"].repeat(2));
    assert_eq!(cloud.fleet(), "web 1, web 1");
    cloud.ok(&format!("destroy web.yaml --yes --set image={}", cloud.aws.images[1]));
    assert_eq!(cloud.fleet(), "");
}

#[test]
#[ignore = "needs moto"]
fn each_field_of_the_spec_reaches_the_instance() {
    let cloud = Cloud::new();
    let aws = &cloud.aws;
    cloud.template();
    aws.ask("ec2", "create_key_pair", json!({"KeyName": "ops"}));
    aws.ask("iam", "create_instance_profile", json!({"InstanceProfileName": "app"}));
    let spec = json!({
        "launch_template": {"name": "base", "version": 1}, "instance_type": "m5.large", "key_name": "ops",
        "subnet": aws.subnets[1], "security_groups": [aws.security_group], "instance_profile": "app",
        "user_data": "#!/bin/sh\n", "tags": {"Name": "a <b> & c+d", "tier": 1},
    });
    let group = json!({"size": 1, "spec": spec, "provider": {"ec2": {}}});
    let health = json!({"run": "echo \"$MEMBER_ID $MEMBER_ADDRESS $MEMBER_ZONE\" > seen"});
    cloud.write("web.yaml", &json!({"kind": "rolling-update", "group": group, "health": health}).to_string());
    cloud.ok("run web.yaml");

    let [instance] = &aws.instances()[..] else { panic!("{}", cloud.fleet()) };
    let field = |pointer| text(instance.pointer(pointer).unwrap());
    assert_eq!(
        ["/ImageId", "/InstanceType", "/KeyName", "/SubnetId", "/SecurityGroups/0/GroupName"].map(field),
        [&aws.images[0], "m5.large", "ops", &aws.subnets[1], "nodes"]
    );
    assert!(field("/IamInstanceProfile/Arn").ends_with("/app"));
    assert_eq!([tag(instance, "Name"), tag(instance, "tier")], ["a <b> & c+d", "1"]);
    let attribute = json!({"InstanceId": field("/InstanceId"), "Attribute": "userData"});
    assert_eq!(
        aws.ask("ec2", "describe_instance_attribute", attribute)["UserData"]["Value"],
        "IyEvYmluL3NoCg=="
    );
    assert_eq!(
        cloud.read("seen"),
        format!("{} {} eu-west-1b\n", field("/InstanceId"), field("/PrivateIpAddress"))
    );
}

#[test]
#[ignore = "needs moto"]
fn a_crash_after_each_write_leaves_one_instance_for_each_place_though_reads_lag() {
    let cloud = Cloud::new();
    cloud.ok(&cloud.web(0));
    cloud.aws.set("lag", json!(1));
    cloud.kill_at(&cloud.web(1), Mishap::HoldReply, "ec2:RunInstances", 0);
    for write in ["ec2:TerminateInstances", "ec2:RunInstances", "ec2:TerminateInstances"] {
        cloud.kill_at("resume web", Mishap::HoldReply, write, 0);
    }
    cloud.ok("resume web");
    assert_eq!((&*cloud.fleet(), cloud.launched()), ("web 1, web 1", 4));
}

#[test]
#[ignore = "needs moto"]
fn a_crash_before_each_write_leaves_one_instance_for_each_place() {
    let cloud = Cloud::new();
    // A terminate that may yet land is waited out for this long.
    cloud.write("web.yaml", &GROUP.replace("ec2: {},", "ec2: {}, settle: 1s,"));
    cloud.ok(&cloud.web(0));
    cloud.kill_at(&cloud.web(1), Mishap::HoldRequest, "write", 0);
    for _ in 0..3 {
        cloud.kill_at("resume web", Mishap::HoldRequest, "write", 1);
    }
    cloud.ok("resume web");
    assert_eq!((&*cloud.fleet(), cloud.launched()), ("web 1, web 1", 4));
}

#[test]
#[ignore = "needs moto"]
fn lost_replies_throttling_server_faults_and_lag_launch_nothing_twice() {
    let cloud = Cloud::new();
    cloud.aws.set("lag", json!(2));
    cloud.aws.inject(Mishap::DropReply, "ec2:RunInstances", 0, 3);
    cloud.aws.inject(Mishap::Throttle, "ec2:DescribeInstances", 0, 3);
    cloud.aws.inject(Mishap::Fail(500, "InternalError"), "ec2:DescribeInstances", 5, 2);
    cloud.aws.inject(Mishap::DropRequest, "ec2:TerminateInstances", 0, 1);
    cloud.aws.inject(Mishap::DropReply, "ec2:TerminateInstances", 1, 1);
    cloud.ok(&cloud.web(0)).omits("failed");
    cloud.ok(&cloud.web(1));
    assert_eq!((&*cloud.fleet(), cloud.launched(), cloud.aws.mishaps()), ("web 1, web 1", 4, 10));
}

#[test]
#[ignore = "needs moto"]
fn web_and_web_2_never_touch_each_other_or_a_stranger_on_pages_of_one() {
    let cloud = Cloud::new();
    cloud.aws.set("page_size", json!(1));
    cloud.launch("stranger");
    cloud.write("web-2.yaml", GROUP);
    cloud.ok(&cloud.web(0).replace("web", "web-2"));
    let others = cloud.ids();
    cloud.ok(&cloud.web(0));
    cloud.ok(&cloud.web(1));
    assert_eq!(cloud.fleet(), " 0, web 1, web 1, web-2 0, web-2 0");
    cloud.ok(&format!("destroy web.yaml --yes --set image={}", cloud.aws.images[1]));
    assert_eq!(cloud.ids(), others);
    assert!(cloud.aws.calls().iter().any(|call| call["input"]["NextToken"].is_string()));
}

#[test]
#[ignore = "needs moto"]
fn a_page_that_fails_is_not_the_end_of_the_listing() {
    let cloud = Cloud::new();
    cloud.write("web.yaml", &GROUP.replace("ec2: {},", "ec2: {}, settle: 0s,"));
    cloud.ok(&cloud.web(0));
    cloud.aws.forget_calls();
    cloud.aws.set("page_size", json!(1));
    cloud.aws.inject(Mishap::Fail(400, "InvalidNextToken"), "ec2:DescribeInstances", 1, Aws::ALWAYS);
    cloud.exits(3, &cloud.web(0)).says("ec2:DescribeInstances: InvalidNextToken");
    assert_eq!(cloud.aws.writes(), [""; 0]);
}

#[test]
#[ignore = "needs moto"]
fn a_denied_call_is_named_and_the_run_goes_on_once_it_is_allowed() {
    let cloud = Cloud::new();
    cloud.aws.inject(Mishap::Deny, "ec2:RunInstances", 0, Aws::ALWAYS);
    cloud.exits(3, &cloud.web(0)).says("not allowed to call ec2:RunInstances");
    cloud.aws.heal();
    cloud.ok("retry web --all");
    cloud.ok("resume web");
    assert_eq!((&*cloud.fleet(), cloud.launched()), ("web 0, web 0", 2));
}

#[test]
#[ignore = "needs moto"]
fn a_create_whose_instance_has_ended_meanwhile_launches_another() {
    let cloud = Cloud::new();
    cloud.write("web.yaml", &GROUP.replace("size: 2", "size: 1"));
    cloud.kill_at(&cloud.web(0), Mishap::HoldReply, "ec2:RunInstances", 0);
    cloud.aws.ask("ec2", "terminate_instances", json!({"InstanceIds": cloud.ids()}));
    cloud.ok("resume web");
    assert_eq!((&*cloud.fleet(), cloud.launched()), ("web 0", 2));
}
