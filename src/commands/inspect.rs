//! The commands that show runs.

use chrono::{DateTime, Local, NaiveDateTime, NaiveTime, Utc};
use rollbook_workflows::run::{self, Line};
use serde_json::json;

use super::Call;
use crate::{
    cli::Place,
    error::Error,
    operations::At,
    terminal::{self, note},
};

impl Call {
    pub(super) async fn list(&self, all: bool) -> Result<(), Error> {
        let runs = self.book().await?.list(all).await?;
        self.printer.print(&runs, || terminal::status::list(&runs, Utc::now()))
    }

    pub(super) async fn status(&self, run: &str, at: Option<&str>) -> Result<(), Error> {
        let at = at.map(parse_at).transpose()?;
        let book = self.book().await?;
        let info = book.find(run).await?;
        let status = match at {
            Some(at) => book.status_at(&info, at).await?,
            None => book.status(&book.read(&info.id).await?).await?,
        };
        let now = if at.is_some() { status.summary.updated } else { Utc::now() };
        self.printer.print(&status, || terminal::status::render(&status, now))
    }

    pub(super) async fn history(&self, run: &str, place: &Place, follow: bool) -> Result<(), Error> {
        let book = self.book().await?;
        let is_within = |step: &str, wanted: &str| {
            step.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        book.history(&book.find(run).await?.id, follow, |entries| {
            let meant = entries.iter().filter(|entry| {
                place.member.as_deref().is_none_or(|member| entry.at.member() == Some(member))
                    && place
                        .step
                        .as_deref()
                        .is_none_or(|wanted| entry.at.step().is_some_and(|step| is_within(&step, wanted)))
            });
            let lines = meant.map(|entry| match self.printer.json {
                true => format!("{}\n", json!(Line::full(entry))),
                false => terminal::line::in_history(&Line::brief(entry)),
            });
            terminal::raw(lines.collect::<String>())
        })
        .await
    }

    pub(super) async fn logs(&self, run: &str, step: &str, member: Option<&str>) -> Result<(), Error> {
        let book = self.book().await?;
        let id = book.find(run).await?.id;
        let logs = book.logs(&id, step, member).await?;
        if logs.is_empty() {
            let steps = run::outline(book.read(&id).await?.core().state().submission());
            if !steps.iter().any(|known| known.name == step) {
                let names: Vec<&str> = steps.iter().take(20).map(|known| known.name.as_str()).collect();
                return Err(Error::Usage(format!(
                    "run {id} has no step `{step}`; it has {}",
                    names.join(", ")
                )));
            }
            note(format!(
                "Step {step} has not run{}.",
                member.map(|member| format!(" on {member}")).unwrap_or_default()
            ));
        }
        if self.printer.json {
            return self.printer.print(&logs, String::new);
        }
        let printed: Vec<_> =
            logs.iter().filter(|log| !(log.stdout.is_empty() && log.stderr.is_empty())).collect();
        for log in &printed {
            if printed.len() > 1 {
                let member = log.member.as_ref().map(|member| format!("{member}: ")).unwrap_or_default();
                terminal::raw(terminal::harmless(&format!("==> {member}{} <==\n", log.message)).as_bytes())?;
            }
            for stream in [&log.stdout, &log.stderr].into_iter().filter(|stream| !stream.is_empty()) {
                terminal::raw(format!("{}\n", stream.strip_suffix('\n').unwrap_or(stream)))?;
            }
        }
        Ok(())
    }
}

/// A time with no offset is local, as `history` prints it, and one with no date is today's.
fn parse_at(text: &str) -> Result<At, Error> {
    if let Ok(seq) = text.parse() {
        return Ok(At::Seq(seq));
    }
    let local = || {
        let spaced = text.replacen('T', " ", 1);
        let dated =
            ["%F %T%.f", "%F %R"].iter().find_map(|form| NaiveDateTime::parse_from_str(&spaced, form).ok());
        let naive =
            dated.or_else(|| Some(Local::now().date_naive().and_time(text.parse::<NaiveTime>().ok()?)))?;
        Some(naive.and_local_timezone(Local).latest()?.to_utc())
    };
    let time = DateTime::parse_from_rfc3339(text).ok().map(|time| time.to_utc()).or_else(local);
    time.map(At::Time).ok_or_else(|| {
        Error::Usage(format!(
            "--at `{text}` is neither an event's number nor a time such as `22:15` or `2026-03-01 22:15:30`"
        ))
    })
}
