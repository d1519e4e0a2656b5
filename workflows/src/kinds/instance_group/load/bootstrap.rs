//! What an `eks` group says about how its instances join the cluster.

use data_encoding::BASE64;

use super::{GroupReader, PREFIX, Section, StringMap};
use crate::{
    kinds::instance_group::definition::{Bootstrap, CustomNetworking, IGNORED_ARGUMENTS, OsFamily},
    kubernetes::Taint,
    limits::USER_DATA_BYTES,
    prelude::*,
};

const ROLE_LABEL: &str = "node.kubernetes.io/role";
/// kube-proxy and the VPC CNI.
const HOST_PODS: u32 = 2;

/// The annotations of custom networking, unless `maxPods` says how many pods a node takes.
pub fn custom_networking(
    reader: &GroupReader,
    configuration: &Section,
) -> Result<Option<CustomNetworking>, Problem> {
    let max_pods = configuration.get("bootstrapOptions").get("maxPods").unless_zero(1..=u32::MAX)?;
    if !reader.is_on("custom-networking-enabled")? || max_pods.is_some() {
        return Ok(None);
    }
    let written = reader.annotation("custom-networking-host-pods");
    let host_pods =
        optional(&written.text(), |text| text.parse().map_err(|_| written.problem("is not a whole number")))?;
    let has_prefixes = reader.is_on("custom-networking-prefix-assignment-enabled")?;
    Ok(Some(CustomNetworking { host_pods: host_pods.unwrap_or(HOST_PODS), has_prefixes }))
}
/// The annotation `os-family`, or else the setting.
pub fn os_family(reader: &GroupReader) -> Result<Option<OsFamily>, Problem> {
    let names = OsFamily::ALL.map(OsFamily::name);
    let find = |word: &str| OsFamily::ALL.into_iter().find(|family| family.name() == word);
    let setting = optional(&reader.settings.get("os_family"), |text| {
        let unknown = || text.span.problem(format!("unknown `os_family` `{text}`")).choose(text, names);
        find(text).ok_or_else(unknown)
    })?;
    let annotated = reader.annotation("os-family").word(&names)?.and_then(find);
    Ok(annotated.or(setting))
}

pub fn load(
    reader: &mut GroupReader,
    configuration: &Section,
    os_family: Option<OsFamily>,
    lifecycle: &str,
) -> Result<Bootstrap, Problem> {
    optional(&os_family, |family| refuse_unsupported(configuration, *family))?;
    let arguments = configuration.get("bootstrapArguments");
    if os_family != Some(OsFamily::AmazonLinux2023) {
        check_label_flags(&arguments)?;
    } else if arguments.is_set() {
        reader.warnings.push(IGNORED_ARGUMENTS.into());
    }
    let options = configuration.get("bootstrapOptions");
    let max_pods = options.get("maxPods").unless_zero(1..=u32::MAX)?;
    let switch = reader.settings.get("disable_windows_cluster_injection");
    let mut bootstrap = Bootstrap {
        labels: labels(reader, configuration, lifecycle)?,
        taints: taints(&configuration.get("taints"))?,
        arguments: arguments.text().unwrap_or_default(),
        max_pods,
        container_runtime: options.get("containerRuntime").choice(&["containerd", "dockerd"])?,
        omits_cluster_details: optional(&switch, |text| reader.place.flag(text))?.unwrap_or(false),
        ..Bootstrap::default()
    };
    let mut bytes = 0;
    for item in configuration.get("userData").items() {
        let stage = item.get("stage");
        let stages = match stage.required_word(&["PreBootstrap", "PostBootstrap", "NodeConfigYaml"])? {
            "PreBootstrap" => &mut bootstrap.before,
            "PostBootstrap" => &mut bootstrap.after,
            _ if os_family == Some(OsFamily::AmazonLinux2023) => &mut bootstrap.node_configs,
            _ => {
                let problem = stage.problem("is `NodeConfigYaml`, which only Amazon Linux 2023 reads");
                let fix = format!("add the annotation `{PREFIX}os-family: amazonlinux2023`");
                return Err(problem.suggest(fix));
            }
        };
        let data = decoded(item.get("data").required_text()?);
        bytes += data.len();
        if bytes > USER_DATA_BYTES {
            let problem = item.problem(&format!("takes the user data over {} KiB", USER_DATA_BYTES >> 10));
            return Err(problem.suggest("EC2 takes no more, so have a short stage fetch the rest"));
        }
        stages.push(data);
    }
    Ok(bootstrap)
}

