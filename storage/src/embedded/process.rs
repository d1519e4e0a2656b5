//! Reads the state of another process from Linux's `/proc`. Without `/proc`, no process counts as stopped.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::files;

fn folder(pid: Pid) -> PathBuf {
    PathBuf::from(format!("/proc/{pid}"))
}

/// Whether a signal such as Ctrl-Z's has stopped the process. One that a debugger has stopped does not count.
pub fn is_stopped(pid: Pid) -> bool {
    let Ok(stat) = fs::read(folder(pid).join("stat")) else { return false };
    // The state follows the program's name, which is in brackets and may contain any character.
    String::from_utf8_lossy(&stat).rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('T'))
}

/// Whether the process has the exclusive lock on this file. A pid that was read from a file may by now belong
/// to another program, or may come from another container, so this is checked before the pid is trusted.
pub fn has_lock(pid: Pid, path: &Path) -> bool {
    let (Ok(file), Ok(descriptors)) = (fs::metadata(path), files::names(&folder(pid).join("fd"))) else {
        return false;
    };
    let is_exclusive_lock = |line: &str| line.starts_with("lock:") && line.contains(" WRITE ");
    descriptors.iter().any(|descriptor| {
        let info = fs::read_to_string(folder(pid).join("fdinfo").join(descriptor)).unwrap_or_default();
        info.lines().any(is_exclusive_lock)
            && fs::metadata(folder(pid).join("fd").join(descriptor))
                .is_ok_and(|open| (open.dev(), open.ino()) == (file.dev(), file.ino()))
    })
}
