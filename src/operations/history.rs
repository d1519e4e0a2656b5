//! Reading a run's events: a page, or all of them as they come.

use rollbook_engine::runtime;
use serde_json::json;

use super::{HistoryPage, page_size};
use crate::{limits::HISTORY_READS, prelude::*};

/// A position in a run's history, from which to continue reading.
pub struct Cursor {
    service: Service,
    run: RunId,
    /// The last event that has been read.
    pub after: u64,
}

impl Cursor {
    /// The next events. The result is empty only at the end of the history, which with `follow` means that the run has
    /// finished.
    pub async fn next(&mut self, follow: bool) -> Result<Vec<Entry<Event>>, Error> {
        let (store, run) = (&*self.service.store, &self.run);
        loop {
            let page = runtime::entries::<Run>(store, run, self.after).await?;
            self.after = page.last().map_or(self.after, |last| last.seq);
            if !page.is_empty() || !follow {
                return Ok(page);
            }
            let info = store.info(run).await?;
            if info.finished && info.head <= self.after {
                return Ok(page);
            }
            let driven = info.driver.is_some();
            store.wait(Until::RunMoves { run: run.clone(), head: self.after, driven }).await?;
        }
    }
}

impl HistoryQuery {
    /// True if an event passes the query's filters.
    pub fn admits(&self, entry: &Entry<Event>) -> bool {
        let is_within = |wanted: &str| {
            let Some(step) = entry.at.step() else { return false };
            step.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        self.member.as_deref().is_none_or(|member| entry.at.member() == Some(member))
            && self.step.as_deref().is_none_or(is_within)
            && !(self.brief && Line::brief(entry).weight == Weight::Routine && entry.by.is_none())
            && self.types.as_deref().is_none_or(|types| has_type(entry, types))
            && self.search.as_deref().is_none_or(|text| mentions(entry, &text.to_lowercase()))
    }
}

fn has_type(entry: &Entry<Event>, types: &str) -> bool {
    let own = Line::full(entry).r#type;
    types.split(',').any(|part| own.starts_with(part) || own.ends_with(part))
}

fn mentions(entry: &Entry<Event>, text: &str) -> bool {
    let Line { r#type, step, member, by, reason, message, .. } = Line::full(entry);
    let output = entry.event.output().into_iter().flat_map(|output| [&output.stdout, &output.stderr]);
    let words = [&step, &member, &by, &reason].into_iter().flatten().chain([&r#type, &message]);
    words.chain(output).any(|words| words.to_lowercase().contains(text))
}

impl Service {
    pub fn cursor(&self, run: RunId, after: u64) -> Cursor {
        // The cap keeps the number valid for a store that uses signed integers. No run gets that far.
        Cursor { service: self.clone(), run, after: after.min(u64::MAX >> 2) }
    }

    pub async fn history(&self, run: &str, query: &HistoryQuery) -> Result<HistoryPage, Error> {
        let (limit, info) = (page_size(query.limit)?, self.find(run).await?);
        let mut cursor = self.cursor(info.id, query.after.unwrap_or(0));
        let (mut events, mut last, mut reads) = (Vec::new(), 0, 0);
        while let entries @ [_, ..] = &cursor.next(false).await?[..] {
            let before = events.len();
            for entry in entries.iter().filter(|entry| query.admits(entry)) {
                if events.len() == limit || reads == HISTORY_READS {
                    return Ok(HistoryPage { events, next: Some(last) });
                }
                events.push(json!(Line::full(entry)));
                last = entry.seq;
            }
            reads += usize::from(events.len() > before);
        }
        Ok(HistoryPage { events, next: None })
    }

    /// Passes `visit` every line that matches the query. A line has its event's own fields only with `in_full`.
    pub async fn read_history(
        &self,
        run: &str,
        query: HistoryQuery,
        follow: bool,
        in_full: bool,
        visit: &dyn Fn(Vec<Line>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut cursor = self.cursor(self.find(run).await?.id, query.after.unwrap_or(0));
        let line = if in_full { Line::full } else { Line::brief };
        while let entries @ [_, ..] = &cursor.next(follow).await?[..] {
            visit(entries.iter().filter(|entry| query.admits(entry)).map(line).collect())?;
        }
        Ok(())
    }
}
