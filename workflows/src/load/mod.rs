//! Turns files into a checked [`Definition`].
//!
//! A file is parsed into a tree of nodes, the nodes are read as the kind's `Written…` types, and those are loaded
//! into a definition: defaults are filled in, templates are checked against their scope, and other files are
//! included.

mod document;
mod error;
mod folders;
mod includer;
mod library;
mod notify;
mod recovery;
mod scope;
mod settings;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod value;

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
};

pub use self::error::Error;
pub(crate) use self::{
    document::{WrittenParams, assemble, load_document},
    includer::Includer,
    library::{Document, Library},
    notify::WrittenReceivers,
    scope::{Checked, DocumentScope, KnownMembers, Place, Read, Setting},
    settings::Settings,
};
use crate::{
    definition::Definition,
    kinds::WrittenDocument,
    limits::{DEFINITION_TEMPLATE_WORK, ERRORS},
    provider::WrittenProvider,
    syntax::{
        forms::Either,
        source::Span,
        template::budget::{self, WorkBudget},
    },
};

/// A file or a folder within a folder.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct FolderEntry {
    /// Its name.
    pub name: OsString,
    /// True if it is a folder, or a link to one.
    pub is_folder: bool,
}

/// Where the files come from.
pub trait Files {
    /// The contents of a file.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;

    /// What a folder has. If the path is no folder, the error is `NotFound` or `NotADirectory`.
    fn list(&self, _folder: &Path) -> io::Result<Vec<FolderEntry>> {
        Err(io::ErrorKind::NotFound.into())
    }

    /// The value of an environment variable. Only InfraKit's groups read any.
    fn variable(&self, _name: &str) -> Option<String> {
        None
    }
}

/// Reads the first document in `file`, with the supporting documents in `with` and the params in `set`.
///
/// The folder of a document from `with` is worked out from the paths alone, so give them all in one form:
/// absolute, or relative to one folder.
pub fn load(
    file: &Path,
    with: &[PathBuf],
    set: &[(String, String)],
    files: &dyn Files,
) -> Result<Definition, Error> {
    load_with_naming(file, with, set, files).map(|(definition, _)| definition)
}

/// Where a definition's name comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    /// The document gives it.
    Given,
    /// It is the name of the file, which a file in another folder may have too.
    AfterFile,
}

/// Like [`load`], and also says where the name comes from.
pub fn load_with_naming(
    file: &Path,
    with: &[PathBuf],
    set: &[(String, String)],
    files: &dyn Files,
) -> Result<(Definition, Naming), Error> {
    let _budget = WorkBudget::open(DEFINITION_TEMPLATE_WORK);
    let mut library = Library::new(files, load_document);
    let main = library.open(file, with)?;
    let is_named = ["name", "metadata", "ID"].iter().any(|key| main.node.get(key).is_some());
    let naming = if is_named { Naming::Given } else { Naming::AfterFile };
    let loaded = load_document(&mut library, &main, Includer::User(set));
    match loaded.and_then(|definition| library.refuse_unused().map(|()| definition)) {
        Ok(definition) => Ok((Definition { files: library.stored, ..definition }, naming)),
        Err(problem) => {
            let (fault, mut error) = (problem.span, library.explain(problem));
            add_further_errors(&mut error, library, main, fault, set);
            Err(error)
        }
    }
}

/// Loads a document again and again, each time without one more of its faults.
fn add_further_errors(
    error: &mut Error,
    mut library: Library,
    mut main: Document,
    first: Option<Span>,
    set: &[(String, String)],
) {
    let mut faults = Vec::from_iter(first);
    while faults.len() < ERRORS
        && !library.is_large()
        && let Some(node) = faults.last().and_then(|&fault| recovery::repaired(&main.node, fault))
    {
        main.node = node;
        let Err(problem) = load_document(&mut library, &main, Includer::User(set)) else { return };
        let Some(fault) = problem.span.filter(|fault| !faults.contains(fault)) else { return };
        if budget::spend(0).is_err() {
            return;
        }
        faults.push(fault);
        if !recovery::may_follow_from_repair(&main.node, &problem) {
            error.add(library.explain(problem));
        }
    }
}

/// The JSON Schema of a definition, for editors.
pub fn schema() -> serde_json::Value {
    let mut schema = schemars::generate::SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<Either<WrittenDocument, WrittenProvider>>();
    schema.insert("title".to_owned(), "A rollbook definition".into());
    schema.to_value()
}
