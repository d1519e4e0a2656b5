//! `copy`: puts a file or the files of a folder on another host, and in a rollback restores what was there.
//!
//! `copy.sh` and `backups.sh` are what runs on the host. They have no pipe, so they need no bash.

use std::path::Path;

use super::{Ssh, shell_words};
use crate::{
    definition::{FileHash, hash},
    effect::Remote,
    prelude::*,
    steps::Undo,
    syntax::template::{Root, mentions},
};

const COPY: &str = include_str!("copy.sh");
const BACKUPS: &str = include_str!("backups.sh");

const RESTORE: &str = r#"find_backups
backup=$backups/$backup_name
[ -d "$backup" ] || fail "there is no backup in $backup: the copy never began, or it was over 90 days ago"
restore"#;

/// What to put on a host, and where.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Copy", deny_unknown_fields)]
pub struct WrittenCopy {
    /// A file, or a folder whose files go into `to`. It is read with the definition.
    pub from: Option<Text>,
    /// In place of `from`: the file's text, as a template.
    pub content: Option<Text>,
    /// In place of `from`: a file that has such a template.
    pub template: Option<Text>,
    /// The path on the host.
    pub to: Text,
    /// The mode of each file, in octal. By default that of the file which it replaces, or else 0644.
    pub mode: Option<Text>,
    /// The owner of each file: `USER` or `USER:GROUP`. By default that of the file which it replaces.
    pub owner: Option<Text>,
}

/// Files for another host.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Copy {
    /// What is copied.
    pub source: CopySource,
    /// Its path on the host.
    pub to: Template,
    /// The mode of each file, in octal.
    pub mode: Option<String>,
    /// The owner of each file.
    pub owner: Option<Template>,
    /// True if what it replaces is kept on the host, for its undo.
    pub keeps_backup: bool,
    /// The host.
    pub ssh: Ssh,
}

/// What a `copy` puts on its host.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CopySource {
    /// A stored file, with its name.
    File(String, FileHash),
    /// A stored listing of a folder: a JSON map from each file's path within the folder to its hash.
    Listing(FileHash),
    /// Text.
    Content(Template),
}

impl Renderer<'_> {
    pub fn copy(&self, copy: &Copy) -> Result<Target, String> {
        let mut input = Vec::new();
        let mut add = |name: &str, bytes: &[u8]| {
            input.extend([format!("{}\n{name}\n", bytes.len()).as_bytes(), bytes].concat())
        };
        let mut is_private = false;
        match &copy.source {
            CopySource::File(name, file) => add(name, self.context.file(file)?),
            CopySource::Listing(listing) => {
                let files: BTreeMap<String, FileHash> =
                    serde_json::from_slice(self.context.file(listing)?).map_err(|error| error.to_string())?;
                files
                    .iter()
                    .try_for_each(|(name, file)| self.context.file(file).map(|bytes| add(name, bytes)))?
            }
            CopySource::Content(template) => {
                is_private =
                    mentions(template.as_str(), false).iter().any(|mention| mention.root == Root::Secrets);
                add("", self.text(template)?.as_bytes());
            }
        }
        let to = self.text(&copy.to)?;
        if to.trim().is_empty() || to.contains(['\n', '\0']) {
            return Err("`to` is empty, or has a line break".into());
        }
        let (start, to) = match to.strip_prefix("~/") {
            Some(rest) => ("\"$HOME\"/", rest),
            None => (if to.starts_with('/') { "" } else { "\"$PWD\"/" }, to.as_str()),
        };
        let settings = [
            ("is_folder", if matches!(copy.source, CopySource::Listing(_)) { "yes" } else { "" }.to_owned()),
            ("mode", copy.mode.clone().unwrap_or_default()),
            ("new_mode", if is_private { "600" } else { "644" }.to_owned()),
            ("owner", self.setting(&copy.owner)?.unwrap_or_default()),
            ("backup_name", if copy.keeps_backup { self.backup_name() } else { String::new() }),
        ];
        let settings = String::from_iter(
            settings.map(|(name, value)| format!(" {name}={}", shell_words([value.as_str()]))),
        );
        let script = format!("to={start}{}{settings}\n{BACKUPS}{COPY}", shell_words([to]));
        Ok(Remote { input: Some(input.into()), ..self.remote(&copy.ssh, &script)? }.into())
    }

    pub fn restore(&self, ssh: &Ssh) -> Result<Target, String> {
        self.remote(ssh, &format!("backup_name={}\n{BACKUPS}{RESTORE}", self.backup_name())).map(Target::from)
    }

    /// A name that a step and its undo share, and no other step has.
    fn backup_name(&self) -> String {
        format!("{}-{:.16}", self.scope.run.uid, hash(json!(self.at).to_string()))
    }
}

