//! Where a definition's files come from: this host's disk, or a request.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use path_clean::clean;
use rollbook_workflows::{
    limits::LISTING_BYTES,
    load::{Files, FolderEntry},
};

use crate::prelude::*;

/// A file's text, or its bytes if it is not UTF-8.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a file's text, or a list of its bytes")]
pub enum FileContents {
    Text(String),
    Bytes(Vec<u8>),
}

impl FileContents {
    pub fn new(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Text)
    }
    fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Text(text) => text.clone().into_bytes(),
            Self::Bytes(bytes) => bytes.clone(),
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
pub struct Disk {
    /// The files that need no reading.
    pub known: RefCell<BTreeMap<PathBuf, FileContents>>,
    /// Whether each file that is read is added to `known`, to be sent to a server.
    pub keeps_copies: bool,
}

impl Files for Disk {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        if let Some(contents) = self.known.borrow().get(path) {
            return Ok(contents.to_bytes());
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

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }
}

/// The files of a request.
pub struct RequestFiles<'a> {
    pub files: &'a BTreeMap<PathBuf, FileContents>,
    pub sees_environment: bool,
}

fn not_sent() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "it is not among the request's `files`")
}

impl Files for RequestFiles<'_> {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let spelt_otherwise = || {
            let wanted = clean(path);
            self.files.iter().find(|(path, _)| clean(path) == wanted).map(|(_, contents)| contents)
        };
        self.files.get(path).or_else(spelt_otherwise).map(FileContents::to_bytes).ok_or_else(not_sent)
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
