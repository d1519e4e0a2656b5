//! Checks and salvages a store without taking its lock and without changing any of its files.

use std::path::Path;

use super::assessment::assess_damage;
use super::copy::LogCopy;
use super::database;
use super::disk::Disk;
use super::files;
use super::findings::Findings;
use super::index::{self, Index};
use super::limits::CHECK_TRIES;
use super::liveness::Lock;
use super::log::Log;
use super::manifest;
use super::state_error::StateError;
use super::tables::Tables;
use crate::Error;

/// Verifies the files of the store in `dir`, and compares the index with the log. This changes nothing in
/// `dir`, works while the store is in use, and blocks the thread.
pub fn check(dir: &Path) -> Result<Findings, Error> {
    let mut tries = 1;
    loop {
        let was_in_use = Lock::is_taken(dir)?;
        let found = examine(&Disk::local(dir), &std::env::temp_dir(), None);
        let is_sound = found.as_ref().is_ok_and(|found| found.damage.is_empty() && found.index.is_none());
        // If the store is in use, apparent damage may be a writer that is starting a segment, pruning or
        // saving the index. So the check is repeated.
        if is_sound || tries == CHECK_TRIES || !(was_in_use || Lock::is_taken(dir)?) {
            return found;
        }
        tries += 1;
    }
}

/// Copies everything readable from the store in `dir` to a new store in `into`, along with the subfolders
/// that `beside` names. This changes nothing in `dir`, refuses a store that is in use, and blocks the
/// thread.
///
/// Runs that have [lost records](Findings::losses) must not be carried on as if they had not.
pub fn salvage(dir: &Path, into: &Path, beside: &[&str]) -> Result<Findings, Error> {
    if Lock::is_taken(dir)? {
        return Err(Error::Unusable(format!(
            "{} is in use, and a copy would fall behind: stop every rollbook that has it open",
            dir.display()
        )));
    }
    files::create_folder(into)?;
    let findings = examine(&Disk::local(dir), into, Some(&mut LogCopy::new(Log::open(&Disk::local(into))?)))?;
    for name in beside.iter().filter(|name| dir.join(name).is_dir()) {
        files::copy_folder(&dir.join(name), &into.join(name))?;
    }
    Ok(findings)
}

/// Moves the closed store in `from` into the folder `to`. The store cannot be opened there until the move
/// is complete.
pub fn relocate(from: &Path, to: &Path) -> Result<(), Error> {
    let (disk, mut names) = (Disk::local(to), files::names(from)?);
    // A log without a manifest cannot be opened. Moving the manifest last means that a partial move is never
    // used.
    names.sort_by_key(|name| (from.join(name) == manifest::path(from), name != "log"));
    for name in names {
        disk.rename(&from.join(&name), &to.join(&name))?;
        disk.sync_name(&to.join(&name))?;
    }
    disk.sync_name(to)?;
    files::remove(from)
}

/// Assesses the damage to a log. sled writes to any database that it opens, so the index is read from a copy
/// under `scratch`.
pub fn examine(disk: &Disk, scratch: &Path, copy: Option<&mut LogCopy>) -> Result<Findings, Error> {
    let (original, scratch) =
        (index::path(&disk.dir), scratch.join(format!("rollbook-{:016x}", rand::random::<u64>())));
    // The index is read before the log, so that the index cannot be ahead of a log that is still growing.
    let load = || {
        files::copy_folder(&original, &scratch)?;
        Tables::load(Index::open(&scratch)?.to_memory()?)
    };
    let loaded = if original.is_dir() { load().map(Some) } else { Ok(None) };
    database::discard(&scratch)?;
    let (saved_index, failure) = match loaded {
        Ok(saved_index) => (saved_index, None),
        Err(failure) => (None, Some(failure)),
    };
    let mut findings = assess_damage(disk, saved_index, copy)?;
    match failure {
        Some(StateError::Index(problem)) => findings.index = Some(problem),
        Some(failure) => findings.notes.push(format!("the index was not checked: {}", Error::from(failure))),
        None => {}
    }
    Ok(findings)
}
