//! The commands that read a definition and run nothing.

use clap::CommandFactory;

use super::{Invocation, permits::inherited_permit};
use crate::{
    cli::{Cli, File, Folder, GraphFormat, GraphSubject},
    operations::{Proposal, Validated},
    prelude::*,
    terminal,
};

pub fn proposal(File { file, inputs }: File, Members { only, exclude }: Members) -> Proposal {
    let set = inputs.set.into_iter().collect();
    Proposal { file, with: inputs.with, set, only, exclude, under: inherited_permit(), ..Proposal::default() }
}

fn warn(draft: &Draft) {
    for warning in draft.submission.definition.warnings() {
        terminal::note(format!("warning: {warning}"));
    }
}

impl Invocation {
    /// Reads a definition for the store or the server that is to have it.
    pub(super) fn draft(&self, proposal: Proposal) -> Result<Draft, Error> {
        let draft = if self.options.connection.server.is_some() { proposal.pack() } else { proposal.read() };
        draft.inspect(warn)
    }

    pub(super) fn validate(&self, file: File) -> Result<(), Error> {
        let path = file.file.clone();
        let definition = proposal(file, Members::default()).read().inspect(warn)?.submission.definition;
        if self.printer.json {
            return self.printer.print(&Validated::of(&definition), String::new);
        }
        let verdict = format!("{} is valid: {} {}\n", path.display(), definition.kind(), definition.name);
        terminal::raw(terminal::sanitize(&verdict).as_bytes())
    }

    pub(super) async fn plan(&self, file: File, members: Members, folder: Folder) -> Result<(), Error> {
        let draft = self.draft(Proposal { folder: folder.dir, ..proposal(file, members) })?;
        let plan = self.client().await?.plan(&draft).await?;
        self.printer.print(&plan, || terminal::plan::render(&plan))
    }

    pub(super) async fn graph(&self, of: GraphSubject, format: Option<GraphFormat>) -> Result<(), Error> {
        let GraphSubject { subject, inputs } = of;
        if self.printer.json && format.is_some() {
            return Err(Error::Usage("give --format or --json, not both".into()));
        }
        let is_file = subject.is_file()
            || subject.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|it| end == *it))
            || subject.components().count() > 1
            || !(inputs.set.is_empty() && inputs.with.is_empty());
        let (graph, states) = if is_file {
            let draft = proposal(File { file: subject, inputs }, Members::default()).read()?;
            (Graph::of(&draft.submission), Vec::new())
        } else {
            let client = self.client().await?;
            let status = client.status(&subject.to_string_lossy(), None).await?;
            (client.graph(&status.id).await?, status.steps)
        };
        self.printer.print(&graph, || match format.unwrap_or_default() {
            GraphFormat::Dot => terminal::graph::dot(&graph.name, &graph.steps, &states),
            GraphFormat::Mermaid => terminal::graph::mermaid(&graph.steps, &states),
        })
    }

    pub(super) fn schema(&self) -> Result<(), Error> {
        terminal::raw(format!("{:#}\n", rollbook_workflows::load::schema()))
    }

    pub(super) fn completions(&self, shell: clap_complete::Shell) -> Result<(), Error> {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "rollbook", &mut script);
        let script = String::from_utf8_lossy(&script);
        self.printer.print(&script, || script.to_string())
    }
}
