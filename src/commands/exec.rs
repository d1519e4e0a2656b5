//! `exec`: one command on every member, as a run whose definition is made here.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Interrupts, Invocation, client::Followed, permits::inherited_permit};
use crate::{
    cli::Exec,
    operations::{FileContents, Proposal},
    prelude::*,
    terminal::{self, answers::Answers, progress::Display},
};

/// The name under which errors show the definition.
const FILE: &str = "(rollbook exec)";
const NAME: &str = "exec";
/// The command's step with `--rolling`, and without.
const STEP: &str = "command";
const PREPARING_STEP: &str = "prepare/command";

/// The step that has the command, if `exec` has started this run.
pub(super) fn command_step(status: &Status) -> Option<&'static str> {
    let [only] = &status.steps[..] else { return None };
    [STEP, PREPARING_STEP].into_iter().find(|step| status.name == NAME && only.name == *step)
}

/// A template that renders as this text.
fn literally(text: &str) -> String {
    if text.contains('{') { format!("{{{{ {} }}}}", json!(text)) } else { text.to_owned() }
}

/// As with ssh, one word is shell text. Several keep their boundaries.
fn shell_text(command: &[String]) -> Result<String, Error> {
    match command {
        [text] => Ok(text.clone()),
        words => {
            shlex::try_join(words.iter().map(String::as_str)).map_err(|error| Error::Usage(error.to_string()))
        }
    }
}

fn definition(
    Exec { hosts, members, limit, parallel, sudo, ssh_config, rolling, .. }: &Exec,
    text: &str,
) -> String {
    let mut members = match hosts {
        Some(file) => json!({"file": literally(file)}),
        None => json!(Vec::from_iter(members.iter().map(|id| literally(id)))),
    };
    if let Some(pattern) = limit {
        members["limit"] = literally(pattern).into();
    }
    // Only the same command for the same members has to wait for this one.
    let hash = Sha256::digest(json!([text, members]).to_string());
    let fleet = format!("exec-{}", String::from_iter(hash[..4].iter().map(|byte| format!("{byte:02x}"))));
    let steps = json!([{"name": STEP, "ssh": text}]);
    let mut definition =
        json!({"kind": "rolling-update", "name": NAME, "fleet": fleet, "members": members, "sudo": sudo});
    if *rolling {
        definition["each"] = steps;
        definition["budget"] = json!({"max_unavailable": parallel.unwrap_or(1)});
    } else {
        definition["prepare"] = steps;
        definition["budget"] = json!({"max_failures": "100%"});
        if let Some(parallel) = parallel {
            definition["max_parallel"] = json!(parallel);
        }
    }
    if let Some(file) = ssh_config {
        definition["ssh"] = json!({"config": literally(file)});
    }
    format!("{definition:#}")
}

impl Invocation {
    pub(super) async fn exec(&self, exec: Exec) -> Result<Exit, Error> {
        if let Some(file) = exec.hosts.as_ref().filter(|file| !Path::new(file).exists()) {
            return Err(Error::Usage(format!(
                "--hosts takes a file, and there is no {file}; for a list of hosts, give --members"
            )));
        }
        let command = shell_text(&exec.command)?;
        let files = [(FILE.into(), FileContents::Text(definition(&exec, &command)))].into();
        let (reason, under) = (exec.why.reason, inherited_permit());
        let mut drafts = self.drafts(Proposal {
            file: FILE.into(),
            files,
            attended: true,
            title: Some(command),
            reason,
            under,
            ..Proposal::default()
        })?;
        let (client, interrupts) = (self.client().await?, Interrupts::new()?);
        let run = client.submit(&drafts.remove(0)).await?.into();
        self.follow_answers(run, if exec.rolling { STEP } else { PREPARING_STEP }, false, interrupts).await
    }

    /// Follows a run of one command, and prints what the members have answered.
    pub(super) async fn follow_answers(
        &self,
        run: Followed,
        step: &str,
        stay: bool,
        interrupts: Interrupts,
    ) -> Result<Exit, Error> {
        let display = Display { stay, is_silent: step == PREPARING_STEP };
        let (mut statuses, exit) = self.follow_to_rest(vec![run], display, interrupts).await?;
        let Some(status) = statuses.pop() else { return Ok(exit) };
        let logs = self
            .client()
            .await?
            .logs(&status.id, &LogQuery { step: Some(step.into()), ..LogQuery::default() })
            .await?;
        let answers = Answers::of(&status, logs);
        // The exit code says what became of the run, whether or not anyone still reads the output.
        drop(self.printer.print(&answers, || answers.render()));
        terminal::styled_note(&match status.summary.state.is_final() {
            true => terminal::status::headline(&status),
            false => terminal::status::outcome(&status, Utc::now()),
        });
        Ok(exit)
    }
}
