//! The folder where the keeper records the state and the result of each command.
//!
//! | File | Holds |
//! |---|---|
//! | `spool.id` | the random id; every engine and keeper has a shared lock on it |
//! | `TICKET` | an entry: its reservation, and then a tombstone or one JSON [`Record`] a line |
//! | `TICKET.out` | the output so far of a command that takes its time |
//! | `TICKET.outage` | why the host of a command cannot be reached, for as long as that lasts |
//! | `TICKET.stop` | nothing: it asks another engine's keeper to stop the command |
//! | `TICKET.host` | how to reach the host that may have a folder for the command, until that is removed |
//!
//! Nothing is synced to disk. Within one boot every write is visible, but after a reboot a missing line does
//! not prove that the command never started.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{ErrorKind, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
};

use rollbook_engine::Time;

use super::{group::Group, ssh::Route};
use crate::prelude::*;

const ID: &str = "spool.id";
const OUTPUT: &str = "out";
const NEXT_OUTPUT: &str = "new";
const OUTAGE: &str = "outage";
const STOP: &str = "stop";
const ROUTE: &str = "host";

/// The content of an entry that nobody has claimed.
const RESERVED: &[u8] = b"+";

/// The content of an entry that an engine has claimed, so that no keeper can. Every record is longer than
/// this.
const TOMBSTONE: &[u8] = b"+-";

/// How long a result from an earlier boot waits to be collected.
const RETENTION: Duration = Duration::from_secs(90 * 24 * 3600);

/// A file that commands depend on could not be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct Error {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

impl Error {
    pub(crate) fn at(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self { action, path: path.to_owned(), cause }
    }
}

/// One line of an entry. Later versions of rollbook must be able to read it.
#[derive(Serialize, Deserialize)]
struct Record<S, R> {
    boot: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    started: Option<S>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ended: Option<R>,
}

/// What an engine needs to supervise a running command whose keeper has died.
#[derive(Serialize, Deserialize)]
pub struct Started {
    pub group: Group,
    pub at: Time,
    /// The host's uptime at the start. Unlike `at`, it is not affected by changes to the clock.
    #[serde(default)]
    pub uptime: Option<Duration>,
    pub timeout: Period,
    /// Whether the command's work may go on elsewhere after the command has been killed.
    pub remote: bool,
}

/// The state of an entry that no keeper holds.
pub enum EntryState {
    /// The ticket was reserved, and nothing has run under it during this boot.
    Unstarted,
    /// A command was started during this boot.
    Started(Started),
    /// A command was started during an earlier boot, or the entry is missing or damaged.
    Lost,
    Ended(Report),
}

pub struct Spool {
    pub folder: PathBuf,
    id: String,
    boot: String,
    pub site: String,
    _shared_lock: Option<File>,
}

