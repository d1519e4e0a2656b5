//! The resources that a definition asks for, in the words of AWS's requests.

use data_encoding::BASE64;

use super::Comparer;
use crate::{
    kinds::instance_group::{definition::*, resources::*, rules::*},
    limits::USER_DATA_BYTES,
    prelude::*,
    provider::Tags,
};

/// The version that a scaling group launches. An update and its rollback then only have to set the template's default
/// version.
const DEFAULT_VERSION: &str = "$Default";

impl Comparer<'_> {
    pub(super) fn wanted_template(
        &self,
        eks: &Eks,
        family: OsFamily,
        profile: &str,
    ) -> Result<TemplateVersion, String> {
        let found = &self.discovery;
        let EksCluster { endpoint, certificate, service_cidr, .. } = &found.cluster;
        let service_cidr = service_cidr.as_deref();
        let cluster = JoinDetails { name: &self.def.cluster, endpoint, certificate, service_cidr };
        let user_data = user_data(eks, family, &cluster, &found.image);
        if user_data.len() > USER_DATA_BYTES {
            return Err(format!(
                "the user data has {} bytes with the cluster's details, and EC2 takes {USER_DATA_BYTES}; have a short \
                 stage of `userData` fetch the rest",
                user_data.len()
            ));
        }
        let tagged = |(kind, tags): (&String, &Tags)| {
            let tags: Value = tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect();
            json!({"ResourceType": kind, "Tag": tags})
        };
        // A mixed instances policy has the price itself, and takes no template that asks for spot instances.
        let spot = if eks.mixed.is_none() { eks.spot_price.as_ref() } else { None };
        let data = as_query_value(json!({
            "ImageId": found.image,
            "InstanceType": eks.instance_type,
            "IamInstanceProfile": {"Name": profile},
            "SecurityGroupId": found.security_groups,
            "KeyName": eks.key_pair,
            "UserData": BASE64.encode(user_data.as_bytes()),
            "BlockDeviceMapping": eks.volumes.iter().map(volume).collect::<Value>(),
            "InstanceMarketOptions": spot.map(|price| json!({"MarketType": "spot", "SpotOptions": {"MaxPrice": price}})),
            "LicenseSpecification": eks.licenses.iter().map(|arn| json!({"LicenseConfigurationArn": arn})).collect::<Value>(),
            "Placement": {
                "AvailabilityZone": eks.placement.zone,
                "HostResourceGroupArn": eks.placement.host_resource_group,
                "Tenancy": eks.placement.tenancy,
            },
            "MetadataOptions": {
                "HttpEndpoint": eks.metadata_options.endpoint,
                "HttpTokens": eks.metadata_options.tokens,
                "HttpPutResponseHopLimit": eks.metadata_options.hop_limit,
            },
            "TagSpecification": eks.tag_specifications.iter().filter(|(_, tags)| !tags.is_empty()).map(tagged).collect::<Value>(),
        }));
        let prefix = TemplateVersion::mark_prefix(&found.image, &eks.instance_type);
        let mark = prefix + &discovery::digest(&data.to_string())[..32];
        Ok(TemplateVersion { mark, data, numbers: None })
    }

    pub(super) fn wanted_scaling_group(&self, eks: &Eks, name: &str, template: &str) -> ScalingGroup {
        let template = json!({"LaunchTemplateName": template, "Version": DEFAULT_VERSION});
        let weighted =
            |(kind, weight): &(String, u32)| json!({"InstanceType": kind, "WeightedCapacity": weight});
        let launch = match &eks.mixed {
            None => json!({"LaunchTemplate": template}),
            Some(mixed) => json!({"MixedInstancesPolicy": {
                "LaunchTemplate": {
                    "LaunchTemplateSpecification": template,
                    "Overrides": mixed.instance_types.iter().map(weighted).collect::<Value>(),
                },
                "InstancesDistribution": {
                    "OnDemandAllocationStrategy": "prioritized",
                    "OnDemandBaseCapacity": mixed.base_capacity,
                    "OnDemandPercentageAboveBaseCapacity": 100_u32.saturating_sub(mixed.spot_percent),
                    "SpotAllocationStrategy": mixed.strategy,
                    "SpotInstancePools": mixed.spot_pools,
                    // An update keeps what it does not name, and only an empty price clears one.
                    "SpotMaxPrice": eks.spot_price.as_deref().unwrap_or_default(),
                },
            }}),
        };
        ScalingGroup {
            sizes: (eks.min_size, eks.max_size),
            subnets: self.discovery.subnets.clone(),
            launch: as_query_value(launch),
            tags: tags(self.def, name).into_iter().map(|(key, value)| (key, (value, true))).collect(),
            first_hooks: if self.discovery.group.own.is_none() { eks.hooks.clone() } else { Vec::new() },
            trial: Trial::Incidental,
            new_default: None,
        }
    }

    pub(super) fn wanted_node_group(&self, group: &EksManaged, name: &str) -> Managed {
        let sources = Some(&self.discovery.security_groups).filter(|groups| !groups.is_empty());
        Managed {
            fixed: json!({
                "nodeRole": group.node_role,
                "subnets": self.discovery.subnets,
                "instanceTypes": group.instance_type.as_ref().map(|kind| [kind]),
                "diskSize": group.disk_gib,
                "amiType": group.ami_type,
                "remoteAccess": group.key_pair.as_ref().map(|key| json!({"ec2SshKey": key, "sourceSecurityGroups": sources})),
            }),
            sizes: Some((group.min_size, group.max_size)),
            desired: None,
            labels: group.labels.clone(),
            release: Release { kubernetes: group.version.clone(), image: group.release_version.clone() },
            tags: tags(self.def, name),
        }
    }

    pub(super) fn wanted_fargate_profile(&self, profile: &EksFargate, name: &str, role: &str) -> Managed {
        let fixed = json!({
            "podExecutionRoleArn": role,
            "subnets": Some(&self.discovery.subnets).filter(|subnets| !subnets.is_empty()),
            "selectors": profile.selectors(),
        });
        Managed { fixed, tags: tags(self.def, name), ..Managed::default() }
    }
}

fn volume(volume: &Volume) -> Value {
    json!({
        "DeviceName": volume.device,
        "Ebs": {
            "VolumeType": volume.volume_type,
            "VolumeSize": volume.size_gib,
            "Iops": volume.iops,
            "Throughput": volume.throughput,
            "Encrypted": volume.encrypted,
            "DeleteOnTermination": volume.delete_on_termination,
            "SnapshotId": volume.snapshot,
        },
    })
}

/// Normalizes a value to the form that an AWS Query API returns: every scalar is text, and null or empty values are
/// left out.
fn as_query_value(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(key, value)| (key, as_query_value(value)));
            let fields: serde_json::Map<_, _> = fields.filter(|(_, value)| !value.is_null()).collect();
            if fields.is_empty() { Value::Null } else { fields.into() }
        }
        Value::Array(items) if items.is_empty() => Value::Null,
        Value::Array(items) => items.into_iter().map(as_query_value).collect(),
        Value::Bool(_) | Value::Number(_) => value.to_string().into(),
        Value::Null | Value::String(_) => value,
    }
}
