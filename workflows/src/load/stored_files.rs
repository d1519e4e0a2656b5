//! Gathers the files that travel with a run: those of `files`, and those that `copy` and `script` send.

use std::{
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use path_clean::clean;

use super::{library::relative_path, needed_files::NeededFile};
use crate::{
    definition::{Contents, FileEntry, FileHash, Manifest, StoredFiles},
    limits::{FOLDER_FILES, STORED_FILE_BYTES},
    prelude::*,
    provider::Backend,
};

/// The files that have been gathered for the definition that is being loaded.
#[derive(Default)]
pub struct GatheredFiles {
    contents: Contents,
    manifest: Manifest,
    /// Set if the definition has `files`: its folder, and the place of that field.
    root: Option<(PathBuf, Span)>,
    /// The files that commands on this host seem to need.
    needed: Vec<NeededFile>,
}

impl GatheredFiles {
    pub(super) fn is_over_limit(&self) -> bool {
        self.contents.bytes() > STORED_FILE_BYTES
    }
}

/// A path from `root`, unless it is outside that folder.
fn within(root: &Path, path: &Path) -> Option<PathBuf> {
    relative_path(root, path).filter(|path| stays_inside(path))
}

fn stays_inside(path: &Path) -> bool {
    clean(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

impl Library<'_> {
    /// Gathers what a document's `files` names.
    pub(super) fn gather_files(
        &mut self,
        place: Place,
        written: &Spanned<Several>,
        is_child: bool,
    ) -> Result<(), Problem> {
        if !is_child {
            self.gathered.root = Some((place.scope.folder.clone(), written.span));
        }
        let Some((root, _)) = self.gathered.root.clone() else {
            let problem =
                written.span.problem("this child has `files`, and the definition that is run has none");
            return Err(problem.suggest("give that one `files` too; `files: []` will do if it needs no file"));
        };
        for text in written.as_slice() {
            let Text { value, span } = place.non_empty(text)?;
            let path = place.scope.folder.join(&value);
            if Path::new(&value).is_absolute() || within(&root, &path).is_none() {
                let problem =
                    span.problem(format!("{value} is not a relative path within the definition's folder"));
                return Err(
                    problem.suggest("move the file into that folder, or the definition above the file")
                );
            }
            // A repository's `.git` is large, and in a CI job it has the job's credentials.
            match self.files_under(&path, span, &|name, _| name != ".git")? {
                None => self.add_to_private_copy(&root, &path, span)?,
                Some(names) if names.is_empty() => {
                    let problem = span.problem(format!("the folder {value} has no files"));
                    return Err(problem.suggest("have a step make it, with `run: mkdir -p PATH`"));
                }
                Some(names) => names
                    .iter()
                    .try_for_each(|name| self.add_to_private_copy(&root, &path.join(name), span))?,
            }
        }
        Ok(())
    }

    fn add_to_private_copy(&mut self, root: &Path, path: &Path, span: Span) -> Result<(), Problem> {
        let problem = |cause: String| span.problem(format!("{} {cause}", path.display()));
        let unreadable = |error| problem(format!("cannot be read: {error}"));
        if !self.files.is_within(root, path).map_err(unreadable)? {
            let problem = problem("leads through a link to a place outside the definition's folder".into());
            return Err(problem.suggest("put the file itself there"));
        }
        let mode = self.files.mode(path).map_err(unreadable)?;
        let name = within(root, path).and_then(|name| name.into_os_string().into_string().ok());
        let name = name.filter(|name| !name.contains('\0'));
        let name =
            name.ok_or_else(|| problem("has a name that is not UTF-8 text".into()).suggest("rename it"))?;
        let hash = self.add_contents(self.read(path, span)?, span)?;
        self.gathered.manifest.private_copy.insert(name, FileEntry { hash, mode });
        if self.gathered.manifest.private_copy.len() > FOLDER_FILES {
            return Err(span.problem(format!("`files` names over {FOLDER_FILES} files")));
        }
        Ok(())
    }

    /// Keeps a file that a step sends to a host. A private copy gets it too, if it is within the definition's folder.
    pub fn store(&mut self, path: &Path, bytes: Vec<u8>, named_at: Span) -> Result<FileHash, Problem> {
        if let Some((root, _)) = self.gathered.root.clone()
            && within(&root, path).is_some()
        {
            self.add_to_private_copy(&root, path, named_at)?;
        }
        self.store_bytes(bytes, named_at)
    }

    /// Keeps bytes that a step needs in order to send files.
    pub fn store_bytes(&mut self, bytes: Vec<u8>, named_at: Span) -> Result<FileHash, Problem> {
        let hash = self.add_contents(bytes, named_at)?;
        self.gathered.manifest.sent.insert(hash.clone());
        Ok(hash)
    }

    fn add_contents(&mut self, bytes: Vec<u8>, named_at: Span) -> Result<FileHash, Problem> {
        let hash = self.gathered.contents.add(bytes.into());
        if self.gathered.is_over_limit() {
            let limit = STORED_FILE_BYTES >> 20;
            let problem = named_at
                .problem(format!("the files of `files`, `copy` and `script` are over {limit} MiB in all"));
            return Err(problem.suggest("they are stored with the run; have a step download what is large"));
        }
        Ok(hash)
    }

    pub(super) fn note_needed(&mut self, files: Vec<NeededFile>) {
        self.gathered.needed.extend(files);
    }

    /// Gives a definition that has been loaded the files that were gathered for it.
    pub(super) fn attach_files(&mut self, definition: Definition) -> Result<Definition, Problem> {
        let GatheredFiles { mut contents, manifest, root, needed } = std::mem::take(&mut self.gathered);
        if let Some((root, span)) = &root {
            check_portable(&definition, Path::new("")).map_err(|cause| span.problem(cause))?;
            needed.iter().try_for_each(|file| file.check(self.files, root, &manifest, &contents))?;
        } else if manifest.sent.is_empty() {
            return Ok(definition);
        }
        let manifest = contents.add(json!(manifest).to_string().into_bytes().into());
        let files =
            StoredFiles { manifest, has_private_copy: root.is_some(), contents: Some(Arc::new(contents)) };
        Ok(Definition { files: Some(files), ..definition })
    }
}

/// Says why a definition whose commands run in `folder` cannot run in a private copy, if it cannot.
fn check_portable(definition: &Definition, folder: &Path) -> Result<(), String> {
    let inner = |relative: &str| match folder.join(relative) {
        inner if stays_inside(&inner) => Ok(inner),
        inner => Err(format!(
            "with `files`, every child and provider must be within the definition's folder, and one is in {}",
            inner.display()
        )),
    };
    for part in definition.body.spec().parts() {
        if let DefinitionPart::Provider(provider) = part {
            inner(&provider.folder)?;
            if matches!(provider.backend, Backend::Process { .. }) {
                return Err(
                    "`files` cannot go with a `process` provider, whose processes outlive the run's copy"
                        .into(),
                );
            }
        }
    }
    let mut children = definition.body.steps().filter_map(Step::child);
    children.try_for_each(|child| check_portable(&child.definition, &inner(&child.folder)?))
}
