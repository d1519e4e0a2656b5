//! A run as it goes: a live bar on a terminal, and one plain line for each change in a pipe.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use chrono::Local;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use rollbook_engine::internal::PeriodExt;
use rollbook_engine::{Core, Entry, Period};
use rollbook_storage::RunId;
use rollbook_workflows::run::{Event, Run, Weight};

use super::{harmless, line::sentence, note, screen};
use crate::operations::{Gauge, News, Observer};

const TEMPLATE: &str = "{spinner} {prefix:.bold} {bar:28.green/dim} {pos}/{len} {msg}";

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
        let progress = Self { only, screen: screen::bars(), bars: Mutex::default() };
        runs.iter().for_each(|run| progress.remark(&format!("run {run}")));
        progress
    }

    pub fn finish(&self) {
        if let Ok(mut bars) = self.bars.lock() {
            bars.drain().for_each(|(_, bar)| bar.bar.finish_and_clear());
        }
    }

    pub fn draw(&self, id: &str, Gauge { progress, waits_for, under_way }: Gauge) {
        let Some(mut bars) = self.bars.lock().ok().filter(|_| !self.screen.is_hidden()) else { return };
        let (done, total) = (progress.done, progress.total);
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
        if done < bar.position() as usize || waits_for.is_some() {
            (*origin, *left) = ((Instant::now(), done), None);
        } else if done > origin.1 && done as u64 != bar.position() {
            let each = origin.0.elapsed().as_millis() as u64 / (done - origin.1) as u64;
            *left = Some(Period::millis(each).times(total.saturating_sub(done) as u64).rounded());
        }
        let estimate = left.filter(|_| done < total).map(|left| format!("about {left} left"));
        let rows = under_way.into_iter().chain(waits_for.map(|reason| format!("waits: {reason}")));
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        bar.set_message(
            harmless(&rows.fold(estimate.unwrap_or_default(), |text, row| format!("{text}\n    {row}")))
                .into_owned(),
        );
    }

    pub fn tell(&self, id: &str, news: impl IntoIterator<Item = News>) {
        let prefix = if self.only.as_deref() == Some(id) { String::new() } else { format!("[{id}] ") };
        let is_live = !self.screen.is_hidden();
        let mut text = String::new();
        for News { line, weight, output } in news {
            // The bar shows the steps of a member, so their lines would only push the news off the screen.
            if weight >= Weight::News || !(is_live && line.member.is_some()) {
                text += &format!(
                    "{} {prefix}{}\n",
                    line.time.with_timezone(&Local).format("%T"),
                    sentence(&line)
                );
            }
            text.extend(output.iter().map(|line| format!("         | {}\n", harmless(line))));
        }
        if !text.is_empty() {
            self.remark(&text);
        }
    }
}

impl Observer for Progress {
    fn committed(&self, core: &Core<Run>, entries: &[Entry<Event>]) {
        let id = &core.state().submission().id;
        self.tell(id, entries.iter().filter_map(News::of));
        if !self.screen.is_hidden() {
            self.draw(id, Gauge::of(core));
        }
    }

    fn minds_others(&self) -> bool {
        true
    }

    fn remark(&self, text: &str) {
        self.screen.suspend(|| note(text));
    }
}
