//! The user data with which an instance joins its cluster.
//!
//! The text is part of the launch template, so any change to it replaces every instance of every group.

use std::net::Ipv4Addr;

use crate::{
    kinds::instance_group::definition::{Bootstrap, Eks, OsFamily},
    prelude::*,
};

const IMAGE_LABEL: &str = "instancemgr.keikoproj.io/image";

/// Starts a block that runs only in the warm pool, and has the user data run again at the next boot.
const IF_WARMING: &str = r#"imds=http://169.254.169.254/latest
token=$(curl -fsS --retry 5 -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 600' "$imds/api/token")
for _ in $(seq 60); do
  target=$(curl -fsS -H "X-aws-ec2-metadata-token: $token" "$imds/meta-data/autoscaling/target-lifecycle-state") && break
  sleep 2
done
if [[ $target == Warmed:* ]]; then
  rm -f /var/lib/cloud/instance/sem/config_scripts_user"#;

/// nodeadm starts the kubelet whatever a script does. A condition under /run stops that until the next boot.
const HOLD_KUBELET: &str = r"  mkdir -p /run/systemd/system/kubelet.service.d
  printf '[Unit]\nConditionPathExists=!/run\n' > /run/systemd/system/kubelet.service.d/warm-pool.conf
  systemctl daemon-reload";

const LEAVE_IF_WARMING_ON_WINDOWS: &str = r#"$imds = 'http://169.254.169.254/latest'
$token = Invoke-RestMethod -Method Put -Uri "$imds/api/token" -Headers @{'X-aws-ec2-metadata-token-ttl-seconds' = '600'}
$target = Invoke-RestMethod -Uri "$imds/meta-data/autoscaling/target-lifecycle-state" -Headers @{'X-aws-ec2-metadata-token' = $token}
if ($target -like 'Warmed:*') {
  $launch = "$env:ProgramFiles\Amazon\EC2Launch\EC2Launch.exe"
  if (Test-Path $launch) { & $launch reset } else { & "$env:ProgramData\Amazon\EC2-Windows\Launch\Scripts\InitializeInstance.ps1" -Schedule }
  exit 0
}"#;

type Labels = BTreeMap<String, String>;

/// What an instance needs to know about a cluster to join it.
#[derive(Debug, Clone, Copy)]
pub struct JoinDetails<'a> {
    /// Its name.
    pub name: &'a str,
    /// The URL of its API server.
    pub endpoint: &'a str,
    /// Its certificate authority, in base64 as reported.
    pub certificate: &'a str,
    /// The range of its services' addresses, IPv4 or IPv6.
    pub service_cidr: Option<&'a str>,
}

/// The user data, not yet in base64, of a group whose image has the id `image`.
pub fn user_data(eks: &Eks, family: OsFamily, cluster: &JoinDetails, image: &str) -> String {
    let mut labels = eks.bootstrap.labels.clone();
    labels.insert(IMAGE_LABEL.to_owned(), image.to_owned());
    let lines = match family {
        OsFamily::AmazonLinux2 => amazon_linux_2(eks, cluster, &labels),
        OsFamily::AmazonLinux2023 => amazon_linux_2023(eks, cluster, &labels),
        OsFamily::Bottlerocket => bottlerocket(eks, cluster, &labels),
        OsFamily::Windows => windows(eks, cluster, &labels),
    };
    lines.iter().flat_map(|line| [line.trim_end_matches('\n'), "\n"]).collect()
}

