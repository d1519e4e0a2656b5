//! A definition as a run stores it: checked, with its defaults filled in and its files included.
//!
//! These types are part of the stored format. A new field needs a default, and none changes its meaning.

mod approval;
mod command;
mod count;
mod files;
mod notify;
mod param;

pub use self::{
    approval::ApprovalRule,
    command::Command,
    count::Count,
    files::{Contents, FileEntry, FileHash, Manifest, StoredFiles, hash},
    param::{Param, ParamRule},
};
pub(crate) use self::{
    approval::person,
    command::{ProgramText, has_word, program_texts, words},
    notify::{Notify, Occasion},
};
use crate::{kinds::schedule::Schedule, prelude::*};

/// One document of any kind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// The name of its runs.
    pub name: String,
    /// The values of its parameters, except those that a parent supplies as it runs.
    pub params: BTreeMap<String, String>,
    /// The environment variables that it and its children need, and whose values are never stored.
    pub secrets: Vec<String>,
    /// What follows a failure. Without it a child leaves that to its parent, and any other run pauses.
    pub on_failure: Option<OnFailure>,
    /// When a server runs it by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
    /// The receivers of its runs' notifications.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<Notify>,
    /// The files that travel with it, and with its children. A child has none itself.
    #[serde(default, rename = "stored_files", skip_serializing_if = "Option::is_none")]
    pub files: Option<StoredFiles>,
    /// What its kind adds.
    pub body: Body,
}

impl Body {
    /// True if a run of it goes on for ever.
    pub fn loops(&self) -> bool {
        self.traits().looping_suffix.is_some()
    }

    /// How the rest of rollbook must treat its runs.
    pub fn traits(&self) -> KindTraits {
        self.spec().traits()
    }

    /// Its steps, without those of its children.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        let parts = self.spec().parts().into_iter();
        parts.flat_map(|part| if let DefinitionPart::Steps(steps) = part { &steps[..] } else { &[] })
    }

    /// Where its members come from, if it lists any.
    pub fn source(&self) -> Option<&Source> {
        let mut parts = self.spec().parts().into_iter();
        parts.find_map(|part| if let DefinitionPart::Source(source) = part { Some(source) } else { None })
    }

    /// The definitions that its steps use.
    pub fn children(&self) -> impl Iterator<Item = &Definition> {
        self.steps().filter_map(|step| Some(&step.child()?.definition))
    }
}

impl Definition {
    /// The ways to reach AWS that it and its children use. A run records the account behind each.
    pub fn aws(&self) -> BTreeSet<&Access> {
        let mut found: BTreeSet<&Access> = self.body.children().flat_map(Self::aws).collect();
        for part in self.body.spec().parts() {
            match part {
                DefinitionPart::Steps(steps) => found.extend(steps.iter().flat_map(|step| step.traits().aws)),
                DefinitionPart::Source(source) => found.extend(source.capabilities().aws),
                DefinitionPart::Provider(provider) => found.extend(provider.capabilities().aws),
                DefinitionPart::Aws(access) => found.extend([access]),
            }
        }
        found
    }
    /// Warnings about settings that have no effect, in its files or its children's. Each is given once.
    pub fn warnings(&self) -> Vec<String> {
        let has_variables = !self.params.is_empty() || !self.secrets.is_empty();
        let sudo_warnings = self.body.steps().filter(|step| has_variables && runs_script_under_sudo(step)).map(|step| {
            format!("step {} calls `sudo` on a script, which then lacks the step's variables; `sudo: true` keeps them", step.name)
        });
        let all = self
            .body
            .spec()
            .warnings()
            .iter()
            .cloned()
            .chain(sudo_warnings)
            .chain(self.body.children().flat_map(Self::warnings));
        let mut seen = HashSet::new();
        all.filter(|warning| seen.insert(warning.clone())).collect()
    }

    /// True if it has `files`, so that its commands run in a private copy of them and it needs no folder.
    pub fn has_private_copy(&self) -> bool {
        self.files.as_ref().is_some_and(|files| files.has_private_copy)
    }

    /// True if one of its steps, or of a child's, may change something over ssh.
    pub fn uses_ssh(&self) -> bool {
        let tasks = |step: &Step| {
            let mut all =
                [Some(&step.task), step.undo.as_ref().map(|undo| &undo.task), step.release.as_deref()]
                    .into_iter()
                    .flatten();
            all.any(|task| task.action.ssh().is_some())
        };
        self.body.steps().any(tasks) || self.body.children().any(Self::uses_ssh)
    }

    /// True if one of its steps, or of a child's, has an `if` or an `only_if`.
    pub(crate) fn has_conditions(&self) -> bool {
        self.body.steps().any(|step| step.condition.is_some() || step.only_if.is_some())
            || self.body.children().any(Self::has_conditions)
    }

    /// True if each run of it, or of a child, takes the members through their steps again.
    pub fn updates_in_place(&self) -> bool {
        self.body.traits().repeats_work || self.body.children().any(Self::updates_in_place)
    }

    /// A definition without params or secrets, which leaves a failure to its parent.
    pub(crate) fn bare(name: String, body: Body) -> Self {
        let (params, secrets, on_failure, schedule, notify, files) = Default::default();
        Self { name, params, secrets, on_failure, schedule, notify, files, body }
    }

    /// The word after `kind:`.
    pub fn kind(&self) -> &'static str {
        self.body.traits().name
    }
}

/// Whether a step over ssh has `sudo` right before the path of a script.
fn runs_script_under_sudo(step: &Step) -> bool {
    let words =
        Vec::from_iter(step.task.action.ssh().into_iter().flat_map(|ssh| ssh.script.split_whitespace()));
    let is_script = |word: &str| word.starts_with("./") || word.ends_with(".sh");
    words.windows(2).any(|pair| pair[0].rsplit('/').next() == Some("sudo") && is_script(pair[1]))
}

/// What follows a failure that no retry or budget covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    /// Start nothing new, and wait for a person.
    Pause,
    /// End the run.
    Fail,
    /// Undo what was done.
    Rollback,
}
