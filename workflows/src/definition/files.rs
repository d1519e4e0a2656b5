//! The files that travel with a run: those of its `files` field, and those that its steps send to hosts.
//!
//! A store keeps each file once, under its hash. The list of a definition's files is one more such file, so a run
//! stores only the hash of that list.

use std::{fmt, sync::Arc};

use data_encoding::HEXLOWER;

use sha2::{Digest, Sha256};

use crate::prelude::*;

/// The SHA-256 hash of a file, in hexadecimal.
pub type FileHash = String;

/// A definition's reference to its files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredFiles {
    /// The hash of their [`Manifest`].
    pub manifest: FileHash,
    /// True if the definition has `files`, so that its commands run in a private copy of them.
    pub has_private_copy: bool,
    /// The manifest and all its files, if this process has just read the definition. Otherwise only the store has them.
    #[serde(skip)]
    pub contents: Option<Arc<Contents>>,
}

impl PartialEq for StoredFiles {
    fn eq(&self, other: &Self) -> bool {
        (&self.manifest, self.has_private_copy) == (&other.manifest, other.has_private_copy)
    }
}

/// The list of a definition's files. It is stored as JSON.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// The files of the private copy, by their paths within it.
    pub private_copy: BTreeMap<String, FileEntry>,
    /// The files that `copy` and `script` steps need.
    pub sent: BTreeSet<FileHash>,
}

impl Manifest {
    /// Reads a stored manifest.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(bytes)
            .map_err(|error| format!("the list of the run's files cannot be read: {error}"))
    }
    /// The hash of each of its files.
    pub fn hashes(&self) -> BTreeSet<&FileHash> {
        self.private_copy.values().map(|file| &file.hash).chain(&self.sent).collect()
    }
}

/// One file of a private copy.
#[derive(Debug, Serialize, Deserialize)]
pub struct FileEntry {
    /// The hash of its contents.
    pub hash: FileHash,
    /// Its permissions, such as `0o755`.
    pub mode: u32,
}

/// The contents of files, by their hashes.
#[derive(Default)]
pub struct Contents {
    files: BTreeMap<FileHash, Arc<[u8]>>,
    bytes: usize,
}

impl Contents {
    /// Adds a file, and returns its hash.
    pub fn add(&mut self, bytes: Arc<[u8]>) -> FileHash {
        let (hash, length) = (hash(&bytes), bytes.len());
        if self.files.insert(hash.clone(), bytes).is_none() {
            self.bytes += length;
        }
        hash
    }

    /// One file.
    pub fn get(&self, hash: &str) -> Result<&Arc<[u8]>, String> {
        self.files.get(hash).ok_or_else(|| format!("the run has not stored the file {hash}"))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl fmt::Debug for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} files, {} bytes", self.files.len(), self.bytes)
    }
}

/// The hash under which a store keeps a file.
pub fn hash(bytes: impl AsRef<[u8]>) -> FileHash {
    HEXLOWER.encode(&Sha256::digest(bytes))
}
