//! The commands that read a definition and run nothing.

use std::collections::HashSet;

use clap::CommandFactory;
use rollbook_workflows::load::Reading;
use serde_json::json;

use super::{Invocation, permits::inherited_permit};
use crate::{
    cli::{Cli, File, FileOrRunbook, Folder, GraphFormat, GraphSubject},
    operations::{Proposal, Validated},
    prelude::*,
    server::controller::{ManifestOptions, manifests},
    terminal,
};

pub fn proposal(File { file, inputs }: File, Members { only, exclude }: Members) -> Proposal {
    let set = inputs.set.into_iter().collect();
    Proposal { file, with: inputs.with, set, only, exclude, under: inherited_permit(), ..Proposal::default() }
}

pub fn proposal_from(FileOrRunbook { file, runbook, inputs }: FileOrRunbook, members: Members) -> Proposal {
    Proposal { runbook, ..proposal(File { file: file.unwrap_or_default(), inputs }, members) }
}

fn warn(drafts: &impl AsRef<[Draft]>) {
    let mut said = HashSet::new();
    for warning in drafts.as_ref().iter().flat_map(|draft| draft.submission.definition.warnings()) {
        if said.insert(warning.clone()) {
            terminal::note(format!("warning: {warning}"));
        }
    }
}

impl Invocation {
    /// Reads a file's definitions for the store or the server that is to have them.
    pub(super) fn drafts(&self, proposal: Proposal) -> Result<Vec<Draft>, Error> {
        let is_remote = self.options.connection.server.is_some();
        if is_remote { proposal.pack() } else { proposal.read(Reading::ToRun) }.inspect(warn)
    }

    /// Prints the result for each definition of a file. In JSON, several are a list.
    pub(super) fn print_each<T: Serialize>(
        &self,
        results: &[T],
        render: impl Fn(&T) -> String,
    ) -> Result<(), Error> {
        match results {
            [only] => self.printer.print(only, || render(only)),
            _ => self.printer.print(&results, || results.iter().map(render).collect::<Vec<_>>().join("\n")),
        }
    }

    pub(super) fn validate(&self, file: File) -> Result<(), Error> {
        let path = file.file.clone();
        let drafts = proposal(file, Members::default()).read(Reading::ToCheck).inspect(warn)?;
        if self.printer.json {
            let results =
                Vec::from_iter(drafts.iter().map(|draft| Validated::of(&draft.submission.definition)));
            return self.print_each(&results, |_| String::new());
        }
        let verdict = |Draft { submission: Submission { definition, .. }, .. }: &Draft| {
            format!("{} is valid: {} {}\n", path.display(), definition.kind(), definition.name)
        };
        terminal::raw(terminal::sanitize(&drafts.iter().map(verdict).collect::<String>()).as_bytes())
    }

    pub(super) async fn plan(
        &self,
        source: FileOrRunbook,
        members: Members,
        folder: Folder,
    ) -> Result<(), Error> {
        let proposal = Proposal { folder: folder.dir, ..proposal_from(source, members) };
        if proposal.runbook.is_some() {
            return self.plan_runbook(&proposal).await;
        }
        let mut plans = Vec::new();
        for draft in self.drafts(proposal)? {
            plans.push(self.client().await?.plan(&draft).await?);
        }
        self.print_each(&plans, terminal::plan::render)
    }

    pub(super) async fn graph(&self, of: GraphSubject, format: Option<GraphFormat>) -> Result<(), Error> {
        let GraphSubject { subject, inputs } = of;
        if self.printer.json && format.is_some() {
            return Err(Error::Usage("give --format or --json, not both".into()));
        }
        let is_file = subject.is_file()
            || subject == Path::new("-")
            || subject.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|it| end == *it))
            || subject.components().count() > 1
            || !(inputs.set.is_empty() && inputs.with.is_empty());
        let (graphs, states) = if is_file {
            let drafts =
                proposal(File { file: subject, inputs }, Members::default()).read(Reading::ToCheck)?;
            (drafts.iter().map(|draft| Graph::of(&draft.submission)).collect(), Vec::new())
        } else {
            let client = self.client().await?;
            let status = client.status(&subject.to_string_lossy(), None).await?;
            (vec![client.graph(&status.id).await?], status.steps)
        };
        self.print_each(&graphs, |graph| match format.unwrap_or_default() {
            GraphFormat::Dot => terminal::graph::dot(&graph.name, &graph.steps, &states),
            GraphFormat::Mermaid => terminal::graph::mermaid(&graph.steps, &states),
        })
    }

    pub(super) fn schema(&self) -> Result<(), Error> {
        terminal::raw(format!("{:#}\n", rollbook_workflows::load::schema()))
    }

    pub(super) fn manifests(&self, options: ManifestOptions) -> Result<(), Error> {
        let objects = manifests(options)?;
        if self.printer.json {
            return self
                .printer
                .print(&json!({"apiVersion": "v1", "kind": "List", "items": objects}), String::new);
        }
        terminal::raw(serde_saphyr::to_string_multiple(&objects).map_err(std::io::Error::other)?)
    }

    pub(super) fn completions(&self, shell: clap_complete::Shell) -> Result<(), Error> {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "rollbook", &mut script);
        let script = String::from_utf8_lossy(&script);
        self.printer.print(&script, || script.to_string())
    }

    pub(super) fn manpages(&self, folder: &Path) -> Result<(), Error> {
        let shown = folder.display().to_string();
        std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
            .map_err(|error| Error::Usage(format!("cannot write manual pages to {shown}: {error}")))?;
        self.printer.print(&json!({"folder": shown}), || format!("Wrote the manual pages to {shown}."))
    }
}
