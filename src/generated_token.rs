//! Where a server keeps the token that it generates, and the addresses to which a command may send that token.
//!
//! Any user of a machine can listen on a loopback port, and a tunnel leads from one to another machine. So a server
//! locks a file named after its address for as long as it listens, and the token only goes to an address with such a lock.

use std::{
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use crate::{error::Error, operations::default_folder};

/// The file in which a server keeps the token that it generates when it is given none.
pub fn file(store: Option<&Path>) -> Result<PathBuf, Error> {
    let folder = store.filter(|store| !store.to_string_lossy().contains("://"));
    let folder = folder.map_or_else(default_folder, |folder| Ok(folder.to_owned()))?;
    Ok(std::path::absolute(folder)?.join("token"))
}

fn lock_folder(token_file: &Path) -> PathBuf {
    token_file.with_file_name("listening")
}

/// Over NFS, a shared lock needs a file that is open for reading, and an exclusive lock one that is open for writing.
fn lockable() -> OpenOptions {
    File::options().read(true).write(true).clone()
}

/// Says that the token's server listens on these addresses, until the returned files are closed.
pub fn announce(token_file: &Path, addresses: &[SocketAddr]) -> Result<Vec<File>, Error> {
    let folder = lock_folder(token_file);
    let lock = |path: &Path| -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let file = lockable().create(true).open(path)?;
        // The lock is shared, because servers in different containers can have the same address.
        file.lock_shared().map(|()| file)
    };
    let paths = addresses.iter().map(|address| folder.join(address.to_string()));
    paths
        .map(|path| {
            lock(&path).map_err(|cause| Error::Server(format!("cannot lock {}: {cause}", path.display())))
        })
        .collect()
}

/// True if the token's server listens on this loopback address now, or on all addresses of its family at its port.
pub fn is_served_at(token_file: &Path, address: SocketAddr) -> bool {
    // Clients look in turn, so that none takes another's look for a server's lock.
    let folder = lock_folder(token_file);
    let Ok(_turn) = File::open(&folder).and_then(|turn| turn.lock().map(|()| turn)) else { return false };
    let is_locked = |address: SocketAddr| {
        lockable()
            .open(folder.join(address.to_string()))
            .is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    };
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    is_locked(address) || is_locked((any, address.port()).into())
}
