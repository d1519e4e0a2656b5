//! What the store keeps for each resource. These types are part of the stored format, as JSON.
//!
//! A run is first ordered in the record, by compare-and-set, and only then stored. So of two servers only one orders it,
//! and after a crash any of them stores it, under the id that the order has.

use std::collections::BTreeMap;

use rollbook_storage::internal::CellWrite;
use serde_json::Value;

use super::{Controller, Key};
use crate::prelude::*;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    /// Grows with each order. It outlasts the resource, since a looping run refuses a definition with an old revision.
    pub revision: u64,
    /// The latest order, unless the resource is gone.
    pub order: Option<RunOrder>,
    /// The version of the record's cell when it was read.
    #[serde(skip)]
    version: u64,
}

/// A run that the controller has decided on.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunOrder {
    pub inputs: Inputs,
    /// The run's id. A looping run only has it once it is stored.
    pub run: Option<RunId>,
    pub is_stored: bool,
    /// The lock of the definition, which names what the run makes.
    pub fleet: Option<String>,
    /// True once the controller has decided to cancel the run for a newer one.
    pub is_superseded: bool,
    /// True while it has the [`Turn`]. Only a run that succeeds gives that back.
    pub has_turn: bool,
    /// How many runs in a row have been ordered for drift, with no check between them that found none.
    pub mends: u32,
    /// How the run has ended, which outlasts a prune.
    pub end: Option<RunEnd>,
}

/// All that a run is made from.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    pub uid: String,
    pub generation: i64,
    /// The value of the annotation that asks for a new run.
    pub rerun: String,
    pub destroys: bool,
    /// The resource, and then its supporting documents.
    pub documents: Vec<Value>,
    pub settings: ServerSettings,
}

impl Inputs {
    /// True if the resource's author has asked for nothing new between the two.
    pub fn has_request_of(&self, other: &Self) -> bool {
        (self.generation, self.destroys, &self.rerun) == (other.generation, other.destroys, &other.rerun)
    }
}

/// A server's `--set`. Of two servers that differ, as while they are being replaced, the one that started later counts.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ServerSettings {
    pub values: BTreeMap<String, String>,
    pub started: rollbook_engine::Time,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RunEnd {
    pub state: State,
    pub cause: Option<String>,
    /// True if a member failed or was skipped, or a hold was left in force.
    pub needs_attention: bool,
}

impl RunEnd {
    pub fn is_clean(&self) -> bool {
        self.state == State::Succeeded && !self.needs_attention
    }
}

/// The right to end instances for a change that the resource's author did not make, such as a new default image. One
/// resource has it at a time, so a bad image stops in the first group that gets it.
pub struct Turn {
    /// The resource that has it, in words.
    pub holder: Option<String>,
    version: u64,
}

impl Controller {
    /// How the keys of this cluster's cells begin.
    fn prefix(&self) -> String {
        format!("controller/{}/", self.cluster.uid())
    }

    fn record_key(&self, Key { kind, namespace, name }: &Key) -> String {
        format!("{}{}/{namespace}/{name}", self.prefix(), kind.names().plural)
    }

    fn turn_key(&self) -> String {
        format!("{}turn/{}", self.prefix(), self.options.namespace.as_deref().unwrap_or_default())
    }

    pub(super) async fn read_record(&self, key: &Key) -> Result<Record, Error> {
        let cell_key = self.record_key(key);
        let Some(cell) = self.service.store().cell(&cell_key).await? else { return Ok(Record::default()) };
        let record = serde_json::from_slice(&cell.value)
            .map_err(|error| Error::Server(format!("the store's cell {cell_key} cannot be read: {error}")))?;
        Ok(Record { version: cell.version, ..record })
    }

    /// Replaces `read` by `new`, unless another server has. A new order that has the turn takes the one that was read.
    pub(super) async fn write_record(
        &self,
        key: &Key,
        read: &Record,
        new: &Record,
        turn: Option<&Turn>,
    ) -> Result<(), Error> {
        let value = serde_json::to_vec(new).map_err(std::io::Error::other)?;
        let mut cells = vec![CellWrite {
            key: self.record_key(key),
            expect: Some(read.version),
            value: Some(value.into()),
        }];
        let has_turn = |record: &Record| record.order.as_ref().is_some_and(|order| order.has_turn);
        if has_turn(read) != has_turn(new) {
            let holder = has_turn(new).then(|| key.to_string().into_bytes().into());
            cells.push(CellWrite {
                key: self.turn_key(),
                expect: turn.map(|turn| turn.version),
                value: holder,
            });
        }
        Ok(self.service.store().write_cells(cells).await?)
    }

    pub(super) async fn read_turn(&self) -> Result<Turn, Error> {
        let cell = self.service.store().cell(&self.turn_key()).await?;
        let holder = cell.as_ref().map(|cell| String::from_utf8_lossy(&cell.value).into_owned());
        Ok(Turn { holder, version: cell.map_or(0, |cell| cell.version) })
    }

    pub(super) fn until_record_changes(&self, key: &Key, record: &Record) -> Until {
        Until::CellChanges { key: self.record_key(key), version: record.version }
    }

    pub(super) fn until_turn_changes(&self, turn: &Turn) -> Until {
        Until::CellChanges { key: self.turn_key(), version: turn.version }
    }

    /// The watched resources that have an order.
    pub(super) async fn recorded(&self) -> Result<Vec<Key>, Error> {
        let mut keys = Vec::new();
        for &kind in &self.options.watch {
            let prefix = format!("{}{}/", self.prefix(), kind.names().plural);
            for cell in self.service.store().cells(&prefix).await? {
                let Some((namespace, name)) = cell.key[prefix.len()..].split_once('/') else { continue };
                let is_watched =
                    namespace.is_empty() || self.options.namespace.as_ref().is_none_or(|it| it == namespace);
                let is_gone =
                    serde_json::from_slice(&cell.value).is_ok_and(|record: Record| record.order.is_none());
                if is_watched && !is_gone {
                    keys.push(Key { kind, namespace: namespace.into(), name: name.into() });
                }
            }
        }
        Ok(keys)
    }

    /// Whether the cluster has ever had the ConfigMap of defaults, given whether it has it now.
    pub(super) async fn has_had_defaults(&self, has_them: bool) -> Result<bool, Error> {
        let (store, key) =
            (self.service.store(), format!("{}defaults/{}", self.prefix(), self.options.config_namespace()));
        let is_noted = store.cell(&key).await?.is_some();
        if has_them && !is_noted {
            store
                .write_cells(vec![CellWrite { key, expect: None, value: Some(b"seen".to_vec().into()) }])
                .await?;
        }
        Ok(has_them || is_noted)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Stores have records in this form, so it may only gain fields that have defaults.
    #[test]
    fn a_stored_record_is_read_whole() {
        let settings = json!({"values": {"no_cluster": "true"}, "started": "2027-01-01T00:00:00Z"});
        let stored = json!({"revision": 7, "order": {
            "inputs": {"uid": "u", "generation": 2, "rerun": "", "destroys": false, "documents": [{"kind": "InstanceGroup"}], "settings": settings},
            "run": "web-1",
            "is_stored": true,
            "fleet": "prod/shop/web",
            "is_superseded": false,
            "has_turn": true,
            "mends": 1,
            "end": {"state": "failed", "cause": "a quota", "needs_attention": false},
        }});
        assert_eq!(json!(serde_json::from_value::<Record>(stored.clone()).unwrap()), stored);
    }
}