impl Spool {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        use ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
        let boot = boot_id()?;
        let open = || {
            let folder = std::path::absolute(folder)?;
            let (shared_lock, id) = match join(&folder, &boot, &format!("{:032x}", rand::random::<u128>())) {
                Ok(file) => (Some(file), read_id(&folder)?),
                // Read-only commands need no spool, so this is no error yet. A change fails when it reserves
                // its entry.
                Err(error) if matches!(error.kind(), ReadOnlyFilesystem | PermissionDenied) => {
                    (None, read_id(&folder).unwrap_or_default())
                }
                Err(error) => return Err(error),
            };
            let site = format!("{id}/{boot}/{}", folder.display());
            Ok(Self { site, folder, id, boot, _shared_lock: shared_lock })
        };
        open().map_err(Error::at("open the spool", folder))
    }

    /// Creates the entry for `ticket`, unless it exists. Recreates the spool if that has been deleted.
    pub fn reserve(&self, ticket: &str) -> Result<(), Error> {
        let create = || {
            let path = entry_path(&self.folder, ticket)?;
            private().write(true).create_new(true).open(path)?.write_all(RESERVED)
        };
        let created = create().or_else(|error| match error.kind() {
            ErrorKind::AlreadyExists => Ok(()),
            ErrorKind::NotFound => join(&self.folder, &self.boot, &self.id).and_then(|_| create()),
            _ => Err(error),
        });
        created.map_err(|cause| Error { action: "write", path: self.folder.join(ticket), cause })
    }

    /// Whether `site` is this spool during this boot. Only then does a reservation show that nothing was started.
    pub fn covers(&self, site: &str) -> bool {
        site.split('/').take(2).eq([&*self.id, &*self.boot])
    }

    /// Opens the spool of `site` if that is another spool on this host, as after a run has moved to another
    /// store.
    pub fn other_spool(&self, site: &str) -> Option<Self> {
        let [id, _boot, folder] = site.splitn(3, '/').collect::<Vec<_>>()[..] else { return None };
        let is_there = id != self.id && !id.is_empty() && read_id(Path::new(folder)).ok()? == id;
        if is_there { Self::open(Path::new(folder)).ok() } else { None }
    }

    /// Locks the entry for `ticket`.
    pub fn lock(&self, ticket: &str) -> Result<Lock<'_>, Error> {
        let lock = || {
            let path = entry_path(&self.folder, ticket)?;
            let file = match OpenOptions::new().read(true).append(true).open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Lock::Missing),
                file => file?,
            };
            match file.try_lock() {
                Ok(()) => {
                    let is_unclaimed = file.metadata()?.len() <= RESERVED.len() as u64;
                    Ok(Lock::Taken(Entry { is_unclaimed, boot: &self.boot, path, file }))
                }
                Err(TryLockError::WouldBlock) => Ok(Lock::Busy),
                Err(TryLockError::Error(error)) => Err(error),
            }
        };
        lock().map_err(|cause| Error { action: "open", path: self.folder.join(ticket), cause })
    }

    pub fn ask_to_stop(&self, ticket: &str) -> io::Result<()> {
        private().write(true).open(entry_path(&self.folder, ticket)?.with_extension(STOP)).map(drop)
    }

    /// Writes a command's output so far where [`peek`] finds it.
    pub fn publish_output(&self, ticket: &str, output: &Output) -> io::Result<()> {
        let path = entry_path(&self.folder, ticket)?;
        let next = path.with_extension(NEXT_OUTPUT);
        private().write(true).truncate(true).open(&next)?.write_all(&serde_json::to_vec(output)?)?;
        fs::rename(next, path.with_extension(OUTPUT))
    }

    /// Writes why a command's host is out of reach where [`outage`] finds it, or with `None` that it is back.
    /// It is only for people, so an error is ignored.
    pub fn note_outage(&self, ticket: &str, cause: Option<&str>) {
        let Ok(path) = entry_path(&self.folder, ticket).map(|path| path.with_extension(OUTAGE)) else {
            return;
        };
        let _ = match cause {
            Some(cause) => private()
                .write(true)
                .truncate(true)
                .open(path)
                .and_then(|mut it| it.write_all(cause.as_bytes())),
            None => fs::remove_file(path),
        };
    }

    /// If this fails, the folder on the host is only left behind should this process be killed too.
    pub fn note_route(&self, ticket: &str, route: &Route) {
        let write = || {
            let path = entry_path(&self.folder, ticket)?.with_extension(ROUTE);
            private().write(true).truncate(true).open(path)?.write_all(&serde_json::to_vec(route)?)
        };
        let _ = write();
    }

    /// The routes that are noted for the run with this uid, by ticket.
    pub fn routes_of(&self, uid: &str) -> Vec<(String, Route)> {
        let route = |path: PathBuf| {
            let ticket = path.file_name()?.to_str()?.strip_suffix(ROUTE)?.strip_suffix('.')?.to_owned();
            Some((ticket, serde_json::from_slice(&fs::read(path).ok()?).ok()?))
        };
        Leftovers::list(&self.folder).0.remove(uid).into_iter().flatten().filter_map(route).collect()
    }

    pub fn forget_route(&self, ticket: &str) {
        let _ = entry_path(&self.folder, ticket).and_then(|path| fs::remove_file(path.with_extension(ROUTE)));
    }

    /// Deletes a ticket's files. Deleting a tombstone is safe, since no keeper starts a command whose entry
    /// is missing.
    pub fn forget(&self, ticket: &str) {
        let Ok(path) = entry_path(&self.folder, ticket) else { return };
        for extension in ["", OUTPUT, OUTAGE, STOP] {
            let _ = fs::remove_file(path.with_extension(extension));
        }
    }
}

/// Creates the spool with this id if it does not exist, and returns the shared lock on it.
fn join(folder: &Path, boot: &str, id: &str) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = private().read(true).append(true).open(folder.join(ID))?;
    if file.try_lock().is_ok() {
        sweep(folder, boot);
    }
    file.lock_shared()?;
    // If several processes find the file empty, the first to append decides the spool's id.
    if file.metadata()?.len() == 0 {
        file.write_all(format!("{id}\n").as_bytes())?;
    }
    Ok(file)
}

