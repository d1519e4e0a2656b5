//! Derives the name of a snapshot's layout from the sources, so that nobody has to remember to change it.
//!
//! A snapshot is only a cache. After any change to this crate, the next process replays each run's log once.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::Path,
};

/// A hash of every file under a folder.
pub fn hash_of(path: &Path) -> io::Result<u64> {
    let mut hasher = DefaultHasher::new();
    if path.is_dir() {
        let mut paths = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        for path in paths {
            (path.file_name(), hash_of(&path)?).hash(&mut hasher);
        }
    } else {
        fs::read(path)?.hash(&mut hasher);
    }
    Ok(hasher.finish())
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=ROLLBOOK_SOURCE_HASH={:016x}", hash_of(Path::new("src"))?);
    Ok(())
}