pub fn load(written: &Spanned<WrittenCopy>, step: &mut StepLoader) -> Result<Action, Problem> {
    let place = step.place;
    let source = match (&written.from, &written.content, &written.template) {
        (Some(from), None, None) if from.ends_with(".j2") && !written.to.ends_with(".j2") => {
            let problem =
                from.span.problem("`from` copies a file as it is, and this one is named like a template");
            return Err(problem.suggest(format!("write `template: {from}` to have it filled in")));
        }
        (Some(from), None, None) => stored(step.library, place, from)?,
        (None, Some(content), None) => CopySource::Content(place.used_as(ParamUse::Data).template(content)?),
        (None, None, Some(file)) => {
            let path = place.scope.folder.join(place.non_empty(file)?.value);
            let source = step.library.text(&path, file.span)?;
            CopySource::Content(
                place
                    .used_as(ParamUse::Data)
                    .template(&Text { value: source.text.clone(), span: source.span(&source.text) })?,
            )
        }
        _ => {
            let problem = written.span.problem("a `copy` takes one of `from`, `content` and `template`");
            return Err(problem.suggest("write `from: FILE`, `content: TEXT` or `template: FILE`"));
        }
    };
    if written.to.trim().is_empty() {
        return Err(written.to.span.problem("this is empty").suggest("give the path on the host"));
    }
    let mode = optional(&written.mode, |text| {
        let mode = place.fixed(text)?.value;
        let is_octal =
            (3..=4).contains(&mode.len()) && mode.bytes().all(|digit| matches!(digit, b'0'..=b'7'));
        let problem = || {
            text.span.problem(format!("`{mode}` is not a mode")).suggest("write it in octal, as `\"0644\"`")
        };
        is_octal.then(|| mode.clone()).ok_or_else(problem)
    })?;
    let ssh = step.calls.connection(place, written.span, None)?;
    let keeps_backup = step.written.undo.is_none() && step.written.release.is_none();
    if keeps_backup {
        let restore = Call::Restore(ssh.clone().into());
        let timeout = step.timeout.or(Perform::traits(&restore).default_timeout);
        // A copy that fails puts back what it has replaced.
        step.undo = Some(
            Undo {
                task: Task::idempotent(Action::Call(restore), timeout, Retry::NEVER),
                after_failure: false,
            }
            .into(),
        );
    }
    step.on_unknown = OnUnknown::Repeat;
    let (to, owner) = (
        place.visible().template(&written.to)?,
        optional(&written.owner, |text| place.visible().template(text))?,
    );
    Ok(Action::Call(Call::Copy(Copy { source, to, mode, owner, keeps_backup, ssh }.into())))
}

/// Stores the file that `from` names, or every file in the folder.
fn stored(library: &mut Library, place: Place, from: &Text) -> Result<CopySource, Problem> {
    let (path, span) = (place.scope.folder.join(place.non_empty(from)?.value), from.span);
    let name_of = |path: &Path| {
        let name = path.to_str().filter(|name| !name.contains('\n')).map(str::to_owned);
        name.ok_or_else(|| {
            span.problem(format!("the name {path:?} has a line break, or is not UTF-8"))
                .suggest("rename the file")
        })
    };
    let Some(names) = library.files_under(&path, span, &|_, _| true)? else {
        let name = name_of(Path::new(path.file_name().unwrap_or_default()))?;
        return Ok(CopySource::File(name, library.store(&path, library.read(&path, span)?, span)?));
    };
    if names.is_empty() {
        return Err(span
            .problem(format!("the folder {} has no files", path.display()))
            .suggest("make a folder with `ssh: mkdir -p PATH`"));
    }
    let mut listing = BTreeMap::new();
    for name in names {
        let file = path.join(&name);
        listing.insert(name_of(&name)?, library.store(&file, library.read(&file, span)?, span)?);
    }
    library.store_bytes(json!(listing).to_string().into_bytes(), span).map(CopySource::Listing)
}