/// The result of trying to lock an entry.
pub enum Lock<'a> {
    Taken(Entry<'a>),
    /// Another process holds the lock.
    Busy,
    Missing,
}

/// A locked entry.
pub struct Entry<'a> {
    boot: &'a str,
    path: PathBuf,
    file: File,
    /// Whether the entry held only its reservation, so that taking the lock has claimed the ticket.
    pub is_unclaimed: bool,
}

impl Entry<'_> {
    pub fn state(&mut self) -> Result<EntryState, Error> {
        let mut bytes = Vec::new();
        self.file.read_to_end(&mut bytes).map_err(Error::at("read", &self.path))?;
        if bytes == RESERVED || bytes == TOMBSTONE {
            return Ok(EntryState::Unstarted);
        }
        Ok(match last_record(&bytes) {
            Some(Record { ended: Some(report), .. }) => EntryState::Ended(report),
            Some(Record { started: Some(started), boot, .. }) if boot == self.boot => {
                EntryState::Started(started)
            }
            _ => EntryState::Lost,
        })
    }

    /// Makes sure that no keeper will start this unstarted command.
    pub fn write_tombstone(&mut self) -> Result<(), Error> {
        if !self.is_unclaimed {
            return Ok(());
        }
        self.file.write_all(&TOMBSTONE[RESERVED.len()..]).map_err(Error::at("write", &self.path))
    }

    pub fn start(&mut self, started: &Started) -> Result<(), Error> {
        self.append(Some(started), None)
    }

    pub fn end(&mut self, report: &Report) -> Result<(), Error> {
        self.append(None, Some(report))
    }

    /// The newline comes first, so that a torn line does not spoil the next.
    fn append(&mut self, started: Option<&Started>, ended: Option<&Report>) -> Result<(), Error> {
        let mut line = vec![b'\n'];
        let record = Record { boot: self.boot.to_owned(), started, ended };
        let encoded = serde_json::to_writer(&mut line, &record).map_err(io::Error::from);
        encoded.and_then(|()| self.file.write_all(&line)).map_err(Error::at("write", &self.path))
    }

    pub fn is_asked_to_stop(&self) -> bool {
        self.path.with_extension(STOP).exists()
    }
}

/// What the command with this ticket has printed so far, masked. It lags by a fraction of a second, and is
/// `None` if the spool has no output for it.
pub fn peek(spool: &Path, ticket: &str) -> Option<Output> {
    let path = entry_path(spool, ticket).ok()?;
    let published = || serde_json::from_slice(&fs::read(path.with_extension(OUTPUT)).ok()?).ok();
    match last_record(&fs::read(&path).unwrap_or_default()).and_then(|record| record.ended) {
        // Another session has gone on from there.
        Some(Report { end: End::Disconnected { .. }, output, .. }) => published().or(Some(output)),
        Some(report) => Some(report.output),
        None => published(),
    }
}

/// Why the host of the command with this ticket is out of reach, if it is.
pub fn outage(spool: &Path, ticket: &str) -> Option<String> {
    fs::read_to_string(entry_path(spool, ticket).ok()?.with_extension(OUTAGE)).ok()
}

/// The files in a spool, grouped by the uid of the run that they belong to.
pub struct Leftovers(HashMap<String, Vec<PathBuf>>);

impl Leftovers {
    /// Lists the files. A spool that cannot be read counts as empty.
    pub fn list(spool: &Path) -> Self {
        let mut files: HashMap<_, Vec<_>> = HashMap::new();
        for file in fs::read_dir(spool).into_iter().flatten().flatten() {
            if let Some((uid, _)) = file.file_name().to_string_lossy().split_once('-') {
                files.entry(uid.to_owned()).or_default().push(file.path());
            }
        }
        Self(files)
    }

    /// Whether no file is left.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removes the files of a run. The run must have no work in progress.
    pub fn remove(&mut self, uid: &str) {
        for path in self.0.remove(uid).into_iter().flatten() {
            let _ = fs::remove_file(path);
        }
    }
}

