//! Where the id of a machine image is published, and which operating system an image has.

use serde::{Deserialize, Serialize};

use crate::kinds::instance_group::{Eks, Image, definition::OsFamily};

const AMAZON_LINUX_2: &str = "/aws/service/eks/optimized-ami/{version}/amazon-linux-2/{release}/image_id";
const AMAZON_LINUX_2_ARM: &str =
    "/aws/service/eks/optimized-ami/{version}/amazon-linux-2-arm64/{release}/image_id";
const AMAZON_LINUX_2023: &str =
    "/aws/service/eks/optimized-ami/{version}/amazon-linux-2023/{arch}/standard/{release}/image_id";
const BOTTLEROCKET: &str = "/aws/service/bottlerocket/aws-k8s-{version}/{arch}/{release}/image_id";
const WINDOWS: &str =
    "/aws/service/ami-windows-{release}/Windows_Server-2019-English-Core-EKS_Optimized-{version}/image_id";

/// The last version of Kubernetes 1 for which EKS made images of Amazon Linux 2.
const LAST_WITH_AMAZON_LINUX_2: u32 = 32;

/// How the names of the published images begin. Ubuntu's have the bootstrap script of Amazon Linux 2.
const PUBLISHED_NAMES: [(&str, OsFamily); 6] = [
    ("amazon-eks-node-al2023-", OsFamily::AmazonLinux2023),
    ("amazon-eks-node-1.", OsFamily::AmazonLinux2),
    ("amazon-eks-arm64-node-1.", OsFamily::AmazonLinux2),
    ("amazon-eks-gpu-node-1.", OsFamily::AmazonLinux2),
    ("ubuntu-eks", OsFamily::AmazonLinux2),
    ("bottlerocket-aws-k8s-", OsFamily::Bottlerocket),
];

/// Words by which people name their own images.
const HINTS: [(&str, OsFamily); 8] = [
    ("al2023", OsFamily::AmazonLinux2023),
    ("amazonlinux2023", OsFamily::AmazonLinux2023),
    ("amazon linux 2023", OsFamily::AmazonLinux2023),
    ("bottlerocket", OsFamily::Bottlerocket),
    ("al2", OsFamily::AmazonLinux2),
    ("amazonlinux2", OsFamily::AmazonLinux2),
    ("amazon linux 2", OsFamily::AmazonLinux2),
    ("amzn2", OsFamily::AmazonLinux2),
];

/// What EC2 says of an image.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ImageDetails {
    /// Its name.
    pub name: String,
    /// Its description.
    pub description: String,
    /// True if its platform is Windows.
    pub is_windows: bool,
}

impl ImageDetails {
    /// The operating system, if this is one of the published images or has Windows.
    pub fn certain_family(&self) -> Option<OsFamily> {
        let published = PUBLISHED_NAMES.iter().find(|(start, _)| self.name.starts_with(start));
        if self.is_windows { Some(OsFamily::Windows) } else { published.map(|(_, family)| *family) }
    }

    /// The operating system that its name or its description mentions.
    pub fn likely_family(&self) -> Option<OsFamily> {
        [&self.name, &self.description].into_iter().find_map(|text| {
            let words =
                format!(" {} ", text.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), " "));
            HINTS.iter().find(|(hint, _)| words.contains(&format!(" {hint} "))).map(|(_, family)| *family)
        })
    }
}

/// The operating systems to assume on a cluster of this version, such as `1.31`, in order of preference.
pub fn default_families(version: &str) -> &'static [OsFamily] {
    let minor = version.strip_prefix("1.").and_then(|minor| minor.parse::<u32>().ok());
    if minor.is_some_and(|minor| minor <= LAST_WITH_AMAZON_LINUX_2) {
        return &[OsFamily::AmazonLinux2, OsFamily::AmazonLinux2023];
    }
    &[OsFamily::AmazonLinux2023]
}

/// The SSM parameters that may hold the id of a group's image, in order of preference. Those that AWS publishes come
/// with their operating system. There is none if the group gives the id itself.
///
/// `version` is the cluster's, such as `1.31`. `architecture` is the instance type's: `x86_64` or `arm64`.
pub fn image_parameters(eks: &Eks, version: &str, architecture: &str) -> Vec<(String, Option<OsFamily>)> {
    let Image::Lookup { release, parameter } = &eks.image else { return Vec::new() };
    let name = |pattern: &str, family| {
        let is_amazon_linux = matches!(family, OsFamily::AmazonLinux2 | OsFamily::AmazonLinux2023);
        let release = release.as_deref().unwrap_or(if is_amazon_linux { "recommended" } else { "latest" });
        pattern.replace("{version}", version).replace("{arch}", architecture).replace("{release}", release)
    };
    let published = |family| match family {
        OsFamily::AmazonLinux2 if architecture == "arm64" => AMAZON_LINUX_2_ARM,
        OsFamily::AmazonLinux2 => AMAZON_LINUX_2,
        OsFamily::AmazonLinux2023 => AMAZON_LINUX_2023,
        OsFamily::Bottlerocket => BOTTLEROCKET,
        OsFamily::Windows => WINDOWS,
    };
    let families = if eks.os_family.is_some() { eks.os_family.as_slice() } else { default_families(version) };
    match parameter {
        Some(own) => vec![(name(own, families[0]), None)],
        None => families.iter().map(|&family| (name(published(family), family), Some(family))).collect(),
    }
}
