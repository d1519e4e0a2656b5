//! Where the id of a machine image is published.

use crate::kinds::instance_group::{Eks, Image, definition::OsFamily};

const AMAZON_LINUX_2: &str = "/aws/service/eks/optimized-ami/{version}/amazon-linux-2/{release}/image_id";
const AMAZON_LINUX_2_ARM: &str =
    "/aws/service/eks/optimized-ami/{version}/amazon-linux-2-arm64/{release}/image_id";
const AMAZON_LINUX_2023: &str =
    "/aws/service/eks/optimized-ami/{version}/amazon-linux-2023/{arch}/standard/{release}/image_id";
const BOTTLEROCKET: &str = "/aws/service/bottlerocket/aws-k8s-{version}/{arch}/{release}/image_id";
const WINDOWS: &str =
    "/aws/service/ami-windows-{release}/Windows_Server-2019-English-Core-EKS_Optimized-{version}/image_id";

/// The SSM parameter that holds the id of a group's image, unless the group gives the id itself.
///
/// `version` is the cluster's, such as `1.31`. `architecture` is the instance type's: `x86_64` or `arm64`.
pub fn image_parameter(eks: &Eks, version: &str, architecture: &str) -> Option<String> {
    let Image::Lookup { release, parameter } = &eks.image else { return None };
    let published = match eks.os_family {
        OsFamily::AmazonLinux2 if architecture == "arm64" => AMAZON_LINUX_2_ARM,
        OsFamily::AmazonLinux2 => AMAZON_LINUX_2,
        OsFamily::AmazonLinux2023 => AMAZON_LINUX_2023,
        OsFamily::Bottlerocket => BOTTLEROCKET,
        OsFamily::Windows => WINDOWS,
    };
    let is_amazon_linux = matches!(eks.os_family, OsFamily::AmazonLinux2 | OsFamily::AmazonLinux2023);
    let latest = if is_amazon_linux { "recommended" } else { "latest" };
    let pattern = parameter.as_deref().unwrap_or(published);
    let release = release.as_deref().unwrap_or(latest);
    Some(pattern.replace("{version}", version).replace("{arch}", architecture).replace("{release}", release))
}