/// Refuses settings that this operating system's user data cannot express.
fn refuse_unsupported(configuration: &Section, os_family: OsFamily) -> Result<(), Problem> {
    const UNSUPPORTED: &str = "is not supported on this `os-family`";
    if os_family == OsFamily::Bottlerocket {
        let fix = "give the settings as TOML, in a stage of `userData`";
        configuration.get("bootstrapArguments").forbid(UNSUPPORTED, fix)?;
    }
    if matches!(os_family, OsFamily::Bottlerocket | OsFamily::Windows) {
        for volume in configuration.get("volumes").items() {
            volume.get("mountOptions").forbid(UNSUPPORTED, "mount the volume from a stage of `userData`")?;
        }
    }
    let runtime = configuration.get("bootstrapOptions").get("containerRuntime");
    if matches!(os_family, OsFamily::Bottlerocket | OsFamily::AmazonLinux2023)
        && runtime.text().is_some_and(|name| name.eq_ignore_ascii_case("dockerd"))
    {
        runtime.forbid(UNSUPPORTED, "use `containerd`")?;
    }
    Ok(())
}

fn labels(reader: &GroupReader, configuration: &Section, lifecycle: &str) -> Result<StringMap, Problem> {
    let mut labels = BTreeMap::from([(format!("{PREFIX}lifecycle"), lifecycle.to_owned())]);
    let annotation = reader.annotation("default-labels");
    let listed = annotation.text().unwrap_or_else(|| format!("{ROLE_LABEL}={}", reader.name));
    labels.extend(listed_labels(&annotation, &listed)?);
    labels.extend(configuration.get("labels").labels()?);
    Ok(labels)
}

/// Reads `a=b,c=d`, which is all or part of `field`.
fn listed_labels(field: &Section, listed: &str) -> Result<StringMap, Problem> {
    let mut labels = StringMap::new();
    for label in listed.split(',').map(str::trim).filter(|label| !label.is_empty()) {
        let (key, value) = label.split_once('=').unwrap_or((label, ""));
        let value = value.trim_matches('"');
        field.check_node_label(key, value)?;
        labels.insert(key.to_owned(), value.to_owned());
    }
    Ok(labels)
}

/// Checks the labels that the kubelet's own arguments give.
fn check_label_flags(arguments: &Section) -> Result<(), Problem> {
    let text = arguments.text().unwrap_or_default();
    for rest in text.split("--node-labels").skip(1) {
        let listed = rest.trim_start_matches('=').split_whitespace().next().unwrap_or_default();
        listed_labels(arguments, listed.trim_matches(['"', '\'']))?;
    }
    Ok(())
}

fn taints(list: &Section) -> Result<Vec<Taint>, Problem> {
    let mut taints: Vec<Taint> = Vec::new();
    for item in list.items() {
        let (key, value) = (item.get("key").required_text()?, item.get("value").text().unwrap_or_default());
        let effect = item.get("effect").required_word(&["NoSchedule", "PreferNoSchedule", "NoExecute"])?;
        item.check_label(&key, &value)?;
        if taints.iter().any(|other| other.key == key && other.effect == effect) {
            return Err(item.problem(&format!("repeats the taint `{key}:{effect}`")).suggest("keep one"));
        }
        taints.push(Taint { key, value, effect: effect.to_owned(), time_added: None });
    }
    Ok(taints)
}

/// Decodes a stage if it is base64 for text. A short command such as `sync` is valid base64 too, but decodes to
/// binary data.
fn decoded(data: String) -> String {
    let bytes = BASE64.decode(data.replace(['\r', '\n'], "").as_bytes()).ok();
    let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
    let is_text = |text: &String| text.chars().all(|c| !c.is_control() || c.is_ascii_whitespace());
    text.filter(is_text).unwrap_or(data)
}
