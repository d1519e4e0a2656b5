//! The lines of an export, in formats 1 and 2. These names are stored in backups, so changing one needs a new
//! format.

use std::io::{self, Write};

use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::ExportCounts;
use crate::{Bytes, RunId};

pub const FORMAT: u64 = 2;

/// The first line, which has this shape in every format.
#[derive(Serialize, Deserialize)]
pub struct Header {
    pub rollbook_export: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Line {
    Run {
        id: RunId,
        name: String,
        head: u64,
        /// How many records were dropped from the start of its history.
        #[serde(default, skip_serializing_if = "is_zero")]
        trimmed: u64,
        finished: bool,
        #[serde(with = "base64")]
        summary: Bytes,
    },
    Record {
        seq: u64,
        #[serde(with = "base64")]
        data: Bytes,
    },
    Message {
        #[serde(with = "base64")]
        data: Bytes,
    },
    Pruned {
        id: RunId,
    },
    Cell {
        key: String,
        #[serde(with = "base64")]
        data: Bytes,
    },
    End {
        /// The checksum of every byte before this line.
        sha256: String,
    },
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

mod base64 {
    use data_encoding::BASE64;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use crate::Bytes;

    pub fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        let decoded = BASE64.decode(String::deserialize(deserializer)?.as_bytes());
        decoded.map(Bytes::from).map_err(|error| Error::custom(format_args!("bad base64: {error}")))
    }
}

pub fn digest(hasher: &Sha256) -> String {
    HEXLOWER.encode(&hasher.clone().finalize())
}

pub struct ExportWriter<'a> {
    to: &'a mut (dyn Write + Send),
    hasher: Sha256,
    counts: ExportCounts,
}

impl<'a> ExportWriter<'a> {
    pub fn new(to: &'a mut (dyn Write + Send)) -> io::Result<Self> {
        let mut writer = ExportWriter { to, hasher: Sha256::new(), counts: ExportCounts::default() };
        writer.put(serde_json::to_vec(&Header { rollbook_export: FORMAT })?)?;
        Ok(writer)
    }

    pub fn write(&mut self, line: &Line) -> io::Result<()> {
        self.counts.add(line);
        self.put(serde_json::to_vec(line)?)
    }

    pub fn finish(mut self) -> io::Result<ExportCounts> {
        self.write(&Line::End { sha256: digest(&self.hasher) })?;
        self.to.flush()?;
        Ok(self.counts)
    }

    fn put(&mut self, mut text: Vec<u8>) -> io::Result<()> {
        text.push(b'\n');
        self.hasher.update(&text);
        self.to.write_all(&text)
    }
}
