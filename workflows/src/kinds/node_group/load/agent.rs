//! The fields of a `NodeGroup` that are for the agent on each node. rollbook checks them, and hands them on as written.

#![expect(dead_code, reason = "reading a value into these types is its check")]

use crate::prelude::*;

/// The fields of `spec` that the agent gets besides `cri`, whose type rollbook resolves.
pub const FIELDS: [&str; 3] = ["kubelet", "operatingSystem", "gpu"];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cri {
    pub r#type: Option<Text>,
    containerd: Option<Containerd>,
    containerd_v2: Option<Containerd>,
    pub docker: Option<Docker>,
    not_managed: Option<NotManaged>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Containerd {
    max_concurrent_downloads: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Docker {
    max_concurrent_downloads: Option<u32>,
    pub manage: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct NotManaged {
    cri_socket_path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Kubelet {
    max_pods: Option<u32>,
    root_dir: Option<String>,
    container_log_max_size: Option<String>,
    container_log_max_files: Option<u32>,
    seccomp_default: Option<bool>,
    resource_reservation: Option<Reservation>,
    topology_manager: Option<TopologyManager>,
    memory_swap: Option<MemorySwap>,
}

#[derive(Deserialize, JsonSchema)]
struct Reservation {
    mode: Option<ReservationMode>,
    r#static: Option<StaticReservation>,
}

#[derive(Deserialize, JsonSchema)]
enum ReservationMode {
    Off,
    Auto,
    Static,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct StaticReservation {
    cpu: Option<Text>,
    memory: Option<Text>,
    ephemeral_storage: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
struct TopologyManager {
    enabled: Option<bool>,
    scope: Option<TopologyScope>,
    policy: Option<TopologyPolicy>,
}

#[derive(Deserialize, JsonSchema)]
enum TopologyScope {
    Container,
    Pod,
}

#[derive(Deserialize, JsonSchema)]
enum TopologyPolicy {
    None,
    BestEffort,
    Restricted,
    SingleNumaNode,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct MemorySwap {
    swap_behavior: Option<SwapBehavior>,
    swappiness: Option<u8>,
    limited_swap: Option<LimitedSwap>,
}

#[derive(Deserialize, JsonSchema)]
enum SwapBehavior {
    NoSwap,
    LimitedSwap,
}

#[derive(Deserialize, JsonSchema)]
struct LimitedSwap {
    size: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OperatingSystem {
    manage_kernel: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gpu {
    sharing: Option<GpuSharing>,
    mig: Option<Mig>,
    time_slicing: Option<TimeSlicing>,
    exclusive: Option<NoFields>,
}

#[derive(Deserialize, JsonSchema)]
enum GpuSharing {
    Exclusive,
    TimeSlicing,
    #[serde(rename = "MIG")]
    Mig,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Mig {
    parted_config: Option<String>,
    custom_configs: Option<Vec<MigDevice>>,
}

#[derive(Deserialize, JsonSchema)]
struct MigDevice {
    index: u32,
    slices: Vec<MigSlice>,
}

#[derive(Deserialize, JsonSchema)]
struct MigSlice {
    profile: String,
    count: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TimeSlicing {
    partition_count: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct NoFields {}
