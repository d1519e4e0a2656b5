//! A run as it goes: a live bar on a terminal, and one plain line for each change in a pipe.

use std::{sync::Mutex, time::Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::{line::sentence, note, sanitize, screen};
use crate::{
    operations::{Gauge, News},
    prelude::*,
};

const TEMPLATE: &str = "{spinner} {prefix:.bold} {bar:28.green/dim} {pos}/{len} {msg}";

pub struct Progress {
    /// The run whose lines need no id in front.
    only: Option<String>,
    screen: MultiProgress,
    bars: Mutex<HashMap<String, Bar>>,
}

struct Bar {
    bar: ProgressBar,
    /// The time and the count from which the rate is measured.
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
        if self.screen.is_hidden() {
            return;
        }
        let Ok(mut bars) = self.bars.lock() else { return };
        let (done, total) = (progress.done, progress.total);
        let Bar { bar, origin, left } = bars.entry(id.to_owned()).or_insert_with(|| {
            let style =
                ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = ProgressBar::no_length().with_style(style.progress_chars("━━─"));
            let bar = self.screen.add(bar.with_prefix(id.to_owned()));
            bar.enable_steady_tick(Duration::from_millis(120));
            Bar { bar, origin: (Instant::now(), done), left: None }
        });
        // A rollback starts the count again, and time spent waiting says nothing about the rate.
        if done < bar.position() as usize || waits_for.is_some() {
            *origin = (Instant::now(), done);
            *left = None;
        } else if done > origin.1 && done as u64 != bar.position() {
            let each = origin.0.elapsed().as_millis() as u64 / (done - origin.1) as u64;
            *left = Some(Period::millis(each).times(total.saturating_sub(done) as u64).rounded());
        }
        let estimate = match left {
            Some(left) if done < total => format!("about {left} left"),
            _ => String::new(),
        };
        let rows = under_way.into_iter().chain(waits_for.map(|reason| format!("waits: {reason}")));
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        let message = rows.fold(estimate, |text, row| format!("{text}\n    {row}"));
        bar.set_message(sanitize(&message).into_owned());
    }

    pub fn print_news(&self, id: &str, news: impl IntoIterator<Item = News>) {
        let prefix = if self.only.as_deref() == Some(id) { String::new() } else { format!("[{id}] ") };
        let is_live = !self.screen.is_hidden();
        let mut text = String::new();
        for News { line, weight, output } in news {
            // The bar shows the steps of a member, so their lines would only push the news off the screen.
            if weight >= Weight::News || !(is_live && line.member.is_some()) {
                let time = line.time.with_timezone(&Local).format("%T");
                text += &format!("{time} {prefix}{}\n", sentence(&line));
            }
            text.extend(output.iter().map(|line| format!("         | {}\n", sanitize(line))));
        }
        if !text.is_empty() {
            self.remark(&text);
        }
    }
}

impl Observer for Progress {
    fn committed(&self, core: &Core<Run>, entries: &[Entry<Event>]) {
        let id = &core.state().submission().id;
        self.print_news(id, entries.iter().filter_map(News::of));
        if !self.screen.is_hidden() {
            self.draw(id, Gauge::of(core));
        }
    }

    fn observes_superseded(&self) -> bool {
        true
    }

    fn remark(&self, text: &str) {
        self.screen.suspend(|| note(text));
    }
}
