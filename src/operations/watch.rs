//! What someone who stays with a run is shown, in a form that can cross a network.

use std::collections::BTreeSet;

use rollbook_engine::{Core, Entry, Standing, Workflow, runtime::Reader};
use rollbook_storage::internal::Until;
use rollbook_workflows::run::{Event, Line, Progress, Run, Weight};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Book, attend::is_tireless, history::Cursor};
use crate::{
    error::Error,
    limits::{OUTPUT_LINES_SHOWN, UNDER_WAY_SHOWN},
};

/// An event that is more than bookkeeping.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct News {
    /// The event, without its type and its own fields.
    #[serde(rename = "event")]
    pub line: Line,
    /// How much it matters.
    pub weight: Weight,
    /// The last lines that a failed step printed.
    pub output: Vec<String>,
}

impl News {
    pub fn of(entry: &Entry<Event>) -> Option<Self> {
        let line = Some(Line::brief(entry)).filter(|line| line.weight > Weight::Routine)?;
        let printed = entry.event.output().filter(|_| line.weight == Weight::Trouble);
        let streams = printed.into_iter().flat_map(|output| [&output.stdout, &output.stderr]);
        let output = streams.flat_map(|stream| {
            stream.lines().skip(stream.lines().count().saturating_sub(OUTPUT_LINES_SHOWN))
        });
        Some(Self { weight: line.weight, output: output.map(str::to_owned).collect(), line })
    }
}

/// What a progress bar shows.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Gauge {
    /// How far the run is.
    pub progress: Progress,
    /// The first thing that it waits for.
    pub waits_for: Option<String>,
    /// Some of the work under way, and `…` if there is more.
    pub under_way: Vec<String>,
}

impl Gauge {
    pub fn of(core: &Core<Run>) -> Self {
        let summary = core.state().summary(core.activity());
        let named: BTreeSet<String> = Run::activity(core)
            .filter_map(|work| {
                Some([work.member, Some(work.step?)].into_iter().flatten().collect::<Vec<_>>().join("  "))
            })
            .take(UNDER_WAY_SHOWN + 1)
            .collect();
        let more = (named.len() > UNDER_WAY_SHOWN).then(|| "…".to_owned());
        let under_way = named.into_iter().take(UNDER_WAY_SHOWN).chain(more).collect();
        Self { progress: summary.progress, waits_for: summary.waits_for, under_way }
    }
}

/// Where to start watching.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WatchQuery {
    /// The last event that is not news. The default is the run's latest.
    pub after: Option<u64>,
}

/// What has happened since the last sighting, and how the run stands.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ProgressUpdate")]
pub struct Sighting {
    /// The last event that the news covers.
    pub seq: u64,
    /// The news.
    pub news: Vec<News>,
    /// How the run stands, once the news has caught up with it.
    pub outlook: Option<Outlook>,
}

/// How a run stands.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Outlook {
    /// What its progress bar shows.
    pub gauge: Gauge,
    /// Whether it has nothing left to do.
    pub finished: bool,
    /// Whether only a person can move it on.
    pub waiting: bool,
    /// Whether it has work to do even then, so that `run` stays with it.
    pub works_while_waiting: bool,
    /// Whether a looping run has converged or cannot. It is null while the run is at work.
    pub in_step: Option<bool>,
}

/// Follows a run at its caller's pace, and holds nothing up meanwhile.
pub struct Watch {
    book: Book,
    reader: Reader<Run>,
    cursor: Cursor,
    is_told: bool,
}

impl Book {
    pub async fn watch(&self, run: &str, after: Option<u64>) -> Result<Watch, Error> {
        let reader = self.read(&self.find(run).await?.id).await?;
        let head = reader.core().head();
        let cursor = self.cursor(reader.run().clone(), after.map_or(head, |after| after.min(head)));
        Ok(Watch { book: self.clone(), reader, cursor, is_told: false })
    }
}

impl Watch {
    /// The next sighting, or `None` after that of the finished run.
    pub async fn next(&mut self) -> Result<Option<Sighting>, Error> {
        let (store, run) = (&self.book.store, self.reader.run().clone());
        while self.is_told {
            if self.reader.core().standing() == Standing::Finished {
                return Ok(None);
            }
            let (info, head) = (store.info(&run).await?, self.cursor.after);
            self.is_told = info.head == head;
            if self.is_told {
                store.wait(Until::RunMoves { run: run.clone(), head, driven: info.driver.is_some() }).await?;
            }
        }
        let news = self.cursor.next(false).await?.iter().filter_map(News::of).collect();
        self.reader.catch_up(|_, _| {}).await?;
        let core = self.reader.core();
        self.is_told = core.head() == self.cursor.after;
        let outlook = self.is_told.then(|| Outlook {
            gauge: Gauge::of(core),
            finished: core.state().is_finished(),
            waiting: core.standing() == Standing::Stalled,
            works_while_waiting: is_tireless(core.state().latest()),
            in_step: core.state().convergence().is_in_step(),
        });
        Ok(Some(Sighting { seq: self.cursor.after, news, outlook }))
    }
}
