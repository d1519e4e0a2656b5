//! The commands that read a definition and run nothing.

use std::path::Path;

use clap::CommandFactory;
use rollbook_workflows::{
    definition::Body,
    run::{self, Selection, Submission},
};
use serde_json::json;

use super::Call;
use crate::{
    cli::{Cli, File, GraphFormat, GraphSubject, Inputs, Members},
    error::Error,
    operations::{draft, load},
    terminal,
};

pub fn read(file: &Path, inputs: &Inputs, id: Option<String>, members: Members) -> Result<Submission, Error> {
    let selection = Selection { only: members.only, exclude: members.exclude };
    draft(file, load(file, &inputs.with, &inputs.set)?, id, selection)
}

impl Call {
    pub(super) fn validate(&self, File { file, inputs }: &File) -> Result<(), Error> {
        let definition = load(file, &inputs.with, &inputs.set)?;
        let (kind, name) = (definition.kind(), &definition.name);
        let mut result = json!({"kind": kind, "name": name, "resolved": definition});
        if let Body::Group(group) = &definition.body {
            result["hash"] = json!(group.goal.hash);
        }
        self.printer.print(&result, || format!("{} is valid: {kind} {name}", file.display()))
    }

    pub(super) async fn plan(&self, File { file, inputs }: &File, members: Members) -> Result<(), Error> {
        let submission = read(file, inputs, None, members)?;
        let plan = self.book().await?.plan(submission).await?;
        self.printer.print(&plan, || terminal::plan::render(&plan))
    }

    pub(super) async fn graph(
        &self,
        GraphSubject { subject, inputs }: GraphSubject,
        format: GraphFormat,
    ) -> Result<(), Error> {
        let is_file = subject.is_file()
            || subject.components().count() > 1
            || !(inputs.set.is_empty() && inputs.with.is_empty());
        let (submission, states) = if is_file {
            (read(&subject, &inputs, None, Members::default())?, Vec::new())
        } else {
            let book = self.book().await?;
            let reader = book.read(&book.find(&subject.to_string_lossy()).await?.id).await?;
            (reader.core().state().submission().clone(), book.status(&reader).await?.steps)
        };
        let steps = run::outline(&submission);
        let name = &submission.definition.name;
        self.printer.print(&json!({"name": name, "steps": steps}), || match format {
            GraphFormat::Dot => terminal::graph::dot(name, &steps, &states),
            GraphFormat::Mermaid => terminal::graph::mermaid(&steps, &states),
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
