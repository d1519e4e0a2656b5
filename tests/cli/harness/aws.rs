//! An AWS account in moto, behind a fault proxy of the test's own. See `tests/beds/aws_proxy`.
//!
//! The proxy also refuses a request whose signature botocore would not have made, or that has a parameter
//! which AWS's API model lacks, or a launch template whose user data has flags that the real kubelet refuses.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::TcpStream,
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use serde_json::{Value, json};

use super::{Bed, CHECKOUT, text, until};

/// The emulator of all tests, and its control port. It ends when its input closes, however the tests end.
static EMULATOR: LazyLock<(Child, u16)> = LazyLock::new(|| {
    let mut python = Command::new(std::env::var_os("MOTO_PYTHON").unwrap_or("python3".into()));
    python.args(["-B", "-m", "aws_proxy"]).current_dir(format!("{CHECKOUT}/tests/beds"));
    let mut child = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut port = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut port).unwrap();
    (child, port.trim().parse().expect("moto did not start; tests/with-servers installs it"))
});

/// What the proxy does with a call.
#[derive(Debug, Clone, Copy)]
pub enum Mishap {
    /// Closes the connection, and carries nothing out.
    DropRequest,
    /// Carries it out, and closes the connection.
    DropReply,
    /// As `DropRequest`, but keeps the caller waiting until [`Aws::heal`].
    HoldRequest,
    /// As `DropReply`, but keeps the caller waiting until [`Aws::heal`].
    HoldReply,
    Throttle,
    Deny,
    /// Answers with this HTTP status and error code, and carries nothing out.
    Fail(u16, &'static str),
}

/// An account that has a VPC and three images.
#[derive(Clone)]
pub struct Aws {
    port: u16,
    pub account: String,
    pub vpc: String,
    /// In two zones.
    pub subnets: [String; 2],
    /// Its name is `nodes`.
    pub security_group: String,
    pub images: [String; 3],
}

impl Aws {
    pub const REGION: &str = "eu-west-1";

    /// As a count of calls, all of them.
    pub const ALWAYS: usize = 1_000_000;

    pub fn new() -> Self {
        let opened = post("/open", &Value::Null);
        let mut aws = Self {
            port: opened["port"].as_u64().unwrap().try_into().unwrap(),
            account: text(&opened["account"]).into(),
            vpc: String::new(),
            subnets: Default::default(),
            security_group: String::new(),
            images: Default::default(),
        };
        let make =
            |operation, input, id| text(aws.ask("ec2", operation, input).pointer(id).unwrap()).to_owned();
        let vpc = make("create_vpc", json!({"CidrBlock": "10.0.0.0/16"}), "/Vpc/VpcId");
        let subnets = [("a", "10.0.1.0/24"), ("b", "10.0.2.0/24")].map(|(zone, block)| {
            let zone = format!("{}{zone}", Self::REGION);
            let subnet = json!({"VpcId": vpc, "CidrBlock": block, "AvailabilityZone": zone});
            make("create_subnet", subnet, "/Subnet/SubnetId")
        });
        let group = json!({"VpcId": vpc, "GroupName": "nodes", "Description": "nodes"});
        let security_group = make("create_security_group", group, "/GroupId");
        let images = ["image-1", "image-2", "image-3"]
            .map(|name| make("register_image", json!({"Name": name}), "/ImageId"));
        (aws.vpc, aws.subnets, aws.security_group, aws.images) = (vpc, subnets, security_group, images);
        aws
    }

