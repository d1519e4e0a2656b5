//! The store: logs, inboxes, locks and notes. A commit lands whole or not at all.

use rollbook_engine::{
    CheckedNote, Moment,
    internal::{Batch, SharedChange, Waiter},
};

use crate::prelude::*;

/// Stores logs in an encoded form, so that a restart reads what a real store would give it.
pub trait LogBackend {
    /// Stores a commit. `live` is the core that made it, and `rested` is the moment at which that core had nothing more
    /// to decide.
    fn write(
        &mut self,
        run: usize,
        entries: &[Entry<Event>],
        live: &Core<Run>,
        rested: Option<Moment>,
    ) -> Result<(), String>;

    /// Loads a run.
    fn read(&mut self, run: usize) -> Result<Core<Run>, String>;
}

#[derive(Default)]
pub struct Log {
    pub entries: Vec<Entry<Event>>,
    pub inbox: BTreeMap<u64, Signal>,
    pub last_message: u64,
}

#[derive(Default)]
pub struct Store {
    pub logs: Vec<Log>,
    /// The holder of each lock.
    pub locks: BTreeMap<String, usize>,
    pub waiters: BTreeMap<(usize, Address), Waiter>,
    /// The version and the text of each note.
    pub notes: BTreeMap<String, (u64, String)>,
    pub last_version: u64,
    pub backend: Option<Box<dyn LogBackend>>,
}

impl Store {
    /// Changes nothing if the batch takes a lock that is not free, or checks a note that has changed.
    pub fn append(&mut self, run: usize, batch: &Batch<Event>) -> Result<(), Fault> {
        let mut locks = self.locks.clone();
        for change in &batch.shared {
            match change {
                SharedChange::Take(name) if locks.insert(name.clone(), run).is_some() => {
                    return Err(Fault::LockConflict);
                }
                SharedChange::Give(name) => drop(locks.remove(name)),
                _ => {}
            }
        }
        if !self.write_checked(&batch.checked) {
            return Err(Fault::PermitConflict);
        }
        self.locks = locks;
        for change in &batch.shared {
            match change {
                SharedChange::Leave(at) => drop(self.waiters.remove(&(run, at.clone()))),
                SharedChange::Note(note) => self.write(&note.key, &note.text),
                SharedChange::Take(_) | SharedChange::Give(_) => {}
            }
        }
        let log = &mut self.logs[run];
        log.inbox.retain(|message, _| !batch.answered.contains(message));
        log.entries.extend_from_slice(&batch.entries);
        Ok(())
    }

    fn write(&mut self, key: &str, text: &Option<String>) {
        self.last_version += 1;
        match text {
            Some(text) => self.notes.insert(key.to_owned(), (self.last_version, text.clone())),
            None => self.notes.remove(key),
        };
    }

    /// Writes the notes in order. Returns false, and changes nothing, if one has another version.
    pub fn write_checked(&mut self, notes: &[CheckedNote]) -> bool {
        let mut written = BTreeMap::new();
        let is_current = notes.iter().all(|CheckedNote { key, version, text }| {
            let earlier = written.insert(key, if text.is_some() { u64::MAX } else { 0 });
            *version == earlier.unwrap_or_else(|| self.notes.get(key).map_or(0, |(version, _)| *version))
        });
        notes.iter().filter(|_| is_current).for_each(|note| self.write(&note.key, &note.text));
        is_current
    }

    pub fn load(&mut self, run: usize) -> Result<Core<Run>, String> {
        if let Some(backend) = &mut self.backend {
            return backend.read(run);
        }
        let (first, rest) = self.logs[run].entries.split_first().ok_or("the log is empty")?;
        let mut core = Core::begin(first).map_err(|error| error.to_string())?;
        rest.iter().try_for_each(|entry| core.replay(entry)).map_err(|error| error.to_string())?;
        Ok(core)
    }

    /// The notes whose keys start with `prefix`, by the rest of their keys.
    pub fn notes_under(&self, prefix: &str) -> BTreeMap<String, String> {
        self.versioned_notes(prefix).into_iter().map(|(key, (_, text))| (key, text)).collect()
    }

    pub fn versioned_notes(&self, prefix: &str) -> BTreeMap<String, (u64, String)> {
        let from = self.notes.range(prefix.to_owned()..);
        from.map_while(|(key, note)| Some((key.strip_prefix(prefix)?.to_owned(), note.clone()))).collect()
    }
}
