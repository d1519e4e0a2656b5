//! The definitions in a server's folder, which callers start by name.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    os::unix::fs::PermissionsExt,
};

use path_clean::clean;
use rollbook_workflows::{
    definition::Param,
    limits::FOLDER_FILES,
    load::{self, Files, FolderEntry, Offer, Reading, closest},
};
use walkdir::WalkDir;

use super::{
    Proposal,
    files::{Disk, FileContents, RequestFiles, read_within_limit},
    real_folder,
};
use crate::{limits::RUNBOOK_FOLDER_BYTES, prelude::*};

/// A definition that a server offers.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Runbook {
    /// The name to start it by, which is its file's name without the extension.
    pub name: String,
    /// The word after `kind:`.
    pub kind: String,
    /// Its params.
    pub params: Vec<Param>,
}

/// The runbooks of a folder, as they were when it was read.
#[derive(Default)]
pub struct Runbooks {
    folder: FolderSnapshot,
    /// Each runbook with its file, by name.
    offered: BTreeMap<String, (Runbook, PathBuf)>,
}

/// Every file of a folder, in memory, so that a half-finished edit changes nothing. Other paths are read from the disk.
#[derive(Default)]
struct FolderSnapshot {
    path: String,
    files: BTreeMap<PathBuf, FileContents>,
    modes: BTreeMap<PathBuf, u32>,
    /// The files that are reached through a link which leads out of the folder.
    linked_from_outside: BTreeSet<PathBuf>,
}

impl FolderSnapshot {
    fn take(folder: &Path) -> Result<Self, Error> {
        let mut snapshot = Self { path: real_folder(folder)?, ..Self::default() };
        // Kubernetes mounts a ConfigMap as links into folders such as `..data`, which would have every file twice.
        let is_wanted = |entry: &walkdir::DirEntry| {
            entry.depth() == 0
                || entry.file_name() != ".git" && !entry.file_name().as_encoded_bytes().starts_with(b"..")
        };
        let mut bytes = 0;
        for entry in WalkDir::new(&snapshot.path).follow_links(true).into_iter().filter_entry(is_wanted) {
            let entry = match entry {
                // A link to nothing, such as an editor's lock, is only a fault if a runbook names it.
                Err(error) if error.io_error().is_some_and(|it| it.kind() == io::ErrorKind::NotFound) => {
                    continue;
                }
                entry => entry.map_err(|error| Error::Usage(format!("cannot read the runbooks: {error}")))?,
            };
            if entry.file_type().is_file() {
                let unreadable =
                    |error| Error::Usage(format!("cannot read {}: {error}", entry.path().display()));
                bytes += snapshot.add(entry.path()).map_err(unreadable)?;
            }
            if bytes > RUNBOOK_FOLDER_BYTES || snapshot.files.len() > FOLDER_FILES {
                return Err(Error::Usage(format!(
                    "{} has over {FOLDER_FILES} files or {} MiB; keep only runbooks and their files there",
                    snapshot.path,
                    RUNBOOK_FOLDER_BYTES >> 20
                )));
            }
        }
        Ok(snapshot)
    }

    /// Adds a file, and returns its size.
    fn add(&mut self, path: &Path) -> io::Result<usize> {
        let file = std::fs::File::open(path)?;
        self.modes.insert(path.to_owned(), file.metadata()?.permissions().mode());
        if !path.canonicalize()?.starts_with(&self.path) {
            self.linked_from_outside.insert(path.to_owned());
        }
        let bytes = read_within_limit(file)?;
        let size = bytes.len();
        self.files.insert(path.to_owned(), FileContents::new(bytes));
        Ok(size)
    }

    fn with_files<T>(&self, path: &Path, call: impl FnOnce(&dyn Files) -> io::Result<T>) -> io::Result<T> {
        if !clean(path).starts_with(&self.path) {
            return call(&Disk::default());
        }
        let missing = || {
            io::Error::new(
                io::ErrorKind::NotFound,
                "it was not in the runbooks' folder when the server last read the folder",
            )
        };
        call(&RequestFiles { files: &self.files, modes: &self.modes, sees_environment: true })
            .map_err(|_| missing())
    }
}

impl Files for FolderSnapshot {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.with_files(path, |files| files.read(path))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<FolderEntry>> {
        self.with_files(folder, |files| files.list(folder))
    }

    fn mode(&self, path: &Path) -> io::Result<u32> {
        self.with_files(path, |files| files.mode(path))
    }

    fn is_within(&self, _: &Path, path: &Path) -> io::Result<bool> {
        Ok(!self.linked_from_outside.contains(&clean(path)))
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }
}

impl Runbooks {
    /// Reads and checks every definition that lies directly in a folder. One faulty file fails them all.
    pub fn read(folder: &Path) -> Result<Self, Error> {
        let (folder, mut offered) = (FolderSnapshot::take(folder)?, BTreeMap::new());
        for file in folder.files.keys().filter(|file| file.parent() == Some(Path::new(&folder.path))) {
            let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let extension = file.extension().unwrap_or_default().to_ascii_lowercase();
            if name.starts_with('.') || !["yaml", "yml", "json"].iter().any(|known| extension == *known) {
                continue;
            }
            let Some(Offer { kind, params, unsettable }) = load::offer(file, &folder)? else { continue };
            BTreeSet::from_iter(unsettable.iter().map(ToString::to_string))
                .iter()
                .for_each(|it| tracing::warn!("{it}"));
            let runbook = Runbook { name: name.clone(), kind, params };
            if let Some((_, other)) = offered.insert(name.clone(), (runbook, file.clone())) {
                let (first, second) = (other.display(), file.display());
                return Err(Error::Usage(format!(
                    "{first} and {second} would both be the runbook {name}; rename one"
                )));
            }
        }
        Ok(Self { folder, offered })
    }

    pub fn list(&self) -> impl Iterator<Item = &Runbook> {
        self.offered.values().map(|(runbook, _)| runbook)
    }

    /// Loads the runbook with this name, with the params and the options of a proposal.
    pub fn draft(&self, name: &str, proposal: Proposal) -> Result<Draft, Error> {
        let Some((runbook, file)) = self.offered.get(name) else {
            let hint = closest(name, self.offered.keys().map(String::as_str))
                .map(|it| format!("did you mean `{it}`? "));
            let hint = hint.unwrap_or_default();
            return Err(Error::Missing(format!(
                "the server has no runbook `{name}`; {hint}`rollbook runbooks` lists them"
            )));
        };
        let has_files =
            proposal.file != Path::new("") || !proposal.files.is_empty() || !proposal.modes.is_empty();
        if has_files || !proposal.with.is_empty() || proposal.folder.is_some() {
            let fields = "`file`, `files`, `modes`, `with` or `folder`";
            return Err(Error::Usage(format!(
                "a runbook has its own files and folder, so it takes no {fields}"
            )));
        }
        // This also keeps out the settings of other systems' resources, which nothing checks as it does params.
        if let Some(unknown) =
            proposal.set.keys().find(|given| runbook.params.iter().all(|it| it.name != **given))
        {
            let known = Vec::from_iter(runbook.params.iter().map(|param| param.name.as_str())).join(", ");
            let known = if known.is_empty() { "none".into() } else { known };
            return Err(Error::Usage(format!("the runbook {name} has no param `{unknown}`; it has {known}")));
        }
        let proposal = Proposal { file: file.clone(), ..proposal };
        let loaded = proposal.load_chosen(Reading::ForCaller, &self.folder)?;
        proposal.draft(loaded, self.folder.path.clone())
    }
}