    /// Makes an EKS cluster in the VPC. `set("cluster", …)` changes what DescribeCluster says of it.
    pub fn create_cluster(&self, name: &str, version: &str) {
        let cluster = json!({
            "name": name,
            "version": version,
            "roleArn": format!("arn:aws:iam::{}:role/cluster", self.account),
            "resourcesVpcConfig": {"subnetIds": self.subnets, "securityGroupIds": [self.security_group]},
            "kubernetesNetworkConfig": {"serviceIpv4Cidr": "172.20.0.0/16", "ipFamily": "ipv4"},
        });
        self.ask("eks", "create_cluster", cluster);
        let network = json!({"vpcId": self.vpc, "subnetIds": self.subnets});
        self.set("cluster", json!({"resourcesVpcConfig": network}));
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Has the bed's processes reach this account through the proxy.
    pub fn admit(&self, bed: &Bed) {
        bed.set_env("AWS_ENDPOINT_URL", &self.endpoint());
        bed.set_env("AWS_REGION", Self::REGION);
        self.use_keys(bed, Some(&self.account));
    }

    /// The `account`, `key` and `secret` of a user of this account, or of a new and empty one.
    pub fn keys(&self, account: Option<&str>) -> Value {
        self.order("key", &json!(account))
    }

    /// Gives the bed's processes such [`Self::keys`].
    pub fn use_keys(&self, bed: &Bed, account: Option<&str>) {
        let keys = self.keys(account);
        bed.set_env("AWS_ACCESS_KEY_ID", text(&keys["key"]));
        bed.set_env("AWS_SECRET_ACCESS_KEY", text(&keys["secret"]));
    }

    /// Calls boto3, as in `ask("elbv2", "describe_target_groups", json!({}))`. It meets no fault and is not logged.
    #[track_caller]
    pub fn ask(&self, service: &str, operation: &str, arguments: Value) -> Value {
        self.try_ask(service, operation, arguments).unwrap_or_else(|error| panic!("{operation}: {error}"))
    }

    /// The error has a `Code` and a `Message`.
    pub fn try_ask(&self, service: &str, operation: &str, arguments: Value) -> Result<Value, Value> {
        let order = json!({"region": Self::REGION, "service": service, "operation": operation, "arguments": arguments});
        let answer = self.order("ask", &order);
        answer.get("Error").cloned().map_or(Ok(answer), Err)
    }

    /// The instances that have not been terminated.
    pub fn instances(&self) -> Vec<Value> {
        let listing = self.ask("ec2", "describe_instances", json!({}));
        let reservations = listing["Reservations"].as_array().unwrap().iter();
        let all = reservations.flat_map(|reservation| reservation["Instances"].as_array().unwrap());
        all.filter(|instance| instance["State"]["Name"] != "terminated").cloned().collect()
    }

    /// What has come of each running instance's boot, as `{id, role, fault, has_access_entry, reads_aws_auth}`.
    /// With a `fault`, no kubelet runs on it.
    pub fn boots(&self) -> Vec<Value> {
        serde_json::from_value(self.order("boots", &Self::REGION.into())).unwrap()
    }

    /// rollbook's calls, each `{action, input, account, region, is_write, is_done, is_faulted}`.
    pub fn calls(&self) -> Vec<Value> {
        serde_json::from_value(self.order("calls", &Value::Null)).unwrap()
    }

    /// The actions of the writes among [`Self::calls`], such as `ec2:RunInstances`.
    pub fn writes(&self) -> Vec<String> {
        let writes = self.calls().into_iter().filter(|call| call["is_write"] == true);
        writes.map(|call| text(&call["action"]).into()).collect()
    }

    pub fn forget_calls(&self) {
        self.order("forget", &Value::Null);
    }

    /// From now on lets `skip` of these calls pass, and has `mishap` befall the next `times`.
    /// `calls` is a pattern of actions, such as `ec2:Describe*`, or `write` for any write.
    pub fn inject(&self, mishap: Mishap, calls: &str, skip: usize, times: usize) {
        let (effect, status, code) = match mishap {
            Mishap::DropRequest => ("drop_request", 0, ""),
            Mishap::DropReply => ("drop_reply", 0, ""),
            Mishap::HoldRequest => ("hold_request", 0, ""),
            Mishap::HoldReply => ("hold_reply", 0, ""),
            Mishap::Throttle => ("throttle", 0, ""),
            Mishap::Deny => ("deny", 0, ""),
            Mishap::Fail(status, code) => ("fail", status, code),
        };
        let rule = json!({"effect": effect, "calls": calls, "skip": skip, "times": times, "status": status, "code": code});
        self.order("inject", &rule);
    }

    /// How many calls the mishaps in force have befallen.
    pub fn mishaps(&self) -> u64 {
        self.order("hits", &Value::Null).as_u64().unwrap()
    }

    #[track_caller]
    pub fn await_mishap(&self) {
        until("a call to meet its mishap", || self.mishaps() > 0);
    }

    /// Ends all mishaps.
    pub fn heal(&self) {
        self.order("heal", &Value::Null);
    }

    /// Changes a setting of the proxy:
    ///
    /// - `page_size`: the most items on a page.
    /// - `lag`: how many requests miss a new thing, and how often a read gives its last answer once that is outdated.
    /// - `policy`: the patterns of the only actions that are allowed.
    /// - `target_reports`: how often a load balancer's target is reported `initial` or `draining`. It starts at 2.
    /// - `parameters`: adds SSM parameters under `/aws/`, by name.
    /// - `cluster`: replaces fields of DescribeCluster's answer, such as `endpoint`.
    /// - `launch_error`: why no scaling group can launch an instance.
    /// - `checks_user_data`: if false, the kubelet's flags are not checked before an instance boots.
    pub fn set(&self, setting: &str, value: Value) {
        self.order(setting, &value);
    }

    fn order(&self, command: &str, order: &Value) -> Value {
        post(&format!("/{}/{command}", self.port), order)
    }
}

fn post(path: &str, body: &Value) -> Value {
    let (mut connection, body) = (TcpStream::connect(("127.0.0.1", EMULATOR.1)).unwrap(), body.to_string());
    let request = format!("POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    connection.write_all(request.as_bytes()).unwrap();
    let answer = io::read_to_string(connection).unwrap();
    let (_, body) = answer.split_once("\r\n\r\n").unwrap();
    serde_json::from_str(body).unwrap_or_else(|_| panic!("{path}: {body}"))
}
