//! The commands that show runs.

use std::cell::Cell;

use chrono::{NaiveDateTime, NaiveTime};
use serde_json::json;

use super::Invocation;
use crate::{
    cli::{Place, ReportFormat},
    prelude::*,
    terminal::{self, change_record::ChangeRecord, note},
};

const LATEST: usize = 50;

impl Invocation {
    pub(super) async fn list(&self, all: bool) -> Result<(), Error> {
        let client = self.client().await?;
        let latest = client.runs(&RunQuery { limit: Some(LATEST), ..RunQuery::default() }).await?;
        let mut runs = latest.runs;
        if latest.next.is_some() {
            let older = RunQuery { unfinished: !all, before: latest.next, ..RunQuery::default() };
            runs.extend(client.every_run(older).await?);
        }
        self.printer.print(&runs, || terminal::status::list(&runs, Utc::now()))
    }

    pub(super) async fn status(&self, run: &str, at: Option<&str>) -> Result<(), Error> {
        let at = at.map(parse_at).transpose()?;
        let status = self.client().await?.status(run, at).await?;
        let now = if at.is_some() { status.summary.updated } else { Utc::now() };
        self.printer.print(&status, || terminal::status::render(&status, now))
    }

    pub(super) async fn history(
        &self,
        run: Option<&str>,
        Place { member, step }: Place,
        brief: bool,
        follow: bool,
    ) -> Result<(), Error> {
        let query = HistoryQuery { member, step, brief, ..HistoryQuery::default() };
        let Some(run) = run else { return self.history_of_every_run(query).await };
        let text = |line: &Line| match self.printer.json {
            true => terminal::sanitize_json(format!("{}\n", json!(line))),
            false => terminal::line::in_history(line),
        };
        let shown = Cell::new(0);
        let print = |lines: Vec<Line>| {
            shown.set(shown.get() + lines.len());
            terminal::raw(lines.iter().map(text).collect::<String>())
        };
        self.client().await?.read_history(run, query, follow, self.printer.json, &print).await?;
        if shown.get() == 0 {
            note(format!("No event matches; `rollbook status {run}` names the members and the steps."));
        }
        Ok(())
    }

    /// The events that a query admits in any run, in the order of their times.
    async fn history_of_every_run(&self, query: HistoryQuery) -> Result<(), Error> {
        let (client, found) = (self.client().await?, RefCell::new(Vec::new()));
        for RunSummary { id: RunId(run), .. } in
            client.every_run(RunQuery::default()).await?.into_iter().rev()
        {
            let keep = |lines: Vec<Line>| {
                found.borrow_mut().extend(lines.into_iter().map(|line| (run.clone(), line)));
                Ok(())
            };
            client.read_history(&run, query.clone(), false, self.printer.json, &keep).await?;
        }
        let mut found = found.into_inner();
        found.sort_by_key(|(_, line)| line.time);
        if found.is_empty() {
            note("No event of any run matches.");
        }
        if !self.printer.json {
            return terminal::raw(terminal::line::across_runs(&found));
        }
        let text = |(run, mut line): (String, Line)| {
            line.fields.insert("run_id".into(), run.into());
            terminal::sanitize_json(format!("{}\n", json!(line)))
        };
        terminal::raw(found.into_iter().map(text).collect::<String>())
    }

    pub(super) async fn report(&self, run: &str, format: Option<ReportFormat>) -> Result<(), Error> {
        if self.printer.json && format.is_some() {
            return Err(Error::Usage("give --format or --json, not both".into()));
        }
        let client = self.client().await?;
        let record = RefCell::new(ChangeRecord::new(client.status(run, None).await?));
        let add = |lines: Vec<Line>| {
            lines.into_iter().for_each(|line| record.borrow_mut().add(line));
            Ok(())
        };
        let id = record.borrow().id.clone();
        client.read_history(&id, HistoryQuery::default(), false, true, &add).await?;
        let record = record.into_inner();
        let text = match format.unwrap_or_default() {
            ReportFormat::Markdown => record.markdown(),
            ReportFormat::Csv => record.csv()?,
        };
        self.printer.print(&record, || text)
    }
}

/// A time with no offset is local, as `history` prints it, and one with no date is today's.
fn parse_at(text: &str) -> Result<At, Error> {
    if let Ok(at) = text.parse() {
        return Ok(at);
    }
    let local = || {
        let spaced = text.replacen('T', " ", 1);
        let dated =
            ["%F %T%.f", "%F %R"].iter().find_map(|form| NaiveDateTime::parse_from_str(&spaced, form).ok());
        let naive =
            dated.or_else(|| Some(Local::now().date_naive().and_time(text.parse::<NaiveTime>().ok()?)))?;
        Some(naive.and_local_timezone(Local).latest()?.to_utc())
    };
    let time = "a time such as `22:15` or `2026-03-01 22:15:30`";
    let refusal = || Error::Usage(format!("--at `{text}` is neither an event's number nor {time}"));
    local().map(At::Time).ok_or_else(refusal)
}
