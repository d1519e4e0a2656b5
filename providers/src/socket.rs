//! Unix sockets whose paths are too long for a socket address.

use std::os::fd::OwnedFd;

use crate::prelude::*;

/// A path that is short enough to connect to. It is valid for as long as this value lives.
pub struct SocketPath {
    path: PathBuf,
    _held: Option<OwnedFd>,
}

impl SocketPath {
    pub fn new(path: &Path) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if std::os::unix::net::SocketAddr::from_pathname(path).is_err() {
            use std::os::fd::AsRawFd;

            use rustix::fs::{Mode, OFlags, open};

            let held = open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            return Ok(Self {
                path: format!("/proc/self/fd/{}", held.as_raw_fd()).into(),
                _held: Some(held),
            });
        }
        Ok(Self { path: path.to_owned(), _held: None })
    }
}

impl AsRef<Path> for SocketPath {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}
