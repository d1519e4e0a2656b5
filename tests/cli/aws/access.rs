//! Credentials, accounts and regions.

use std::{fs, path::Path};

use super::*;

/// A cloud whose processes have no keys and no region in their environment.
fn keyless() -> Cloud {
    let cloud = Cloud::new();
    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"]
        .iter()
        .for_each(|name| cloud.unset_env(name));
    cloud.write(
        "job.yaml",
        "kind: rolling-update\nmembers: {ec2: {tags: {role: web}}}\neach: [{run: act patch}]",
    );
    cloud
}

/// Keys for a new account, as JSON and as the lines of a profile.
fn user(cloud: &Cloud) -> (Value, String) {
    let keys = cloud.aws.keys(None);
    let lines = format!(
        "aws_access_key_id = {}\naws_secret_access_key = {}",
        text(&keys["key"]),
        text(&keys["secret"])
    );
    (keys, lines)
}

fn holds(path: &Path, secret: &[u8]) -> bool {
    match fs::read_dir(path) {
        Ok(mut folder) => folder.any(|file| holds(&file.unwrap().path(), secret)),
        Err(_) => {
            path.is_file() && fs::read(path).unwrap().windows(secret.len()).any(|bytes| bytes == secret)
        }
    }
}

#[test]
#[ignore = "needs moto"]
fn each_source_of_credentials_leads_to_its_account() {
    let cloud = keyless();
    let ((keys, lines), (other, other_lines)) = (user(&cloud), user(&cloud));
    let role = format!("role_arn = arn:aws:iam::{}:role/ops", cloud.aws.account);
    let printed = json!({"Version": 1, "AccessKeyId": other["key"], "SecretAccessKey": other["secret"]});
    cloud.write("printed", &printed.to_string());
    cloud.write("token", "a-token");
    cloud.write(".aws/credentials", &format!("[default]\n{lines}\n[own]\n{other_lines}"));
    let profiles = [
        ("process", "credential_process = cat printed".to_owned(), text(&other["account"])),
        ("role", format!("{role}\nsource_profile = process\nexternal_id = 77"), &cloud.aws.account),
        (
            "chain",
            "role_arn = arn:aws:iam::999999999999:role/far\nsource_profile = role".into(),
            "999999999999",
        ),
        ("own", format!("{role}\nsource_profile = own"), &cloud.aws.account),
        ("web", format!("{role}\nweb_identity_token_file = token"), &cloud.aws.account),
        ("default", String::new(), text(&keys["account"])),
    ];
    let section = |name| if name == "default" { "default".into() } else { format!("profile {name}") };
    let config = profiles
        .iter()
        .map(|(name, lines, _)| format!("[{}]\nregion = eu-west-1\n{lines}\n", section(*name)));
    cloud.write(".aws/config", &config.collect::<String>());
    let lands_in = |account: &str| {
        cloud.aws.forget_calls();
        let said = cloud.ok("plan job.yaml");
        let last = cloud.aws.calls().pop().unwrap_or_else(|| panic!("{said}"));
        assert_eq!([&last["action"], &last["account"]], ["ec2:DescribeInstances", account], "{said}");
    };
    for (name, _, account) in &profiles {
        cloud.set_env("AWS_PROFILE", name);
        lands_in(account);
    }
    cloud.set_env("AWS_ROLE_ARN", "arn:aws:iam::888888888888:role/pod");
    cloud.set_env("AWS_WEB_IDENTITY_TOKEN_FILE", "token");
    lands_in("888888888888");
    cloud.aws.use_keys(&cloud, Some(&cloud.aws.account));
    lands_in(&cloud.aws.account);
    cloud.write("job.yaml", &cloud.read("job.yaml").replace("{tags:", "{profile: process, tags:"));
    lands_in(text(&other["account"]));
}

