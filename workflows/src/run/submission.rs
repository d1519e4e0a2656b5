//! A submission: a definition, and how it is to be run. These types are part of the stored format.

use crate::{members::wildcard, prelude::*};

/// What a user submitted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    /// The run's id.
    pub id: String,
    /// A random token that makes its keys unique across stores.
    pub uid: String,
    /// The definition.
    pub definition: Definition,
    /// The folder in which its commands run. With `files`, it only says where the definition came from.
    pub folder: String,
    /// Which members it is for.
    pub selection: Selection,
    /// Whether it cancels a run that holds its fleet.
    pub supersede: bool,
    /// What it is for.
    pub purpose: Purpose,
    /// Whether it goes past the freezes that are in force when it is submitted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub breaks_freeze: bool,
    /// The id of the `permit run` that started it, and whose permits it shares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub under: Option<String>,
    /// Counts up with each submission that the controller makes for a resource. It is 0 for any other.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u64,
    /// The runbook that it was started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runbook: Option<String>,
    /// What it does, in a line, for lists of runs. `exec` gives its command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// If a schedule has started it, those who submitted the schedule.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub on_behalf_of: Vec<String>,
}

impl Submission {
    /// A submission without any option.
    pub fn new(id: String, uid: String, definition: Definition, folder: String) -> Self {
        let (selection, supersede, purpose, breaks_freeze, under, revision, runbook, title, on_behalf_of) =
            Default::default();
        Self {
            id,
            uid,
            definition,
            folder,
            selection,
            supersede,
            purpose,
            breaks_freeze,
            under,
            revision,
            runbook,
            title,
            on_behalf_of,
        }
    }

    /// The folder that a host must have to run its commands. A definition with `files` needs none.
    pub fn needed_folder(&self) -> Option<&str> {
        (!self.definition.has_private_copy()).then_some(&self.folder)
    }
}

/// What a run is for, if its kind loops or owns resources. Other kinds simply run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// To do what its definition says, for ever if that loops.
    #[default]
    Keep,
    /// To converge once.
    Once,
    /// To remove all that it owns.
    Destroy,
    /// To remove all that it owns, because it was cancelled.
    Terminate,
}

impl Purpose {
    /// Whether the run removes all that it owns.
    pub fn destroys(self) -> bool {
        matches!(self, Self::Destroy | Self::Terminate)
    }
}

/// Narrows a rolling update to some of its members.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// If any are named, only these. Here and in `exclude`, `*` stands for any text.
    pub only: Vec<String>,
    /// Not these.
    pub exclude: Vec<String>,
    /// True if the ids are those of an earlier run, so that one which is no longer listed is no typo.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_rerun: bool,
}

impl Selection {
    /// Checks the selection against a definition, as far as that is possible without listing the members.
    pub fn check(&self, definition: &Definition) -> Result<(), String> {
        if *self == Self::default() {
            return Ok(());
        }
        if !definition.body.traits().repeats_work {
            return Err("--only and --exclude are for a rolling update in place, or a node replacement without `every`".into());
        }
        match definition.body.source().and_then(Source::fixed_members) {
            Some(members) if self.narrow(members)?.is_empty() => {
                Err("--only and --exclude leave no member".into())
            }
            _ => Ok(()),
        }
    }

    /// The selected members. An id that names none is an error, since a typo would change the wrong hosts.
    pub(crate) fn narrow(&self, members: &[Member]) -> Result<Vec<Member>, String> {
        let listed: BTreeSet<&String> = members.iter().map(|member| &member.id).collect();
        let matching = |words: &[String]| -> Result<BTreeSet<&String>, String> {
            let mut ids = BTreeSet::new();
            for word in words {
                let matches = match listed.get(word) {
                    Some(&id) => vec![id],
                    None => {
                        let pattern = wildcard(word)?;
                        listed.iter().copied().filter(|id| pattern.is_match(id)).collect()
                    }
                };
                if matches.is_empty() && !self.is_rerun {
                    return Err(format!(
                        "`{word}` was given to --only or --exclude, and is not a member; for a group of an inventory, write `limit` under `members`"
                    ));
                }
                ids.extend(matches);
            }
            Ok(ids)
        };
        let (only, exclude) = (matching(&self.only)?, matching(&self.exclude)?);
        let is_selected = |member: &&Member| {
            (self.only.is_empty() || only.contains(&member.id))
                && !exclude.contains(&member.id)
                && !member.is_outside_limit()
        };
        Ok(members.iter().filter(is_selected).cloned().collect())
    }
}