fn amazon_linux_2(eks: &Eks, cluster: &JoinDetails, labels: &Labels) -> Vec<String> {
    let bootstrap = &eks.bootstrap;
    let [name, endpoint, ca] = [cluster.name, cluster.endpoint, cluster.certificate].map(shell);
    let mut command =
        format!("/etc/eks/bootstrap.sh {name} --apiserver-endpoint {endpoint} --b64-cluster-ca {ca}");
    // Given the endpoint, the script does not ask EKS, and would guess the address of the cluster's DNS.
    if let Some(cidr) = cluster.service_cidr.filter(|cidr| cidr.contains(':')) {
        command += &format!(" --ip-family ipv6 --service-ipv6-cidr {}", shell(cidr));
    } else if let Some(address) = dns_address(cluster) {
        command += &format!(" --dns-cluster-ip {address}");
    }
    if bootstrap.max_pods.is_some() {
        command += " --use-max-pods false";
    }
    if let Some(runtime) = &bootstrap.container_runtime {
        command += &format!(" --container-runtime {runtime}");
    }
    command += &format!(" --kubelet-extra-args {}", shell(&kubelet_arguments(bootstrap, labels)));

    let mut lines = preparation(eks);
    if eks.warm_pool.is_some() {
        lines.push(format!("{IF_WARMING}\n  exit 0\nfi"));
    }
    lines.push(command);
    lines.extend(bootstrap.after.iter().cloned());
    lines
}

fn amazon_linux_2023(eks: &Eks, cluster: &JoinDetails, labels: &Labels) -> Vec<String> {
    const SCRIPT: &str = "text/x-shellscript; charset=\"utf-8\"";
    const NODE_CONFIG: &str = "application/node.eks.aws";
    let bootstrap = &eks.bootstrap;
    let mut config = vec![
        "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  cluster:".to_owned(),
        format!("    name: {}", quoted(cluster.name)),
        format!("    apiServerEndpoint: {}", quoted(cluster.endpoint)),
        format!("    certificateAuthority: {}", quoted(cluster.certificate)),
    ];
    config.extend(cluster.service_cidr.map(|cidr| format!("    cidr: {}", quoted(cidr))));
    config.push("  kubelet:".to_owned());
    config.extend(bootstrap.max_pods.map(|most| format!("    config:\n      maxPods: {most}")));
    config.push("    flags:".to_owned());
    config.extend(registration(bootstrap, labels).iter().map(|flag| format!("      - {}", quoted(flag))));

    let mut script = preparation(eks);
    if eks.warm_pool.is_some() {
        script.push(format!("{IF_WARMING}\n{HOLD_KUBELET}\n  exit 0\nfi"));
    }
    script.extend(bootstrap.after.iter().cloned());

    let mut parts: Vec<_> = bootstrap.node_configs.iter().map(|own| (NODE_CONFIG, own.clone())).collect();
    parts.extend([(NODE_CONFIG, config.join("\n")), (SCRIPT, script.join("\n"))]);
    let mut boundary = "rollbook-part".to_owned();
    while parts.iter().any(|(_, body)| body.contains(&boundary)) {
        boundary.push('x');
    }
    let mut lines =
        vec![format!("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"{boundary}\"")];
    for (content_type, body) in parts {
        lines.push(format!("\n--{boundary}\nContent-Type: {content_type}\n\n{body}"));
    }
    lines.push(format!("\n--{boundary}--"));
    lines
}

fn bottlerocket(eks: &Eks, cluster: &JoinDetails, labels: &Labels) -> Vec<String> {
    let bootstrap = &eks.bootstrap;
    let mut lines = bootstrap.before.clone();
    if eks.warm_pool.is_some() {
        lines.push("[settings.autoscaling]\nshould-wait = true".to_owned());
    }
    lines.extend([
        "[settings.kubernetes]".to_owned(),
        format!("cluster-name = {}", quoted(cluster.name)),
        format!("api-server = {}", quoted(cluster.endpoint)),
        format!("cluster-certificate = {}", quoted(cluster.certificate)),
    ]);
    lines.extend(bootstrap.max_pods.map(|most| format!("max-pods = {most}")));
    lines.push("[settings.kubernetes.node-labels]".to_owned());
    lines.extend(labels.iter().map(|(key, value)| format!("{} = {}", quoted(key), quoted(value))));
    let mut taints: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for taint in &bootstrap.taints {
        taints.entry(&taint.key).or_default().push(quoted(&format!("{}:{}", taint.value, taint.effect)));
    }
    if !taints.is_empty() {
        lines.push("[settings.kubernetes.node-taints]".to_owned());
    }
    lines.extend(taints.iter().map(|(key, values)| format!("{} = [{}]", quoted(key), values.join(", "))));
    lines.extend(bootstrap.after.iter().cloned());
    lines
}