#[test]
#[ignore = "needs moto"]
fn a_source_that_is_broken_is_named_and_no_other_is_tried() {
    let cloud = keyless();
    cloud.set_env("AWS_REGION", Aws::REGION);
    cloud.exits(3, "run job.yaml").says("no AWS credentials were found");
    let role = "role_arn = arn:aws:iam::999999999999:role/ops";
    cloud.write(".aws/credentials", &format!("[default]\n{}", user(&cloud).1));
    cloud.write("printed", r#"{"Version": "a-secret-in-the-wrong-place"}"#);
    for (lines, cause) in [
        (String::new(), "the AWS profile `it` is missing"),
        ("credential_process = false".into(), "false exited with 1"),
        ("credential_process = cat printed".into(), "cat printed no JSON with `Version: 1`"),
        ("login_session = arn:aws:iam::999999999999:user/ops".into(), "has login_session"),
        (
            "aws_access_key_id = AKIAHALF".into(),
            "has aws_access_key_id, but lacks the other settings that it needs",
        ),
        (format!("{role}\nsource_profile = it"), "a cycle of source profiles"),
        (format!("{role}\nsource_profile = default\nmfa_serial = 1"), "mfa_serial"),
        (format!("{role}\ncredential_source = Environment"), "credential_source that gives no credentials"),
    ] {
        cloud.write(".aws/config", &format!("[profile it]\n{lines}"));
        cloud.set_env("AWS_PROFILE", "it");
        cloud.exits(3, "resume job").says(cause).omits("a-secret");
    }
    assert_eq!(cloud.aws.calls(), [Value::Null; 0]);
}

#[test]
#[ignore = "needs moto"]
fn the_default_profile_never_gives_way_to_a_containers_identity_and_that_is_asked_three_times() {
    let cloud = keyless();
    let [own, container] = [(); 2].map(|()| cloud.aws.keys(None));
    let printed = |keys: &Value| {
        json!({"Version": 1, "AccessKeyId": keys["key"], "SecretAccessKey": keys["secret"], "Token": "", "Expiration": "2100-01-01T00:00:00Z"})
            .to_string()
    };
    let body = &*printed(&container).leak();
    let agent = Web::start(move |_, before| Some(if before < 2 { (503, "starting") } else { (200, body) }));
    cloud.set_env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &format!("http://{}/credentials", agent.address));
    cloud.set_env("AWS_REGION", Aws::REGION);
    cloud.write("my keys", &printed(&own));
    let process = "credential_process = cat 'my keys'";
    let last_account = || cloud.aws.calls().pop().unwrap()["account"].take();

    cloud.write(".aws/credentials", "[default]\nlogin_session = arn:aws:iam::999999999999:user/ops");
    cloud.ok("plan job.yaml").says("has login_session");
    cloud.write(".aws/credentials", &format!("[default]\n{process}"));
    cloud.ok("plan job.yaml");
    assert_eq!(last_account(), own["account"]);
    cloud.remove(".aws/credentials");
    cloud.write(".aws/config", &format!("[profile default]\n{process}"));
    cloud.ok("plan job.yaml").says("write `[default]`");
    agent.saw("");

    cloud.remove(".aws/config");
    cloud.ok("plan job.yaml");
    assert_eq!((last_account(), agent.requests().len()), (container["account"].clone(), 3));
}

#[test]
#[ignore = "needs moto"]
fn a_run_waits_while_its_account_or_region_is_another() {
    let cloud = Cloud::new();
    cloud.kill_at(&cloud.web(0), Mishap::HoldReply, "ec2:RunInstances", 0);
    let recorded = format!("account {} in eu-west-1", cloud.aws.account);
    cloud.ok("history web").says(&recorded);

    cloud.aws.use_keys(&cloud, None);
    cloud.exits(3, "resume web");
    cloud.status("web").waits_for(&format!("but this run expects {recorded}"));
    cloud.aws.admit(&cloud);
    cloud.set_env("AWS_REGION", "us-west-2");
    cloud.exits(3, "resume web").says("in us-west-2");
    let is_at_home = |call: &Value| call["account"] == *cloud.aws.account && call["region"] == Aws::REGION;
    assert!(
        cloud.aws.calls().iter().all(|call| is_at_home(call) || call["action"] == "sts:GetCallerIdentity")
    );

    cloud.aws.admit(&cloud);
    cloud.ok("resume web");
    assert_eq!((&*cloud.fleet(), cloud.launched()), ("web 0, web 0", 2));
}

