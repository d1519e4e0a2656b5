//! Neighbouring index rows, packed into one sled value.
//!
//! sled takes longer to open the more keys it holds, so many rows share one key. Bundles also cover the key
//! space without gaps, so a row is reported as absent only by a bundle with a good checksum.

use std::collections::BTreeMap;

use super::codec::checksum;
use super::limits::{BUNDLE_BYTES, LARGE_ROW_BYTES};

/// A key that sorts after every row's key.
pub const END: &[u8] = &[0xff];

/// All rows with keys in `start..end`. The bundle is stored under the key `end`.
pub struct Bundle {
    pub start: Vec<u8>,
    pub end: Vec<u8>,
    pub rows: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Bundle {
    /// The one bundle of an index with no rows.
    pub fn empty() -> Self {
        Self { start: Vec::new(), end: END.to_vec(), rows: BTreeMap::new() }
    }

    /// Verifies and decodes a stored bundle, keeping only the rows whose keys are `wanted`.
    pub fn decode(end: &[u8], value: &[u8], wanted: impl Fn(&[u8]) -> bool) -> Option<Self> {
        let mut rest = verified(end, value)?;
        let mut bundle = Self { start: take(&mut rest)?.to_vec(), end: end.to_vec(), rows: BTreeMap::new() };
        while !rest.is_empty() {
            let (key, value) = (take(&mut rest)?, take(&mut rest)?);
            if wanted(key) {
                bundle.rows.insert(key.to_vec(), value.to_vec());
            }
        }
        Some(bundle)
    }

    pub fn bytes(&self) -> usize {
        self.rows.iter().map(|(key, value)| key.len() + value.len()).sum()
    }

    /// Encodes the rows as sled keys and values. A bundle that has grown too large is split into even pieces.
    /// A very large row starts a piece, so that it is not rewritten with the rows before it.
    pub fn encode(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let total = self.bytes();
        let share = total / (total / BUNDLE_BYTES + 1);
        let (mut pieces, mut piece, mut filled) = (Vec::new(), Vec::new(), 0);
        put(&mut piece, &self.start);
        for (key, value) in &self.rows {
            if filled > share || filled > 0 && value.len() > LARGE_ROW_BYTES {
                pieces.push((key.clone(), checksummed(key, &piece)));
                piece.clear();
                filled = 0;
                put(&mut piece, key);
            }
            put(&mut piece, key);
            put(&mut piece, value);
            filled += key.len() + value.len();
        }
        pieces.push((self.end.clone(), checksummed(&self.end, &piece)));
        pieces
    }
}

/// Prefixes a value with a checksum that also covers its key.
pub fn checksummed(key: &[u8], value: &[u8]) -> Vec<u8> {
    [&checksum(&[key, value]).to_le_bytes(), value].concat()
}

/// The checksum that a value was stored with.
pub fn sum(stored: &[u8]) -> u32 {
    stored.first_chunk().map_or(0, |sum| u32::from_le_bytes(*sum))
}

pub fn verified<'a>(key: &[u8], stored: &'a [u8]) -> Option<&'a [u8]> {
    let (sum, value) = stored.split_first_chunk()?;
    (u32::from_le_bytes(*sum) == checksum(&[key, value])).then_some(value)
}

fn put(bytes: &mut Vec<u8>, field: &[u8]) {
    bytes.extend_from_slice(&(field.len() as u32).to_le_bytes());
    bytes.extend_from_slice(field);
}

fn take<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (field, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    *bytes = rest;
    Some(field)
}
