//! Where a definition's files come from: this host's disk, or a request.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    os::unix::fs::PermissionsExt,
};

use data_encoding::BASE64;
use path_clean::clean;
use rollbook_workflows::{
    limits::LISTING_BYTES,
    load::{Files, FolderEntry, default_mode},
};

use crate::prelude::*;

/// The bits of a file's mode that travel with it. Those for setuid, setgid and sticky do not.
const PERMISSIONS: u32 = 0o777;

/// A file's text, or its bytes.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a file's text, {\"base64\": TEXT}, or a list of its bytes"
)]
pub enum FileContents {
    Text(String),
    Bytes(Vec<u8>),
    Encoded { base64: String },
}

impl FileContents {
    pub fn new(bytes: Vec<u8>) -> Self {
        // JSON takes six bytes for a control character, so a file of those would not fit in a request.
        let is_text =
            |text: &&str| !text.contains(|c: char| c.is_ascii_control() && !c.is_ascii_whitespace());
        match str::from_utf8(&bytes).ok().filter(is_text) {
            Some(text) => Self::Text(text.to_owned()),
            None => Self::Encoded { base64: BASE64.encode(&bytes) },
        }
    }

    fn to_bytes(&self) -> io::Result<Vec<u8>> {
        match self {
            Self::Text(text) => Ok(text.clone().into_bytes()),
            Self::Bytes(bytes) => Ok(bytes.clone()),
            Self::Encoded { base64 } => BASE64
                .decode(base64.as_bytes())
                .map_err(|error| io::Error::other(format!("bad base64: {error}"))),
        }
    }
}

/// Reading one byte past the largest limit is enough to refuse a file, even an endless one such as a device.
pub fn read_within_limit(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(LISTING_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads files from the local disk.
#[derive(Default)]
pub struct Disk {
    /// The files that need no reading.
    pub known: RefCell<BTreeMap<PathBuf, FileContents>>,
    /// The permissions of the files that have been asked for them.
    pub modes: RefCell<BTreeMap<PathBuf, u32>>,
    /// Whether each file that is read is added to `known`, to be sent to a server.
    pub keeps_copies: bool,
}

impl Files for Disk {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        if let Some(contents) = self.known.borrow().get(path) {
            return contents.to_bytes();
        }
        let bytes = read_within_limit(std::fs::File::open(path)?)?;
        if self.keeps_copies {
            self.known.borrow_mut().insert(path.to_owned(), FileContents::new(bytes.clone()));
        }
        Ok(bytes)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<FolderEntry>> {
        let entry = |entry: io::Result<std::fs::DirEntry>| {
            entry.map(|entry| FolderEntry { name: entry.file_name(), is_folder: entry.path().is_dir() })
        };
        std::fs::read_dir(Path::new(".").join(folder))?.map(entry).collect()
    }

    fn mode(&self, path: &Path) -> io::Result<u32> {
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mode = metadata.permissions().mode() & PERMISSIONS;
        self.modes.borrow_mut().insert(path.to_owned(), mode);
        Ok(mode)
    }

    fn is_within(&self, folder: &Path, path: &Path) -> io::Result<bool> {
        Ok(path.canonicalize()?.starts_with(Path::new(".").join(folder).canonicalize()?))
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }
}

/// The files of a request.
pub struct RequestFiles<'a> {
    pub files: &'a BTreeMap<PathBuf, FileContents>,
    pub modes: &'a BTreeMap<PathBuf, u32>,
    pub sees_environment: bool,
}

/// What a map has for a path, however that is spelt.
fn find<'a, T>(map: &'a BTreeMap<PathBuf, T>, path: &Path) -> Option<&'a T> {
    let wanted = clean(path);
    let spelt_otherwise = || map.iter().find(|(path, _)| clean(path) == wanted).map(|(_, value)| value);
    map.get(path).or_else(|| map.get(&wanted)).or_else(spelt_otherwise)
}

fn not_sent() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "it is not among the request's `files`")
}

impl Files for RequestFiles<'_> {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        find(self.files, path).ok_or_else(not_sent)?.to_bytes()
    }

    fn mode(&self, path: &Path) -> io::Result<u32> {
        let bytes = self.read(path)?;
        Ok(find(self.modes, path).map_or_else(|| default_mode(&bytes), |mode| mode & PERMISSIONS))
    }

    /// A folder exists if the request has a file in it.
    fn list(&self, folder: &Path) -> io::Result<Vec<FolderEntry>> {
        let folder = Some(clean(folder)).filter(|folder| folder != Path::new(".")).unwrap_or_default();
        let entry = |path: &PathBuf| {
            let path = clean(path);
            let mut within = path.strip_prefix(&folder).ok()?.components();
            let Some(std::path::Component::Normal(name)) = within.next() else { return None };
            Some(FolderEntry { name: name.to_owned(), is_folder: within.next().is_some() })
        };
        Some(Vec::from_iter(self.files.keys().filter_map(entry)))
            .filter(|entries| !entries.is_empty())
            .ok_or_else(not_sent)
    }

    fn variable(&self, name: &str) -> Option<String> {
        if self.sees_environment { std::env::var(name).ok() } else { None }
    }
}
