//! What follows from EC2's facts about instance types: a pool of like types, and how many pods a node has addresses for.

use crate::{kinds::instance_group::definition::CustomNetworking, prelude::*};

/// The addresses in a `/28` prefix, which takes the place of one address under prefix assignment.
const PREFIX_ADDRESSES: u32 = 16;

/// The most pods on a node that Kubernetes recommends.
const MOST_PODS: u32 = 110;

/// What EC2 says of an instance type.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct InstanceType {
    /// Its virtual processors.
    pub cpus: u32,
    /// Its memory.
    pub memory_mib: u64,
    /// Such as `x86_64`.
    pub architectures: BTreeSet<String>,
    /// The most network interfaces on its default network card.
    pub interfaces: u32,
    /// The IPv4 addresses that each of them can have.
    pub addresses: u32,
}

/// The family and the generation in a type's name, such as `m5` in `m5ad.large`.
pub fn generation(name: &str) -> &str {
    let rest = name
        .trim_start_matches(|c: char| !c.is_ascii_digit())
        .trim_start_matches(|c: char| c.is_ascii_digit());
    &name[..name.len() - rest.len()]
}

/// `SubFamilyFlexible`: the other types of this one's generation that have its processors and its memory.
pub fn like_types<'a>(
    name: &'a str,
    known: &'a BTreeMap<String, InstanceType>,
) -> impl Iterator<Item = &'a String> {
    let is_like = move |(other, it): &(&String, &InstanceType)| {
        let is_same = |own: &InstanceType| {
            (own.cpus, own.memory_mib) == (it.cpus, it.memory_mib)
                && !own.architectures.is_disjoint(&it.architectures)
        };
        *other != name && generation(other) == generation(name) && known.get(name).is_some_and(is_same)
    };
    known.iter().filter(is_like).map(|(other, _)| other)
}

impl CustomNetworking {
    /// The pods that a node of this type has addresses for. Its first interface is not theirs, nor is the first address
    /// of any other.
    pub(crate) fn max_pods(self, kind: &InstanceType) -> u32 {
        let slots = kind.interfaces.saturating_sub(1).saturating_mul(kind.addresses.saturating_sub(1));
        let addresses = slots.saturating_mul(if self.has_prefixes { PREFIX_ADDRESSES } else { 1 });
        addresses.saturating_add(self.host_pods).min(MOST_PODS)
    }
}
