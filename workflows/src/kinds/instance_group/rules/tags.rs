//! The tags on what a group makes.

use std::collections::BTreeMap;

use crate::kinds::instance_group::{Provisioner, Provisioning};

/// The tag that holds a group's cluster.
pub const CLUSTER_TAG: &str = "instancegroups.keikoproj.io/ClusterName";
/// The tag that holds its namespace.
pub const NAMESPACE_TAG: &str = "instancegroups.keikoproj.io/Namespace";
/// The tag that holds its name.
pub const NAME_TAG: &str = "instancegroups.keikoproj.io/InstanceGroup";

const AUTOSCALER: &str = "k8s.io/cluster-autoscaler";

/// The three tags that mark a resource as this group's. One resource must carry them all.
pub fn identity_tags(group: &Provisioning) -> BTreeMap<String, String> {
    let tags = [(CLUSTER_TAG, &group.cluster), (NAMESPACE_TAG, &group.namespace), (NAME_TAG, &group.name)];
    tags.map(|(key, value)| (key.to_owned(), value.clone())).into()
}

/// Every tag of the scaling group, node group or Fargate profile that is called `name`.
pub fn tags(group: &Provisioning, name: &str) -> BTreeMap<String, String> {
    let mut tags = BTreeMap::new();
    let own = match &group.provisioner {
        Provisioner::Managed(managed) => &managed.tags,
        Provisioner::Fargate(fargate) => &fargate.tags,
        Provisioner::Eks(eks) => {
            tags.insert("Name".to_owned(), name.to_owned());
            tags.insert("KubernetesCluster".to_owned(), group.cluster.clone());
            tags.insert(format!("kubernetes.io/cluster/{}", group.cluster), "owned".to_owned());
            if eks.is_autoscaled {
                tags.insert(format!("{AUTOSCALER}/enabled"), "true".to_owned());
                tags.insert(format!("{AUTOSCALER}/{}", group.cluster), "owned".to_owned());
                for (key, value) in &eks.bootstrap.labels {
                    tags.insert(format!("{AUTOSCALER}/node-template/label/{key}"), value.clone());
                }
                for taint in &eks.bootstrap.taints {
                    let value = format!("{}:{}", taint.value, taint.effect);
                    tags.insert(format!("{AUTOSCALER}/node-template/taint/{}", taint.key), value);
                }
            }
            &eks.tags
        }
    };
    tags.extend(own.clone());
    tags.extend(identity_tags(group));
    tags
}
