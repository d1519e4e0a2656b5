//! Turns files, on this disk or in a request, into a run that is not stored yet.

use std::{borrow::Cow, collections::BTreeMap};

use rollbook_providers::refuse_secrets_in_files;
use rollbook_workflows::{
    definition::Definition,
    kinds::contract::LOOPING_SUFFIXES,
    load::{self, Files, Loaded, Naming, Reading},
    run::{self, Selection},
};

use super::{
    Validated,
    files::{Disk, FileContents, RequestFiles, read_within_limit},
    real_folder,
};
use crate::prelude::*;

const LONGEST_ID: usize = 128;

/// The name under which errors show a file that was given as `-`.
const STANDARD_INPUT: &str = "(standard input)";

/// A title is part of the summary, which is stored with each commit.
const LONGEST_TITLE: usize = 200;

/// A definition, and how to run it.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(example = serde_json::json!({"file": "nap.yaml", "files": {"nap.yaml": "kind: workflow\nsteps: [{sleep: 1s}]"}}))]
#[schemars(rename = "Submission")]
pub struct Proposal {
    /// The name of one of the server's runbooks, in place of `file`, `files`, `modes`, `with` and `folder`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runbook: Option<String>,
    /// Which of the files is the definition.
    #[serde(default)]
    pub file: PathBuf,
    /// The definition and every file that it includes, by path. No other file is read.
    #[serde(default)]
    pub files: BTreeMap<PathBuf, FileContents>,
    /// The permissions of files, as numbers. The default is 493 (0755) for one that starts with `#!`, else 420 (0644).
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub modes: BTreeMap<PathBuf, u32>,
    /// Which of the files hold supporting documents.
    #[serde(default)]
    pub with: Vec<PathBuf>,
    /// Which resource to run, if the file has several: `NodeGroup/NAME` or `InstanceGroup/NAMESPACE/NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    /// The values of parameters.
    #[serde(default)]
    pub set: BTreeMap<String, String>,
    /// The folder on the server in which commands run. The default is the server's working folder. For a definition
    /// with `files` it need not exist there, and only tells apart definitions that are named after equal file names.
    pub folder: Option<PathBuf>,
    /// The run's id. One that exists with the same definition is reported, and never started again.
    pub id: Option<String>,
    /// End a looping run after one convergence. With a schedule, start one run now.
    #[serde(default)]
    pub once: bool,
    /// Remove all that a group, a sync or a provisioning run owns.
    #[serde(default)]
    pub destroy: bool,
    /// Cancel the run that holds the fleet, once its members under way have finished.
    #[serde(default)]
    pub supersede: bool,
    /// If a run with this name loops and has another definition, leave it as it is, and answer `kept`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_new: bool,
    /// The `id` of a plan. The submission is refused if its definition, or the run that it would cancel or replace, is
    /// another by now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    /// Only these members.
    #[serde(default)]
    pub only: Vec<String>,
    /// All members but these.
    #[serde(default)]
    pub exclude: Vec<String>,
    /// Act as `run` does and `submit` does not: refuse a run that lacks a secret, and move one that exists to `folder`.
    #[serde(default)]
    pub attended: bool,
    /// Go past the freezes that are in force. It needs a `reason`.
    #[serde(default)]
    pub break_freeze: bool,
    /// The id of the `permit run` whose permits the run shares.
    pub under: Option<String>,
    /// What the run does, in a line, for lists of runs. Only its first 200 characters are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// Why, for the history.
    pub reason: Option<String>,
}

/// A proposal, with the submission that was loaded from it.
pub struct Draft {
    pub proposal: Proposal,
    pub submission: Submission,
    pub naming: Naming,
}

impl Proposal {
    /// Reads the definitions from this host's disk, for use here.
    pub fn read(mut self, reading: Reading) -> Result<Vec<Draft>, Error> {
        let loaded = self.load_from_disk(reading, false)?;
        let folder = self.folder.as_deref().map_or_else(|| folder_of(&self.file), real_folder)?;
        self.drafts(loaded, folder)
    }

