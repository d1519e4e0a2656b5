//! A run as it goes: a live bar on a terminal, and one plain line for each change in a pipe.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Mutex,
    time::{Duration, Instant},
};

use chrono::Local;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use rollbook_engine::{Core, Entry, Period, Workflow};
use rollbook_storage::RunId;
use rollbook_workflows::run::{Event, Line, Run, Weight};

use super::{harmless, line::sentence, note};
use crate::operations::Observer;

const TEMPLATE: &str = "{spinner} {prefix:.bold} {bar:28.green/dim} {pos}/{len} {msg}";
const UNDER_WAY_SHOWN: usize = 8;
const OUTPUT_LINES_SHOWN: usize = 20;

pub struct Progress {
    /// The run whose lines need no id in front.
    only: Option<String>,
    screen: MultiProgress,
    bars: Mutex<HashMap<String, Bar>>,
}

struct Bar {
    bar: ProgressBar,
    /// Where the run stood when this process began to watch its present pass.
    origin: (Instant, usize),
    left: Option<Period>,
}

impl Progress {
    pub fn new(runs: &[RunId]) -> Self {
        let only = if let [run] = runs { Some(run.0.clone()) } else { None };
        let progress = Self { only, screen: MultiProgress::new(), bars: Mutex::default() };
        runs.iter().for_each(|run| progress.remark(&format!("run {run}")));
        progress
    }

    pub fn finish(&self) {
        if let Ok(mut bars) = self.bars.lock() {
            bars.drain().for_each(|(_, bar)| bar.bar.finish_and_clear());
        }
    }

    fn draw(&self, id: &str, core: &Core<Run>) {
        let Ok(mut bars) = self.bars.lock() else { return };
        let summary = core.state().summary(core.activity());
        let (done, total) = (summary.progress.done, summary.progress.total);
        let Bar { bar, origin, left } = bars.entry(id.to_owned()).or_insert_with(|| {
            let style =
                ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = self.screen.add(
                ProgressBar::no_length().with_style(style.progress_chars("━━─")).with_prefix(id.to_owned()),
            );
            bar.enable_steady_tick(Duration::from_millis(120));
            Bar { bar, origin: (Instant::now(), done), left: None }
        });
        // A rollback starts the count again, and time spent waiting says nothing about the pace.
        if done < bar.position() as usize || summary.waits_for.is_some() {
            (*origin, *left) = ((Instant::now(), done), None);
        } else if done > origin.1 && done as u64 != bar.position() {
            let each = origin.0.elapsed().as_millis() as u64 / (done - origin.1) as u64;
            *left = Some(Period::millis(each).times(total.saturating_sub(done) as u64).rounded());
        }
        let estimate = left.filter(|_| done < total).map(|left| format!("about {left} left"));
        let under_way: BTreeSet<String> = Run::activity(core)
            .filter_map(|work| {
                Some([work.member, Some(work.step?)].into_iter().flatten().collect::<Vec<_>>().join("  "))
            })
            .take(UNDER_WAY_SHOWN + 1)
            .collect();
        let more = (under_way.len() > UNDER_WAY_SHOWN).then(|| "…".to_owned());
        let waits = summary.waits_for.map(|reason| format!("waits: {reason}"));
        let rows = under_way.into_iter().take(UNDER_WAY_SHOWN).chain(more).chain(waits);
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        bar.set_message(
            harmless(&rows.fold(estimate.unwrap_or_default(), |text, row| format!("{text}\n    {row}")))
                .into_owned(),
        );
    }
}

impl Observer for Progress {
    fn committed(&self, core: &Core<Run>, entries: &[Entry<Event>]) {
        let id = &core.state().submission().id;
        let prefix = if self.only.as_ref() == Some(id) { String::new() } else { format!("[{id}] ") };
        let is_live = !self.screen.is_hidden();
        let mut text = String::new();
        for entry in entries {
            let line = Line::brief(entry);
            // The bar shows the steps of a member, so their lines would only push the news off the screen.
            let least = if is_live && line.member.is_some() { Weight::News } else { Weight::Step };
            if line.weight >= least {
                text += &format!(
                    "{} {prefix}{}\n",
                    line.time.with_timezone(&Local).format("%T"),
                    sentence(&line)
                );
            }
            if let Some(output) = entry.event.output().filter(|_| line.weight == Weight::Trouble) {
                for stream in [&output.stdout, &output.stderr] {
                    let skipped = stream.lines().count().saturating_sub(OUTPUT_LINES_SHOWN);
                    text.extend(
                        stream.lines().skip(skipped).map(|line| format!("         | {}\n", harmless(line))),
                    );
                }
            }
        }
        if !text.is_empty() {
            self.remark(&text);
        }
        if is_live {
            self.draw(id, core);
        }
    }

    fn remark(&self, text: &str) {
        self.screen.suspend(|| note(text));
    }
}