#[test]
#[ignore = "needs moto"]
fn a_run_that_waits_for_its_account_can_be_cancelled() {
    let cloud = Cloud::new();
    cloud.kill_at(&cloud.web(0), Mishap::HoldReply, "ec2:RunInstances", 0);
    cloud.aws.use_keys(&cloud, None);
    cloud.exits(3, "resume web");
    cloud.ok("cancel web");
    cloud.exits(1, "resume web");
    assert_eq!(cloud.status("web").state(), "cancelled");
}

#[test]
#[ignore = "needs moto"]
fn a_service_has_its_own_endpoint_and_a_region_in_the_definition_wins() {
    let cloud = Cloud::new();
    let (_socket, closed) = closed_port();
    cloud.set_env("AWS_MAX_ATTEMPTS", "2");
    cloud.set_env("AWS_ENDPOINT_URL", &format!("http://127.0.0.1:{closed}"));
    cloud.set_env("AWS_ENDPOINT_URL_STS", &cloud.aws.endpoint());
    cloud.write_roll("job.yaml", "members: {ec2: {region: us-west-2, tags: {role: web}}}");
    cloud.ok("plan job.yaml").says("ec2:DescribeInstances: cannot reach").says("(after 2 tries)");
    cloud.set_env("AWS_ENDPOINT_URL_EC2", &cloud.aws.endpoint());
    cloud.ok("plan job.yaml");
    let last = cloud.aws.calls().pop().unwrap();
    assert_eq!([&last["action"], &last["region"]], ["ec2:DescribeInstances", "us-west-2"]);
}

#[test]
#[ignore = "needs moto"]
fn credentials_reach_neither_the_output_nor_the_store() {
    let cloud = Cloud::new();
    let keys = cloud.aws.keys(Some(&cloud.aws.account));
    cloud.ok(&cloud.web(0));
    // The proxy's refusal quotes the request's headers, as AWS's does.
    cloud.set_env("AWS_SECRET_ACCESS_KEY", "a-secret-that-is-wrong");
    cloud.exits(3, &cloud.web(1)).says("SignatureDoesNotMatch");
    for secret in [text(&keys["key"]), text(&keys["secret"]), "a-secret-that-is-wrong"] {
        assert!(
            !holds(&cloud.path("store"), secret.as_bytes())
                && !holds(&cloud.path("output"), secret.as_bytes())
        );
    }
}

#[test]
#[ignore = "needs moto"]
fn a_containers_credentials_are_renewed_and_not_used_once_they_are_another_accounts() {
    let cloud = keyless();
    let [own, other] = [Some(&*cloud.aws.account), None].map(|account| cloud.aws.keys(account));
    let agent = Web::start(move |_, before| {
        let keys = if before < 2 { &own } else { &other };
        // So close to their expiry they are good for one call, and are then renewed.
        let expiry = (chrono::Utc::now() + chrono::TimeDelta::seconds(100)).to_rfc3339();
        let body = json!({
            "AccessKeyId": keys["key"], "SecretAccessKey": keys["secret"], "Token": "", "Expiration": expiry,
        });
        Some((200, &*body.to_string().leak()))
    });
    cloud.set_env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &format!("http://{}/credentials", agent.address));
    cloud.set_env("AWS_REGION", Aws::REGION);
    cloud.exits(3, &cloud.web(0)).says("but this run expects account");
    let calls = cloud.aws.calls().into_iter().filter(|call| call["action"] != "sts:GetCallerIdentity");
    assert_eq!(column(&calls.collect(), "account"), [&cloud.aws.account]);
}