    /// Reads the definitions from this host's disk, and fills in all that a server needs to do the same.
    pub fn pack(mut self) -> Result<Vec<Draft>, Error> {
        let loaded = self.load_from_disk(Reading::ToRun, true)?;
        loaded
            .iter()
            .try_for_each(|it| refuse_secrets_in_files(&it.definition, &[]))
            .map_err(Error::Usage)?;
        let folder = folder_of(&self.file)?;
        self.folder.get_or_insert_with(|| folder.clone().into());
        self.drafts(loaded, folder)
    }

    /// Reads the definition from the files that it carries, to run it here.
    pub fn unpack(self) -> Result<Draft, Error> {
        let loaded = self.load_carried(Reading::ToRun)?;
        if loaded.0.has_private_copy() {
            let origin = self.folder.clone().unwrap_or_default().to_string_lossy().into_owned();
            return self.draft(loaded, origin);
        }
        let folder = real_folder(self.folder.as_deref().unwrap_or(Path::new("."))).map_err(|error| {
            let fix = "list the definition's scripts under `files` to send them along (`files: []` if it has none), \
                       or name a folder there with --dir, or `folder` in the API";
            Error::Usage(format!("on the server, {error}; {fix}"))
        })?;
        self.draft(loaded, folder)
    }

    /// Reads the definition from the files that the proposal carries, only to inspect it. This reads nothing from the
    /// host.
    pub fn examine(self) -> Result<Draft, Error> {
        let loaded = self.load_carried(Reading::ToCheck)?;
        self.draft(loaded, String::new())
    }

    fn load_carried(&self, reading: Reading) -> Result<(Definition, Naming), Error> {
        if self.file == Path::new("") {
            return Err(Error::Usage(
                "the request needs a `runbook`, or else a `file` and its `files`".into(),
            ));
        }
        let sees_environment = reading == Reading::ToRun;
        self.load_chosen(reading, &RequestFiles { files: &self.files, modes: &self.modes, sees_environment })
    }

    /// The files that the proposal has already are not read again. With `keeps_copies` it gets the others too.
    fn load_from_disk(&mut self, reading: Reading, keeps_copies: bool) -> Result<Vec<Loaded>, Error> {
        // The relative path from one file's folder to another's can only be computed from absolute paths.
        let needs_absolute_paths = !self.with.is_empty();
        let mut has_read_input = false;
        for path in self.with.iter_mut().chain([&mut self.file]) {
            let is_input = path == Path::new("-");
            if is_input && std::mem::replace(&mut has_read_input, true) {
                return Err(Error::Usage(
                    "only one file can be `-`, since standard input is read once".into(),
                ));
            }
            if is_input {
                *path = STANDARD_INPUT.into();
            }
            if needs_absolute_paths {
                *path = Path::new(&folder_of(path)?).join(path.file_name().unwrap_or_default());
            }
            if is_input {
                self.files.insert(path.clone(), FileContents::new(read_within_limit(std::io::stdin())?));
            }
        }
        let disk = Disk { known: std::mem::take(&mut self.files).into(), keeps_copies, ..Disk::default() };
        let loaded = self.load(reading, &disk)?;
        self.files = disk.known.into_inner();
        self.modes = disk.modes.into_inner();
        if self.folder.is_some() && loaded.iter().any(|it| it.definition.has_private_copy()) {
            let file = self.file.display();
            return Err(Error::Usage(format!(
                "{file} has `files`, so it runs in its own copy of them; leave out --dir"
            )));
        }
        Ok(loaded)
    }

    fn load(&self, reading: Reading, files: &dyn Files) -> Result<Vec<Loaded>, Error> {
        Ok(load::load_all(&self.file, &self.with, &Vec::from_iter(self.set.clone()), reading, files)?)
    }

