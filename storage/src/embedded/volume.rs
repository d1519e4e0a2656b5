//! The file operations that durability depends on. Tests replace them with a simulated disk.

use std::fs;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::files;

pub trait Volume: Send + Sync {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn VolumeFile>>;
    fn length(&self, path: &Path) -> io::Result<u64>;
    fn names(&self, folder: &Path) -> io::Result<Vec<String>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// Makes the folder's entries durable.
    fn sync_folder(&self, path: &Path) -> io::Result<()>;
}

pub trait VolumeFile: Send {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, length: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Makes an empty file, in place of any that is there.
    Create,
}

/// The host's file system.
pub struct Local;

impl Volume for Local {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn VolumeFile>> {
        let is_new = access == Access::Create;
        let file = files::private().write(access != Access::Read).create(is_new).truncate(is_new).open(path);
        Ok(Box::new(file?))
    }

    fn length(&self, path: &Path) -> io::Result<u64> {
        Ok(fs::metadata(path)?.len())
    }

    fn names(&self, folder: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        files::private_folder().create(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        match fs::File::open(path) {
            // A store may sit in a folder that its user can enter but not list.
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            opened => opened?.sync_all(),
        }
    }
}

impl VolumeFile for fs::File {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(into, offset)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
