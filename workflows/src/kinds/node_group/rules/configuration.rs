//! What a group's nodes should be configured with, and the checksum that names it.

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use super::node::{NodeState, part};
use crate::{kinds::node_group::NodeGroup, prelude::*};

const EPOCH_SECONDS: i64 = 4 * 60 * 60;
const WANTED: &str = "rollbook/configuration";
const WANTED_CHECKSUM: &str = "rollbook/configuration-checksum";
const CHECKSUM: &str = "node.deckhouse.io/configuration-checksum";

pub struct Configuration {
    pub kubernetes_version: Option<String>,
    pub epoch: i64,
    pub checksum: String,
    json: String,
}

/// The end of the four-hour period that `now` is in. Each group has its own offset, so that groups do not all update
/// at once.
pub fn update_epoch(cluster: &str, group: &str, now: i64) -> i64 {
    let fnv1a = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = cluster.bytes().chain(group.bytes()).fold(0xcbf2_9ce4_8422_2325, fnv1a);
    let offset = (hash % EPOCH_SECONDS as u64) as i64;
    now + (offset - now).rem_euclid(EPOCH_SECONDS)
}

/// The major and minor of a version such as `v1.31.2`.
pub fn parse_version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.trim_start_matches('v').split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

pub fn digest(value: &Value) -> String {
    let mut canonical = value.clone();
    canonical.sort_all_objects();
    HEXLOWER.encode(&Sha256::digest(canonical.to_string()))
}

impl Configuration {
    pub fn new(def: &NodeGroup, cluster: &str, control_plane: &[Value], now: Time) -> Self {
        let version_of = |node| parse_version(&part::<String>(node, "/status/nodeInfo/kubeletVersion"));
        let oldest = control_plane.iter().filter_map(version_of).chain(def.kubernetes_version).min();
        let kubernetes_version = oldest.map(|(major, minor)| format!("{major}.{minor}"));
        let epoch = update_epoch(cluster, &def.name, now.timestamp());
        let mut wanted = Value::Object(def.node_settings.clone());
        wanted["kubernetesVersion"] = json!(kubernetes_version);
        wanted["updateEpoch"] = epoch.to_string().into();
        let checksum = def.checksum.clone().unwrap_or_else(|| digest(&wanted));
        Self { kubernetes_version, epoch, checksum, json: wanted.to_string() }
    }

    /// Writes the configuration to the annotations that the node's agent reads.
    pub fn publish(&self, node: &mut NodeState) {
        node.set(WANTED, &self.json);
        node.set(WANTED_CHECKSUM, &self.checksum);
    }

    pub fn is_on(&self, node: &NodeState) -> bool {
        node.annotations.get(CHECKSUM) == Some(&self.checksum)
    }
}