    /// The only definition in the file, or the one that `resource` names.
    pub(super) fn load_chosen(
        &self,
        reading: Reading,
        files: &dyn Files,
    ) -> Result<(Definition, Naming), Error> {
        let mut all = self.load(reading, files)?;
        let labels = Vec::from_iter(all.iter().filter_map(|it| it.resource.clone()));
        all.retain(|it| self.resource.is_none() || it.resource == self.resource);
        match <[Loaded; 1]>::try_from(all) {
            Ok([Loaded { definition, naming, .. }]) => Ok((definition, naming)),
            Err(_) if labels.is_empty() => {
                Err(Error::Usage("`resource` is only for a file of Kubernetes resources".into()))
            }
            Err(_) => Err(Error::Usage(format!(
                "one request is for one resource of {}; set `resource` to one of {}",
                self.file.display(),
                labels.join(", ")
            ))),
        }
    }

    fn drafts(self, mut loaded: Vec<Loaded>, folder: String) -> Result<Vec<Draft>, Error> {
        if self.file.ends_with(STANDARD_INPUT) && loaded.iter().any(|it| it.naming == Naming::AfterFile) {
            return Err(Error::Usage(
                "a definition from standard input has no file to be named after; give it a `name:`".into(),
            ));
        }
        if loaded.len() == 1 {
            let Loaded { definition, naming, .. } = loaded.remove(0);
            return Ok(vec![self.draft((definition, naming), folder)?]);
        }
        if self.id.is_some() {
            return Err(Error::Usage(format!(
                "{} has several resources, each with a run of its own; leave out --id",
                self.file.display()
            )));
        }
        let draft = |Loaded { definition, naming, resource }| {
            Self { resource, ..self.clone() }.draft((definition, naming), folder.clone())
        };
        loaded.into_iter().map(draft).collect()
    }

    pub(super) fn draft(
        self,
        (definition, naming): (Definition, Naming),
        folder: String,
    ) -> Result<Draft, Error> {
        let selection = Selection { only: self.only.clone(), exclude: self.exclude.clone(), is_rerun: false };
        selection.check(&definition).map_err(Error::Usage)?;
        let purpose = match (self.destroy, self.once) {
            (true, _) if !definition.body.traits().owns_resources => {
                let rule = "only a group, a sync or a provisioning run does";
                return Err(Error::Usage(format!("{} owns nothing to destroy: {rule}", self.file.display())));
            }
            (true, _) => Purpose::Destroy,
            (false, true) => Purpose::Once,
            (false, false) => Purpose::Keep,
        };
        let id = self.id.clone().unwrap_or_else(|| new_id(&definition));
        if !is_id(&id) {
            let rule = format!(
                "use up to {LONGEST_ID} letters, digits and `._-:+@`, and start with neither `-` nor `.`"
            );
            return Err(Error::Usage(format!("`{id}` cannot be a run's id: {rule}")));
        }
        check_break_freeze(self.break_freeze, &self.reason)?;
        if self.break_freeze && definition.body.traits().starts_in_freeze {
            let (file, kind) = (self.file.display(), definition.body.traits().name);
            return Err(Error::Usage(format!(
                "{file}: `kind: {kind}` starts in a freeze anyway; leave out --break-freeze"
            )));
        }
        if definition.body.traits().is_standing && (self.once || self.supersede || id != new_id(&definition))
        {
            let (file, id) = (self.file.display(), new_id(&definition));
            return Err(Error::Usage(format!(
                "{file} is always stored as the run {id}; leave out --id, --once and --supersede"
            )));
        }
        let submission = Submission {
            title: self.title.as_ref().map(|title| title.chars().take(LONGEST_TITLE).collect()),
            selection,
            supersede: self.supersede,
            purpose,
            breaks_freeze: self.break_freeze,
            under: self.under.clone(),
            runbook: self.runbook.clone(),
            ..Submission::new(id, new_uid(), definition, folder)
        };
        Ok(Draft { proposal: self, submission, naming })
    }
}

