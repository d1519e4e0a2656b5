//! The bytes of one group commit: a header, entries, and after the sync a seal.
//!
//! ```text
//! header  "RBfr"  body length: u64  body checksum: u32  header checksum: u32
//! entry   length: u32  checksum: u32  bytes
//! seal    "RBok"  the same fields as its frame's header
//! ```
//!
//! Numbers are little-endian. A header's checksum also covers the store's salt and the header's own position. The last
//! segment may end in [`PADDING`].

use serde::{Deserialize, Serialize};

use super::codec::{self, checksum};
use super::entry::LogEntry;
use super::position::Position;

pub const HEADER_BYTES: u64 = 20;
pub const ENTRY_PREFIX_BYTES: u64 = 8;

/// The byte that fills the space for frames to come. A sync of bytes that the file has already writes no metadata, and
/// so takes a third less time. It is not zero, which is what a disk returns for blocks that it has lost.
pub const PADDING: u8 = b'.';

/// The end of a log without its padding.
pub fn without_padding(tail: &[u8]) -> &[u8] {
    &tail[..tail.iter().rposition(|byte| *byte != PADDING).map_or(0, |last| last + 1)]
}

/// Identifies the last frame that an index includes. The checksum distinguishes it from a different frame at
/// the same position, in a log that was restored from a backup and then written to.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub at: Position,
    pub checksum: u32,
}

/// Where an entry is, and how much of the log it takes.
#[derive(Clone, Copy)]
pub struct Extent {
    pub at: Position,
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HeaderKind {
    Frame,
    Seal,
}

impl HeaderKind {
    fn magic(self) -> &'static [u8; 4] {
        match self {
            Self::Frame => b"RBfr",
            Self::Seal => b"RBok",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub length: u64,
    pub checksum: u32,
}

impl Header {
    /// The bytes that its frame takes up, with the seal after it.
    pub fn sealed_length(self) -> u64 {
        HEADER_BYTES + self.length + HEADER_BYTES
    }
    pub fn of(body: &[u8]) -> Self {
        Self { length: body.len() as u64, checksum: checksum(&[body]) }
    }

    pub fn encode(self, kind: HeaderKind, salt: u64, at: Position) -> Vec<u8> {
        let mut bytes =
            [&kind.magic()[..], &self.length.to_le_bytes(), &self.checksum.to_le_bytes()].concat();
        let sum =
            checksum(&[&bytes, &salt.to_le_bytes(), &at.segment.to_le_bytes(), &at.offset.to_le_bytes()]);
        bytes.extend(sum.to_le_bytes());
        bytes
    }

    /// Decodes the header at the start of `bytes`, if it is intact and was written for this position and
    /// salt.
    pub fn decode(bytes: &[u8], kind: HeaderKind, salt: u64, at: Position) -> Option<Self> {
        let (header, salt_mask) = Self::unsalted(bytes, kind, at)?;
        if salt_mask == SaltMask::of(salt) { Some(header) } else { None }
    }

    /// Decodes a header without knowing the salt. Also returns the salt mask under which its checksum would
    /// be right.
    pub fn unsalted(bytes: &[u8], kind: HeaderKind, at: Position) -> Option<(Self, SaltMask)> {
        let (length, rest) = bytes.strip_prefix(kind.magic())?.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let header = Self { length: u64::from_le_bytes(*length), checksum: u32::from_le_bytes(*checksum) };
        let plain = u32::from_le_bytes(*header.encode(kind, 0, at).last_chunk()?);
        Some((header, SaltMask(u32::from_le_bytes(*rest.first_chunk()?) ^ plain)))
    }
}

/// The bits that a salt flips in a header's checksum. CRC-32 is linear, so the mask is the same for every
/// header, and one good frame reveals it when the manifest is lost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SaltMask(u32);

impl SaltMask {
    pub fn of(salt: u64) -> Self {
        // The position comes after the salt, and takes 16 bytes.
        Self(checksum(&[&salt.to_le_bytes(), &[0; 16]]) ^ checksum(&[&[0; 24]]))
    }
}

/// Adds an entry to a frame's body, or returns `None` if the entry is too long. Each entry has its own
/// checksum, so that it can be read without the rest of its frame.
pub fn push_entry(body: &mut Vec<u8>, entry: &[u8]) -> Option<()> {
    let length = u32::try_from(entry.len()).ok()?.to_le_bytes();
    body.extend(length);
    body.extend(checksum(&[&length, entry]).to_le_bytes());
    body.extend(entry);
    Some(())
}

/// The length that the entry at the start of `bytes` claims, with its prefix.
pub fn entry_span(bytes: &[u8]) -> Option<u64> {
    Some(ENTRY_PREFIX_BYTES + u64::from(u32::from_le_bytes(*bytes.first_chunk()?)))
}

/// Decodes the entry at the start of `bytes`, if it is intact. `at` is the position of `bytes` in the log.
pub fn entry(bytes: &[u8], at: Position) -> Option<(Extent, LogEntry)> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (sum, rest) = rest.split_first_chunk()?;
    let entry = rest.get(..u32::from_le_bytes(*length) as usize)?;
    if checksum(&[length, entry]) != u32::from_le_bytes(*sum) {
        return None;
    }
    Some((Extent { at, bytes: entry_span(bytes)? }, codec::decode(entry).ok()?))
}

/// Decodes entries up to the first damaged one, and also returns how many bytes they take.
pub fn entries(bytes: &[u8], at: Position) -> (Vec<(Extent, LogEntry)>, u64) {
    let (mut entries, mut taken) = (Vec::new(), 0);
    while let Some((extent, entry)) = entry(&bytes[taken as usize..], at.plus(taken)) {
        taken += extent.bytes;
        entries.push((extent, entry));
    }
    (entries, taken)
}
