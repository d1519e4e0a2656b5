//! MessagePack: the encoding of log entries, index rows and socket messages.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Encodes with field names, so that a later release can add fields.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    // Most commits fit, so the buffer seldom has to grow.
    let mut bytes = Vec::with_capacity(4 << 10);
    rmp_serde::encode::write_named(&mut bytes, value).expect("plain data always encodes into memory");
    bytes
}

/// Encodes without field names. This is for index rows, which are rebuilt when their layout changes.
pub fn encode_tersely(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec(value).expect("plain data always encodes into memory")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, rmp_serde::decode::Error> {
    rmp_serde::from_slice(bytes)
}

/// A checksum over several parts. Callers include a key or a position, so that misplaced bytes fail the
/// check.
pub fn checksum(parts: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}