/// Removes stale files. Called only while no other engine or keeper is alive. An entry is stale once it is
/// older than `RETENTION` and comes from an earlier boot.
fn sweep(folder: &Path, boot: &str) {
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, Ok(metadata)) = (file.path(), file.metadata()) else { continue };
        let spent = match path.extension().and_then(|extension| extension.to_str()) {
            Some(OUTPUT | NEXT_OUTPUT | OUTAGE | STOP) => !path.with_extension("").exists(),
            Some(_) => false,

            None => {
                let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
                let record = || last_record(&fs::read(&path).ok()?);
                age.is_some_and(|age| age > RETENTION) && record().is_none_or(|record| record.boot != boot)
            }
        };
        if spent {
            let _ = fs::remove_file(path);
        }
    }
}

fn last_record(entry: &[u8]) -> Option<Record<Started, Report>> {
    entry.rsplit(|&byte| byte == b'\n').find_map(|line| serde_json::from_slice(line).ok())
}

fn entry_path(folder: &Path, ticket: &str) -> io::Result<PathBuf> {
    if ticket.is_empty() || !ticket.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
        return Err(io::Error::other("a ticket is made of a-z, 0-9 and `-`"));
    }
    Ok(folder.join(ticket))
}

pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).mode(0o600);
    options
}

fn read_id(folder: &Path) -> io::Result<String> {
    let bytes = fs::read(folder.join(ID))?;
    Ok(String::from_utf8_lossy(&bytes).chars().take(32).filter(char::is_ascii_hexdigit).collect())
}

pub fn boot_id() -> Result<String, Error> {
    let (source, id) = if cfg!(target_os = "macos") {
        let name = "kern.bootsessionuuid";
        let answer = std::process::Command::new("/usr/sbin/sysctl").args(["-n", name]).output();
        (name, answer.map(|answer| String::from_utf8_lossy(&answer.stdout).into_owned()))
    } else {
        let path = "/proc/sys/kernel/random/boot_id";
        (path, fs::read_to_string(path))
    };
    id.and_then(|id| match id.trim() {
        "" => Err(io::Error::other("it is empty")),
        id => Ok(id.to_owned()),
    })
    .map_err(Error::at("read the boot id from", Path::new(source)))
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn state(spool: &Spool, ticket: &str) -> EntryState {
        let Lock::Taken(mut entry) = spool.lock(ticket).unwrap() else {
            panic!("{ticket} is missing or locked")
        };
        entry.state().unwrap()
    }

    #[test]
    fn entries_of_the_first_format_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let spool = Spool::open(folder.path()).unwrap();
        let started = r#""started":{"group":{"id":7,"birth":9},"at":"2026-01-01T00:00:00Z","timeout":"1h","remote":false}"#;
        let ended =
            r#"{"boot":"old","ended":{"end":{"failed":{"error":"e","code":3}},"output":{"stdout":"o"}}}"#;
        let write = |text: String| fs::write(folder.path().join("a"), text).unwrap();

        write(format!("\n{{\"boot\":\"{}\",{started}}}\n{}", spool.boot, &ended[..40]));
        assert!(matches!(state(&spool, "a"), EntryState::Started(_)));
        write(format!("\n{{\"boot\":\"old\",{started}}}"));
        assert!(matches!(state(&spool, "a"), EntryState::Lost));
        write("\0\0\0\0".into());
        assert!(matches!(state(&spool, "a"), EntryState::Lost));
        write(format!("\n{{\"boot\":\"old\",{started}}}\n{ended}"));
        assert!(matches!(
            state(&spool, "a"),
            EntryState::Ended(Report { end: End::Failed { code: Some(3), .. }, .. })
        ));
    }

    #[test]
    fn only_old_results_of_earlier_boots_are_swept() {
        let folder = tempfile::tempdir().unwrap();
        let boot = boot_id().unwrap();
        for (ticket, boot, age) in
            [("a", "old", 2 * RETENTION), ("b", "old", Duration::ZERO), ("c", &boot, 2 * RETENTION)]
        {
            let mut file = File::create(folder.path().join(ticket)).unwrap();
            write!(file, r#"{{"boot":"{boot}","ended":{{"end":"done","output":{{}}}}}}"#).unwrap();
            file.set_modified(SystemTime::now() - age).unwrap();
        }
        Spool::open(folder.path()).unwrap();
        assert_eq!(["a", "b", "c"].map(|ticket| folder.path().join(ticket).exists()), [false, true, true]);
    }

    #[test]
    fn a_spool_that_was_made_anew_proves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let spool = Spool::open(folder.path()).unwrap();
        assert!(spool.covers(&Spool::open(folder.path()).unwrap().site));
        fs::remove_dir_all(folder.path()).unwrap();
        assert!(!Spool::open(folder.path()).unwrap().covers(&spool.site));
    }
}
