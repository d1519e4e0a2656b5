//! The folder with a record of each process that this provider has started.
//!
//! | File | Holds |
//! |---|---|
//! | `lock` | nothing: whoever adds or removes a record has it locked |
//! | `ID.json` | a [`ProcessRecord`], which appears whole and never changes |
//! | `ID.log` | the process's output, which outlasts its record for a while |

use std::{
    cmp::Reverse,
    ffi::OsString,
    fs::{self, DirBuilder, File},
    io::{ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    time::SystemTime,
};

use crate::{
    command::{Error, Group, boot_id, private},
    prelude::*,
};

/// The variable that holds a process's id.
pub const ID_VARIABLE: &str = "MEMBER_ID";

/// How many logs of processes that have ended are kept.
const OLD_LOGS: usize = 32;

const RECORD: &str = "json";
const LOG: &str = "log";

/// Later versions of rollbook must be able to read this. It holds no spec and no variable, and so no secret.
#[derive(Serialize, Deserialize)]
pub struct ProcessRecord {
    pub id: String,
    pub key: String,
    pub tags: Tags,
    pub logical_id: Option<String>,
    pub port: u16,
    pub boot: String,
    pub group: Group,
}

impl ProcessRecord {
    fn is_live(&self, boot: &str) -> bool {
        self.boot == boot && self.group.is_leader_alive()
    }

    /// Whether children of the process are still running, as when only its shell was killed.
    fn has_orphans(&self, boot: &str) -> bool {
        self.boot == boot && self.group.has_process_with(&format!("{ID_VARIABLE}={}", self.id))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Records {
    folder: OsString,
}

impl Records {
    pub fn beside(spool: &Path) -> Self {
        Self { folder: spool.with_file_name("processes").into() }
    }

    pub fn log(&self, id: &str) -> PathBuf {
        self.file(id, LOG)
    }

    /// The records of the processes that run, in the order of their ids.
    pub fn live(&self) -> Result<Vec<ProcessRecord>, Error> {
        let (boot, mut records) = (boot_id()?, self.all()?);
        records.retain(|record| record.is_live(&boot));
        records.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(records)
    }

    /// Returns the process group of `id` if any of it still runs, and a lock on its record. While the lock is
    /// held, a sweep does not kill the group, so the children get their grace period even if the leader exits
    /// first.
    pub fn hold(&self, id: &str) -> Result<Option<(Group, File)>, Error> {
        let (_locked, boot) = (self.lock()?, boot_id()?);
        let runs =
            |record: &ProcessRecord| record.id == id && (record.is_live(&boot) || record.has_orphans(&boot));
        let Some(record) = self.all()?.into_iter().find(runs) else { return Ok(None) };
        let path = self.file(id, RECORD);
        let file = File::open(&path).and_then(|file| file.lock_shared().map(|()| file));
        Ok(Some((record.group, file.map_err(Error::at("lock", &path))?)))
    }

    fn is_held(&self, id: &str) -> bool {
        File::open(self.file(id, RECORD)).is_ok_and(|file| file.try_lock().is_err())
    }

    pub fn lock(&self) -> Result<Locked<'_>, Error> {
        let path = self.folder().join("lock");
        let lock = || {
            DirBuilder::new().recursive(true).mode(0o700).create(self.folder())?;
            let file = private().append(true).open(&path)?;
            file.lock().map(|()| file)
        };
        Ok(Locked { records: self, _lock: lock().map_err(Error::at("lock", &path))? })
    }

    fn folder(&self) -> &Path {
        Path::new(&self.folder)
    }

    fn file(&self, id: &str, extension: &str) -> PathBuf {
        self.folder().join(format!("{id}.{extension}"))
    }

    fn files(&self, extension: &str) -> Result<Vec<PathBuf>, Error> {
        let paths = match fs::read_dir(self.folder()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
        };
        let mut paths: Vec<PathBuf> = paths.map_err(Error::at("read", self.folder()))?;
        paths.retain(|path| path.extension().is_some_and(|its| its == extension));
        Ok(paths)
    }

    fn all(&self) -> Result<Vec<ProcessRecord>, Error> {
        let mut records = Vec::new();
        for path in self.files(RECORD)? {
            match fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                record => records.push(record.map_err(Error::at("read", &path))?),
            }
        }
        Ok(records)
    }
}

/// The lock that is needed to add or remove records. An exec releases it.
pub struct Locked<'a> {
    records: &'a Records,
    _lock: File,
}

impl Locked<'_> {
    /// Removes the records of processes that have ended, kills their orphans, and returns the remaining
    /// records.
    pub fn sweep(&self) -> Result<Vec<ProcessRecord>, Error> {
        let (records, boot) = (self.records, boot_id()?);
        let (mut live, dead): (Vec<_>, Vec<_>) =
            records.all()?.into_iter().partition(|record| record.is_live(&boot));
        for record in dead {
            if record.has_orphans(&boot) {
                if records.is_held(&record.id) {
                    live.push(record);
                    continue;
                }
                record.group.kill();
            }
            self.remove(&record)?;
        }
        let mut old = records.files(LOG)?;
        old.retain(|log| !log.with_extension(RECORD).exists());
        old.sort_by_cached_key(|log| Reverse(log.metadata().and_then(|log| log.modified()).ok()));
        for log in old.iter().skip(OLD_LOGS) {
            let _ = fs::remove_file(log);
        }
        Ok(live)
    }

    pub fn remove(&self, record: &ProcessRecord) -> Result<(), Error> {
        // Touch the log, so that its age counts from now and not from the process's last output.
        let _ = File::open(self.records.log(&record.id)).and_then(|log| log.set_modified(SystemTime::now()));
        let path = self.records.file(&record.id, RECORD);
        fs::remove_file(&path).map_err(Error::at("remove", &path))
    }

    /// Adds a record, and opens its log. The record is synced so that a power cut cannot leave it damaged.
    pub fn add(&self, record: &ProcessRecord) -> Result<File, Error> {
        let (log, path) = (self.records.log(&record.id), self.records.file(&record.id, RECORD));
        let log = private().append(true).open(&log).map_err(Error::at("open", &log))?;
        let write = || -> io::Result<()> {
            let next = self.records.folder().join("next");
            let mut file = private().write(true).truncate(true).open(&next)?;
            file.write_all(&serde_json::to_vec(record)?)?;
            file.sync_data()?;
            fs::rename(next, &path)
        };
        write().map_err(Error::at("write", &path))?;
        Ok(log)
    }
}
