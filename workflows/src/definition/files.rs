//! The files that a definition's steps send to hosts. A run stores each once, by its content.

use std::{fmt, sync::Arc};

use data_encoding::{BASE64, HEXLOWER};
use serde::{Deserializer, Serializer, de};
use sha2::{Digest, Sha256};

use crate::prelude::*;

/// The SHA-256 hash of a file, in hexadecimal.
pub type FileHash = String;

/// Files by their hashes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredFiles(BTreeMap<FileHash, Contents>);

impl StoredFiles {
    pub(crate) fn add(&mut self, bytes: Vec<u8>) -> FileHash {
        let hash = hash(&bytes);
        self.0.insert(hash.clone(), Contents(bytes.into()));
        hash
    }

    pub(crate) fn get(&self, hash: &str) -> Result<&Arc<[u8]>, String> {
        self.0
            .get(hash)
            .map(|contents| &contents.0)
            .ok_or_else(|| format!("the run has not stored the file {hash}"))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.values().map(|contents| contents.0.len()).sum()
    }
}

pub(crate) fn hash(bytes: impl AsRef<[u8]>) -> String {
    HEXLOWER.encode(&Sha256::digest(bytes))
}

/// A file's bytes, which are stored in base64.
#[derive(Clone, PartialEq)]
struct Contents(Arc<[u8]>);

impl fmt::Debug for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl Serialize for Contents {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Contents {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        BASE64.decode(text.as_bytes()).map(|bytes| Self(bytes.into())).map_err(de::Error::custom)
    }
}