impl Draft {
    /// True if submitting the draft sets a schedule, and false if it starts a run now.
    pub fn is_for_schedule(&self) -> bool {
        self.submission.definition.schedule.is_some() && self.submission.purpose == Purpose::Keep
    }

    /// The submission that is stored for the draft: its own, or that of its schedule.
    pub(super) fn stored_as(&self) -> Result<Cow<'_, Submission>, Error> {
        Ok(if self.is_for_schedule() {
            Cow::Owned(self.schedule()?)
        } else {
            Cow::Borrowed(&self.submission)
        })
    }

    /// The submission of the run that maintains the draft's schedule.
    fn schedule(&self) -> Result<Submission, Error> {
        let file = self.proposal.file.display();
        if self.proposal.attended {
            let fix = "`rollbook submit` leaves it to a server, and --once runs it now";
            return Err(Error::Usage(format!("{file} has a schedule: {fix}")));
        }
        if self.proposal.supersede {
            return Err(Error::Usage(format!(
                "{file} has a schedule, whose runs cannot supersede others; leave out --supersede"
            )));
        }
        if self.proposal.break_freeze {
            return Err(Error::Usage(format!(
                "{file} has a schedule, whose runs cannot override a freeze; --once runs it now"
            )));
        }
        let definition = self.submission.definition.clone().on_schedule();
        let id = new_id(&definition);
        // If the id could be chosen, two first submissions at once could make two schedules.
        if self.proposal.id.as_ref().is_some_and(|given| *given != id) {
            return Err(Error::Usage(format!("{file} has a schedule, whose id is always {id}; give no id")));
        }
        Ok(Submission { id, definition, ..self.submission.clone() })
    }
}

impl Validated {
    pub fn of(definition: &Definition) -> Self {
        let spec = definition.body.spec();
        Self {
            kind: definition.kind(),
            name: definition.name.clone(),
            resolved: spec.resolved().cloned().unwrap_or_else(|| serde_json::json!(definition)),
            warnings: definition.warnings(),
            hash: spec.instance_hash().map(str::to_owned),
        }
    }
}

impl Graph {
    pub fn of(submission: &Submission) -> Self {
        Self { name: submission.definition.name.clone(), steps: run::outline(submission) }
    }
}

fn folder_of(file: &Path) -> Result<String, Error> {
    real_folder(file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")))
}

fn is_id_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-:+@".contains(character)
}

/// Whether a run may have this id.
pub fn is_id(id: &str) -> bool {
    (1..=LONGEST_ID).contains(&id.len()) && !id.starts_with(['-', '.']) && id.chars().all(is_id_character)
}

pub(super) fn check_break_freeze(break_freeze: bool, reason: &Option<String>) -> Result<(), Error> {
    if break_freeze && reason.as_ref().is_none_or(|reason| reason.trim().is_empty()) {
        return Err(Error::Usage("overriding a freeze needs a reason".into()));
    }
    Ok(())
}

pub(super) fn new_uid() -> String {
    format!("{:024x}", rand::random::<u128>() >> 32)
}

pub(super) fn new_id(definition: &Definition) -> String {
    let written = definition.body.spec().written_name().unwrap_or(&definition.name);
    let name: String = written.chars().map(|c| if is_id_character(c) { c } else { '-' }).take(64).collect();
    // Two processes that start one looping name at once must come to the same id.
    let suffix = match definition.body.traits().looping_suffix {
        Some(suffix) => {
            debug_assert!(LOOPING_SUFFIXES.contains(&suffix));
            suffix.to_owned()
        }
        None => format!("{:08x}", rand::random::<u32>()),
    };
    format!("{name}-{suffix}").trim_start_matches(['-', '.']).to_owned()
}
