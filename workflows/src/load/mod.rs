//! Turns files into a checked [`Definition`].
//!
//! A file is parsed into a tree of nodes, the nodes are read as the kind's `Written…` types, and those are loaded
//! into a definition: defaults are filled in, templates are checked against their scope, and other files are
//! included.

mod caller_values;
mod document;
mod error;
mod folders;
mod includer;
mod library;
mod manifest;
mod needed_files;
mod notify;
mod params;
mod recovery;
mod scope;
mod settings;
mod stored_files;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod value;

use std::{
    collections::BTreeSet,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
};

pub use self::error::Error;
pub(crate) use self::{
    caller_values::{ParamUse, use_in_variable},
    document::{assemble, load_document},
    includer::{GivenParam, Includer},
    library::{Document, Library},
    needed_files::FileNeed,
    notify::WrittenReceivers,
    params::WrittenParams,
    scope::{Checked, DocumentScope, KnownMembers, Place, Read, Setting},
    settings::Settings,
};
pub use crate::syntax::source::closest;
use crate::{
    definition::{Definition, Param},
    kinds::{WrittenDocument, infrakit},
    limits::{DEFINITION_TEMPLATE_WORK, ERRORS},
    provider::WrittenProvider,
    syntax::{
        forms::Either,
        source::{Problem, Span},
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

    /// A file's permissions, such as `0o755`. Anything but a regular file is an error.
    fn mode(&self, path: &Path) -> io::Result<u32> {
        self.read(path).map(|bytes| default_mode(&bytes))
    }

    /// Whether a path that is spelt as one within `folder` stays there when its links are followed.
    fn is_within(&self, _folder: &Path, _path: &Path) -> io::Result<bool> {
        Ok(true)
    }

    /// The value of an environment variable. Only InfraKit's groups read any.
    fn variable(&self, _name: &str) -> Option<String> {
        None
    }
}

/// The permissions of a file that comes without any: a script that starts with `#!` can be run.
pub fn default_mode(bytes: &[u8]) -> u32 {
    if bytes.starts_with(b"#!") { 0o755 } else { 0o644 }
}

/// What a file is read for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Reading {
    /// To run it.
    #[default]
    ToRun,
    /// To rehearse it, with the members that a schedule's file has now.
    ToRehearse,
    /// Only to check or draw it, so that a node group needs no provider.
    ToCheck,
    /// To run a resource that a cluster's user has applied. The settings and the supporting documents are the
    /// controller's, and may be meant for other resources.
    ForController,
    /// To run a runbook, whose params come from a caller who may not choose what runs or where.
    ForCaller,
    /// To check a runbook before any caller has given its params. See [`offer`].
    ToOffer,
}

/// Where a definition's name comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    /// The document gives it.
    Given,
    /// It is the name of the file, which a file in another folder may have too.
    AfterFile,
}

/// One definition of a file.
#[derive(Debug, Clone)]
pub struct Loaded {
    /// The definition.
    pub definition: Definition,
    /// Where its name comes from.
    pub naming: Naming,
    /// If it is a Kubernetes resource, what tells it from the file's others: `KIND/NAME` or `KIND/NAMESPACE/NAME`.
    pub resource: Option<String>,
}

/// Reads the first definition in `file` to run it. See [`load_all`].
pub fn load(
    file: &Path,
    with: &[PathBuf],
    set: &[(String, String)],
    files: &dyn Files,
) -> Result<Definition, Error> {
    load_all(file, with, set, Reading::ToRun, files).map(|mut all| all.swap_remove(0).definition)
}

/// Reads the definition in `file`, with the supporting documents in `with` and the params in `set`. A file of
/// Kubernetes resources has one definition for each of its groups.
///
/// The folder of a document from `with` is worked out from the paths alone, so give them all in one form:
/// absolute, or relative to one folder.
pub fn load_all(
    file: &Path,
    with: &[PathBuf],
    set: &[(String, String)],
    reading: Reading,
    files: &dyn Files,
) -> Result<Vec<Loaded>, Error> {
    let _budget = WorkBudget::open(DEFINITION_TEMPLATE_WORK);
    let mut library = Library::new(files, load_document);
    let mains = library.open(file, with)?;
    library.reading = reading;
    library.shared_settings = (reading == Reading::ForController || mains.len() > 1).then(BTreeSet::new);
    let mut all = Vec::new();
    for main in &mains {
        let loaded = load_document(&mut library, main, Includer::User(set));
        let definition = match loaded.and_then(|definition| library.attach_files(definition)) {
            Ok(definition) => definition,
            Err(problem) => return Err(explain_all(problem, library, main.clone(), set)),
        };
        let is_named = ["name", "metadata", "ID"].iter().any(|key| main.node.get(key).is_some());
        let naming = if is_named { Naming::Given } else { Naming::AfterFile };
        all.push(Loaded { definition, naming, resource: manifest::group_label(&main.node) });
    }
    if reading != Reading::ForController {
        let unused = settings::refuse_unused(&library, set, mains[0].node.span);
        unused.and_then(|()| library.refuse_unused()).map_err(|problem| library.explain(problem))?;
    }
    Ok(all)
}

/// A runbook, as far as it is known without the values of its params.
pub struct Offer {
    /// The word after `kind:`.
    pub kind: String,
    /// The params that it declares.
    pub params: Vec<Param>,
    /// The errors that a caller would get for setting a param to anything but its default.
    pub unsettable: Vec<Error>,
}

/// Checks a file as a runbook. Returns `None` if the file has something else, such as an inventory or a provider.
///
/// A required param has its first choice. If it has no choices, the check ends where the param's value is first needed.
pub fn offer(file: &Path, files: &dyn Files) -> Result<Option<Offer>, Error> {
    let _budget = WorkBudget::open(DEFINITION_TEMPLATE_WORK);
    let mut library = Library::new(files, load_document);
    library.reading = Reading::ToOffer;
    let mains = library.open(file, &[])?;
    let node = &mains[0].node;
    let kind = node.get("kind").and_then(|kind| kind.text());
    let is_meant_to_run =
        kind.is_some() || ["steps", "each", "target"].iter().any(|key| node.get(key).is_some());
    if !infrakit::is_infrakit(node) && (!is_meant_to_run || manifest::is_supporting(node)) {
        return Ok(None);
    }
    let mut kind = kind.unwrap_or_default().to_owned();
    for main in &mains {
        let loaded = load_document(&mut library, main, Includer::User(&[]));
        match loaded.and_then(|definition| library.attach_files(definition)) {
            Ok(definition) => kind = definition.kind().to_owned(),
            Err(_) if library.needs_late_param => {}
            Err(problem) => return Err(library.explain(problem)),
        }
    }
    if !library.needs_late_param {
        library.refuse_unused().map_err(|problem| library.explain(problem))?;
    }
    let unsettable =
        std::mem::take(&mut library.unsettable).into_iter().map(|it| library.explain(it)).collect();
    Ok(Some(Offer { kind, params: library.params, unsettable }))
}

/// The error for a problem, with the document's further faults.
fn explain_all(problem: Problem, library: Library, main: Document, set: &[(String, String)]) -> Error {
    let (fault, mut error) = (problem.span, library.explain(problem));
    add_further_errors(&mut error, library, main, fault, set);
    error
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
