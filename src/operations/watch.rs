//! The progress of a run as its followers see it, in a form that can cross a network.

use rollbook_engine::{Address, Open, Standing};
use rollbook_providers::{outage, peek};
use rollbook_workflows::run::Progress;

use super::{follow::works_while_waiting, history::Cursor, missing_folder};
use crate::{
    limits::{OUTPUT_LINES_SHOWN, OUTPUT_POLL_INTERVAL, UNDER_WAY_SHOWN},
    prelude::*,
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
        let printed = if line.weight == Weight::Trouble { entry.event.output() } else { None };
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
    /// More about each of those steps.
    #[serde(default)]
    pub work: Vec<Work>,
    /// The commands that move it on, while only a person can.
    #[serde(default)]
    pub commands: Vec<String>,
}

/// A step that is under way.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Work {
    /// Its member and its name.
    pub name: String,
    /// The event that began it.
    pub seq: u64,
    /// The last line that it has printed. Of a gate, why its last poll was bad.
    pub last_line: Option<String>,
    #[serde(skip)]
    ticket: String,
}

impl Gauge {
    /// The gauge without any output.
    pub fn of(core: &Core<Run>) -> Self {
        let summary = core.state().summary(core.activity());
        let work_at = |(at, open): (&Address, &Open)| {
            let name = at.member().map_or(String::new(), |id| format!("{id}  ")) + &at.step()?;
            Some(Work { name, seq: open.seq, last_line: None, ticket: core.ticket(open) })
        };
        let mut work = Vec::from_iter(core.open().iter().filter_map(work_at).take(UNDER_WAY_SHOWN + 1));
        let more = (work.len() > UNDER_WAY_SHOWN).then(|| "…".to_owned());
        work.truncate(UNDER_WAY_SHOWN);
        work.sort_by(|first, second| first.name.cmp(&second.name));
        let under_way = work.iter().map(|work| work.name.clone()).chain(more).collect();
        let commands =
            if core.standing() == Standing::Stalled { core.state().commands_to_go_on() } else { Vec::new() };
        Self { progress: summary.progress, waits_for: summary.waits_for, under_way, work, commands }
    }

    pub fn read_output(&mut self, spool: &Path) {
        for work in &mut self.work {
            work.last_line = last_line(spool, &work.ticket);
        }
    }
}

/// The last line that work under way has printed, or why its host is out of reach. Only this host's spool is read.
pub(super) fn last_line(spool: &Path, ticket: &str) -> Option<String> {
    const LONGEST: usize = 200;
    if let Some(cause) = outage(spool, ticket) {
        let cause = String::from_iter(cause.lines().last().unwrap_or_default().chars().take(LONGEST));
        return Some(format!("reconnecting, while the step goes on there: {cause}"));
    }
    let output = peek(spool, ticket)?;
    // A progress meter goes back to the start of its line.
    let mut lines =
        [&output.stdout, &output.stderr].into_iter().flat_map(|stream| stream.rsplit(['\n', '\r']));
    lines.find(|line| !line.trim().is_empty()).map(|line| line.chars().take(LONGEST).collect())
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
pub struct ProgressUpdate {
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

/// Follows a run as fast as its caller reads, and never delays the run.
pub struct Watch {
    service: Service,
    reader: Reader<Run>,
    cursor: Cursor,
    is_caught_up: bool,
    /// The steps under way, as the last update had them.
    work: Vec<Work>,
}

impl Service {
    pub async fn watch(&self, run: &str, after: Option<u64>) -> Result<Watch, Error> {
        let reader = self.read(&self.find(run).await?.id).await?;
        let head = reader.core().head();
        let cursor = self.cursor(reader.run().clone(), after.map_or(head, |after| after.min(head)));
        Ok(Watch { service: self.clone(), reader, cursor, is_caught_up: false, work: Vec::new() })
    }
}

/// Waits until one of these steps has another last line.
async fn new_output(shown: &[Work], spool: &Path) {
    while !shown.is_empty() {
        tokio::time::sleep(OUTPUT_POLL_INTERVAL).await;
        if shown.iter().any(|work| last_line(spool, &work.ticket) != work.last_line) {
            return;
        }
    }
    std::future::pending().await
}

impl Watch {
    fn gauge(&self) -> Gauge {
        let mut gauge = Gauge::of(self.reader.core());
        gauge.read_output(&self.service.spool);
        gauge
    }

    /// The next update, or `None` after the one that shows the run finished.
    pub async fn next(&mut self) -> Result<Option<ProgressUpdate>, Error> {
        let (store, run) = (&self.service.store, self.reader.run().clone());
        while self.is_caught_up {
            if self.reader.core().standing() == Standing::Finished {
                return Ok(None);
            }
            let (info, head) = (store.info(&run).await?, self.cursor.after);
            self.is_caught_up = info.head == head;
            if self.is_caught_up {
                tokio::select! {
                    moved = store.wait(Until::RunMoves { run: run.clone(), head, driven: info.driver.is_some() }) => moved?,
                    () = new_output(&self.work, &self.service.spool) => break,
                }
                // Whether the run is left alone changes with its driver, and no event says so.
                if missing_folder(self.reader.core().state()).is_some() {
                    break;
                }
            }
        }
        let news = self.cursor.next(false).await?.iter().filter_map(News::of).collect();
        self.reader.catch_up(|_, _| {}).await?;
        let lacks_folder = missing_folder(self.reader.core().state()).is_some();
        let is_left_alone = lacks_folder && store.info(&run).await?.driver.is_none();
        let core = self.reader.core();
        self.is_caught_up = core.head() == self.cursor.after;
        let outlook = self.is_caught_up.then(|| Outlook {
            gauge: self.gauge(),
            finished: core.state().is_finished(),
            waiting: core.standing() == Standing::Stalled || is_left_alone,
            works_while_waiting: works_while_waiting(core.state().latest()),
            in_step: core.state().convergence().is_in_step(),
        });
        self.work = outlook.as_ref().map(|outlook| outlook.gauge.work.clone()).unwrap_or_default();
        Ok(Some(ProgressUpdate { seq: self.cursor.after, news, outlook }))
    }
}
