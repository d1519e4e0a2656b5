//! Which operating system the user data is written for.

use data_encoding::BASE64;
use serde_json::Value;

use super::Comparer;
use crate::kinds::instance_group::{definition::*, resources::*, rules::default_families};

const ANNOTATION: &str = "the annotation instancemgr.keikoproj.io/os-family";

impl Comparer<'_> {
    /// Fails if the image cannot be launched, or would not understand the user data.
    pub(super) fn os_family(&self, eks: &Eks, diff: &mut ResourceDiff) -> Result<OsFamily, String> {
        let Discovery { image, image_details, published_family, cluster, .. } = self.discovery;
        let template = self.discovery.template.state().map(|it| &it.default.data);
        let former = template.and_then(family_of);
        let launched = former.filter(|_| template.is_some_and(|data| data["ImageId"] == **image));
        if self.discovery.is_image_missing && launched.is_none() {
            return Err(format!("there is no image {image} that this account may launch"));
        }
        let certain = published_family.or_else(|| image_details.certain_family());
        let family = match (eks.os_family, certain) {
            (Some(given), Some(actual)) if given != actual => {
                return Err(format!(
                    "the image {image} is {actual}, and os-family is {given}, so no instance could join the \
                     cluster; change {ANNOTATION}, or remove it"
                ));
            }
            (Some(given), _) => given,
            (None, _) => {
                let found = certain.or(launched).or_else(|| image_details.likely_family()).or(former);
                let found = found.unwrap_or(default_families(&cluster.version)[0]);
                if !suits(eks, found) {
                    return Err(format!(
                        "the image {image} seems to be {found}, but the group has settings for \
                         Amazon Linux 2; name the image's OS in {ANNOTATION}"
                    ));
                }
                found
            }
        };
        if family == OsFamily::AmazonLinux2023 && !eks.bootstrap.arguments.trim().is_empty() {
            diff.left_out.push(IGNORED_ARGUMENTS.into());
        }
        if *published_family == Some(OsFamily::AmazonLinux2) {
            diff.left_out.push(format!(
                "the image gets no more updates, since EKS ended Amazon Linux 2 in November 2025; to move on, set \
                 {ANNOTATION} to amazonlinux2023"
            ));
        }
        Ok(family)
    }
}

/// The operating system for which a launch template's user data is written.
fn family_of(data: &Value) -> Option<OsFamily> {
    Some(match &BASE64.decode(data["UserData"].as_str()?.as_bytes()).ok()?[..] {
        text if text.starts_with(b"#!") => OsFamily::AmazonLinux2,
        text if text.starts_with(b"MIME-Version") => OsFamily::AmazonLinux2023,
        text if text.starts_with(b"<powershell>") => OsFamily::Windows,
        _ => OsFamily::Bottlerocket,
    })
}

/// Whether a group that names no operating system can be written for this one. Its stages are then shell text.
fn suits(eks: &Eks, family: OsFamily) -> bool {
    let Bootstrap { before, after, arguments, container_runtime, .. } = &eks.bootstrap;
    let has_shell =
        !before.is_empty() || !after.is_empty() || eks.volumes.iter().any(|it| it.mount.is_some());
    let has_docker = container_runtime.as_deref() == Some("dockerd");
    match family {
        OsFamily::AmazonLinux2 => true,
        OsFamily::AmazonLinux2023 => !has_docker,
        OsFamily::Bottlerocket => !has_docker && !has_shell && arguments.is_empty(),
        OsFamily::Windows => !has_shell,
    }
}