fn windows(eks: &Eks, cluster: &JoinDetails, labels: &Labels) -> Vec<String> {
    let bootstrap = &eks.bootstrap;
    let mut options = vec![("EKSClusterName", cluster.name.to_owned())];
    if !bootstrap.omits_cluster_details {
        options.push(("APIServerEndpoint", cluster.endpoint.to_owned()));
        options.push(("Base64ClusterCA", cluster.certificate.to_owned()));
        options.extend(dns_address(cluster).map(|address| ("DNSClusterIP", address.to_string())));
    }
    options.extend(bootstrap.container_runtime.clone().map(|runtime| ("ContainerRuntime", runtime)));
    options.push(("KubeletExtraArgs", kubelet_arguments(bootstrap, labels)));
    let options: Vec<String> =
        options.iter().map(|(name, value)| format!("-{name} '{}'", value.replace('\'', "''"))).collect();

    let mut lines = vec!["<powershell>".to_owned()];
    lines.extend(bootstrap.before.iter().cloned());
    if eks.warm_pool.is_some() {
        lines.push(LEAVE_IF_WARMING_ON_WINDOWS.to_owned());
    }
    let options = options.join(" ");
    lines.push(format!(r#"& "$env:ProgramFiles\Amazon\EKS\Start-EKSBootstrap.ps1" {options} *>&1"#));
    lines.extend(bootstrap.after.iter().cloned());
    lines.push("</powershell>".to_owned());
    lines
}

/// The start of a shell script: the user's first stages, and the mounts. It may run at two boots.
fn preparation(eks: &Eks) -> Vec<String> {
    let mut lines = vec!["#!/bin/bash".to_owned()];
    lines.extend(eks.bootstrap.before.iter().cloned());
    for volume in &eks.volumes {
        let Some(mount) = &volume.mount else { continue };
        let (device, path) = (shell(&volume.device), shell(&mount.path));
        // A volume from a snapshot has a file system already, with data on it.
        lines.push(format!("blkid {device} || mkfs.{} {device}", mount.file_system));
        lines.push(format!("mkdir -p {path}\nmountpoint -q {path} || mount {device} {path}"));
        if mount.persists {
            let entry =
                shell(&format!("{} {} {} defaults 0 2", volume.device, mount.path, mount.file_system));
            lines.push(format!("grep -qxF {entry} /etc/fstab || echo {entry} >> /etc/fstab"));
        }
    }
    lines
}

/// The kubelet's flags for a node's labels and taints.
fn registration(bootstrap: &Bootstrap, labels: &Labels) -> Vec<String> {
    let labels: Vec<String> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let taints =
        bootstrap.taints.iter().map(|taint| format!("{}={}:{}", taint.key, taint.value, taint.effect));
    let mut taints: Vec<String> = taints.collect();
    taints.sort();
    let mut flags = vec![format!("--node-labels={}", labels.join(","))];
    flags.extend((!taints.is_empty()).then(|| format!("--register-with-taints={}", taints.join(","))));
    flags
}

fn kubelet_arguments(bootstrap: &Bootstrap, labels: &Labels) -> String {
    let mut flags = registration(bootstrap, labels);
    flags.extend(bootstrap.arguments.split_whitespace().map(str::to_owned));
    flags.extend(bootstrap.max_pods.map(|most| format!("--max-pods={most}")));
    flags.join(" ")
}

/// EKS gives the cluster's DNS the tenth address of the services' range.
fn dns_address(cluster: &JoinDetails) -> Option<Ipv4Addr> {
    let network: Ipv4Addr = cluster.service_cidr?.split('/').next()?.parse().ok()?;
    Some(Ipv4Addr::from_bits(network.to_bits().checked_add(10)?))
}

/// Quotes text as one word for bash. This is not left to a crate, because a change in its quoting would replace every
/// instance.
fn shell(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "+-./:=_".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Quotes text for YAML or TOML, both of which accept a JSON string.
fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}
