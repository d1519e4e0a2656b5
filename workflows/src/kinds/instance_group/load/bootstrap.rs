//! What an `eks` group says about how its instances join the cluster.

use data_encoding::BASE64;

use super::{PREFIX, Reader, section::Section};
use crate::{
    kinds::instance_group::definition::{Bootstrap, OsFamily},
    kubernetes::Taint,
    limits::USER_DATA_BYTES,
    prelude::*,
};

const ROLE_LABEL: &str = "node.kubernetes.io/role";
const FAMILIES: [(&str, OsFamily); 4] = [
    ("amazonlinux2", OsFamily::AmazonLinux2),
    ("amazonlinux2023", OsFamily::AmazonLinux2023),
    ("bottlerocket", OsFamily::Bottlerocket),
    ("windows", OsFamily::Windows),
];

/// The annotation `os-family`, or else the setting.
pub fn os_family(reader: &Reader) -> Result<OsFamily, Problem> {
    let names = FAMILIES.map(|(name, _)| name);
    let find = |word: &str| FAMILIES.into_iter().find(|(name, _)| *name == word).map(|(_, family)| family);
    let setting = optional(&reader.settings.get("os_family"), |text| {
        find(text)
            .ok_or_else(|| text.span.problem(format!("unknown `os_family` `{text}`")).choose(text, names))
    })?;
    Ok(reader
        .annotation("os-family")
        .word(&names)?
        .and_then(find)
        .or(setting)
        .unwrap_or(OsFamily::AmazonLinux2))
}

pub fn lower(
    reader: &Reader,
    configuration: &Section,
    os_family: OsFamily,
    lifecycle: &str,
) -> Result<Bootstrap, Problem> {
    refuse_unfit(configuration, os_family)?;
    let options = configuration.get("bootstrapOptions");
    let max_pods = options.get("maxPods").unless_zero(1..=u32::MAX)?;
    if reader.is_on("custom-networking-enabled")? && max_pods.is_none() {
        let problem = reader.annotation("custom-networking-enabled").fault("is not supported by itself");
        return Err(problem.suggest(
            "set `bootstrapOptions.maxPods` to (network interfaces - 1) × (addresses on each - 1) + 2",
        ));
    }
    let switch = reader.settings.get("disable_windows_cluster_injection");
    let mut bootstrap = Bootstrap {
        labels: labels(reader, configuration, lifecycle)?,
        taints: taints(&configuration.get("taints"))?,
        arguments: configuration.get("bootstrapArguments").text().unwrap_or_default(),
        max_pods,
        container_runtime: options
            .get("containerRuntime")
            .word(&["containerd", "dockerd"])?
            .map(str::to_owned),
        omits_cluster_details: optional(&switch, |text| reader.place.flag(text))?.unwrap_or(false),
        ..Bootstrap::default()
    };
    let mut bytes = 0;
    for item in configuration.get("userData").items() {
        let stage = item.get("stage");
        let stages = match stage.required_word(&["PreBootstrap", "PostBootstrap", "NodeConfigYaml"])? {
            "PreBootstrap" => &mut bootstrap.before,
            "PostBootstrap" => &mut bootstrap.after,
            _ if os_family == OsFamily::AmazonLinux2023 => &mut bootstrap.node_configs,
            _ => {
                let problem = stage.fault("is `NodeConfigYaml`, which only Amazon Linux 2023 reads");
                return Err(
                    problem.suggest(format!("add the annotation `{PREFIX}os-family: amazonlinux2023`"))
                );
            }
        };
        let data = decoded(item.get("data").required_text()?);
        bytes += data.len();
        if bytes > USER_DATA_BYTES {
            let problem = item.fault(&format!("takes the user data over {} KiB", USER_DATA_BYTES >> 10));
            return Err(problem.suggest("EC2 takes no more, so have a short stage fetch the rest"));
        }
        stages.push(data);
    }
    Ok(bootstrap)
}

/// Refuses what this operating system's user data has no way to say.
fn refuse_unfit(configuration: &Section, os_family: OsFamily) -> Result<(), Problem> {
    const UNFIT: &str = "is not supported on this `os-family`";
    if os_family == OsFamily::Bottlerocket {
        let fix = "give the settings as TOML, in a stage of `userData`";
        configuration.get("bootstrapArguments").forbid(UNFIT, fix)?;
    }
    if matches!(os_family, OsFamily::Bottlerocket | OsFamily::Windows) {
        for volume in configuration.get("volumes").items() {
            volume.get("mountOptions").forbid(UNFIT, "mount the volume from a stage of `userData`")?;
        }
    }
    let runtime = configuration.get("bootstrapOptions").get("containerRuntime");
    if matches!(os_family, OsFamily::Bottlerocket | OsFamily::AmazonLinux2023)
        && runtime.text().is_some_and(|name| name.eq_ignore_ascii_case("dockerd"))
    {
        runtime.forbid(UNFIT, "use `containerd`")?;
    }
    Ok(())
}

fn labels(
    reader: &Reader,
    configuration: &Section,
    lifecycle: &str,
) -> Result<BTreeMap<String, String>, Problem> {
    let mut labels = BTreeMap::from([(format!("{PREFIX}lifecycle"), lifecycle.to_owned())]);
    let annotation = reader.annotation("default-labels");
    let listed = annotation.text().unwrap_or_else(|| format!("{ROLE_LABEL}={}", reader.name));
    for label in listed.split(',').map(str::trim).filter(|label| !label.is_empty()) {
        let (key, value) = label.split_once('=').unwrap_or((label, ""));
        let value = value.trim_matches('"');
        annotation.check_label(key, value)?;
        labels.insert(key.to_owned(), value.to_owned());
    }
    labels.extend(configuration.get("labels").labels()?);
    Ok(labels)
}

fn taints(list: &Section) -> Result<Vec<Taint>, Problem> {
    let mut taints: Vec<Taint> = Vec::new();
    for item in list.items() {
        let (key, value) = (item.get("key").required_text()?, item.get("value").text().unwrap_or_default());
        let effect = item.get("effect").required_word(&["NoSchedule", "PreferNoSchedule", "NoExecute"])?;
        item.check_label(&key, &value)?;
        if taints.iter().any(|other| other.key == key && other.effect == effect) {
            return Err(item.fault(&format!("repeats the taint `{key}:{effect}`")).suggest("keep one"));
        }
        taints.push(Taint { key, value, effect: effect.to_owned(), time_added: None });
    }
    Ok(taints)
}

/// A stage is base64 if it decodes to text. A short command such as `sync` is base64 too, but of no text.
fn decoded(data: String) -> String {
    let bytes = BASE64.decode(data.replace(['\r', '\n'], "").as_bytes()).ok();
    let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
    let is_text = |text: &String| text.chars().all(|c| !c.is_control() || c.is_ascii_whitespace());
    text.filter(is_text).unwrap_or(data)
}
