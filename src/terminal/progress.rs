//! A run as it goes: a live bar on a terminal, and one plain line for each change in a pipe.

use std::{sync::Mutex, time::Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use rollbook_engine::Time;

use super::{line::sentence, note, sanitize, screen, status::age};
use crate::{
    operations::{Gauge, News, Work},
    prelude::*,
};

const TEMPLATE: &str = "{spinner} {prefix:.bold} {bar:28.green/dim} {pos}/{len} {msg}";

/// The most characters that are shown of a step's last line.
const LINE_WIDTH: usize = 100;

/// How runs are shown.
#[derive(Clone, Copy)]
pub struct Display {
    /// True if the command stays while a run waits for a person, who is then told what to type.
    pub stay: bool,
    /// True if only the bar is shown, and no events.
    pub is_silent: bool,
}

pub struct Progress {
    display: Display,
    /// The folder with the output of running commands, if they run on this host.
    spool: Option<PathBuf>,
    /// The commands that were last offered for each run.
    offered: Mutex<HashMap<String, Vec<String>>>,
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
    /// What the bar shows, with the time at which each step under way was first seen.
    gauge: Option<Gauge>,
    first_seen: HashMap<u64, Time>,
}

impl Bar {
    fn show(&self) {
        let Some(Gauge { progress, waits_for, under_way, work, .. }) = &self.gauge else { return };
        let estimate = match self.left {
            Some(left) if progress.done < progress.total => format!("about {left} left"),
            _ => String::new(),
        };
        let row = |Work { name, seq, last_line, .. }: &Work| {
            let elapsed = self.first_seen.get(seq).map(|since| age(*since, Utc::now())).unwrap_or_default();
            let last_line = sanitize(last_line.as_deref().unwrap_or_default());
            format!("{name}  {elapsed}  {}", console::truncate_str(&last_line, LINE_WIDTH, "…"))
        };
        let more = under_way.iter().skip(work.len()).cloned();
        let rows = work
            .iter()
            .map(row)
            .chain(more)
            .chain(waits_for.as_ref().map(|reason| format!("waits: {reason}")));
        let message = rows.fold(estimate, |text, row| format!("{text}\n    {}", row.trim_end()));
        self.bar.set_message(sanitize(&message).into_owned());
    }
}

impl Progress {
    pub fn new(runs: &[RunId], display: Display, spool: Option<PathBuf>) -> Self {
        let only = if let [run] = runs { Some(run.0.clone()) } else { None };
        let progress = Self {
            display,
            spool,
            offered: Mutex::default(),
            only,
            screen: screen::bars(),
            bars: Mutex::default(),
        };
        runs.iter().for_each(|run| progress.remark(&format!("run {run}")));
        progress
    }

    pub fn finish(&self) {
        if let Ok(mut bars) = self.bars.lock() {
            bars.drain().for_each(|(_, bar)| bar.bar.finish_and_clear());
        }
    }

    /// Brings the times and the last lines of the steps under way up to date.
    pub fn redraw(&self) {
        let Ok(mut bars) = self.bars.lock() else { return };
        for bar in bars.values_mut() {
            bar.gauge.iter_mut().zip(&self.spool).for_each(|(gauge, spool)| gauge.read_output(spool));
            bar.show();
        }
    }

    /// Says what a person can type, once for each question.
    fn offer(&self, id: &str, commands: &[String]) {
        let Ok(mut offered) = self.offered.lock() else { return };
        let earlier = offered.insert(id.to_owned(), commands.to_vec());
        if self.display.stay && !commands.is_empty() && earlier.as_deref() != Some(commands) {
            self.remark(&format!(
                "To continue, type in another terminal:\n    {}",
                commands.join("\n    or ")
            ));
        }
    }

    pub fn draw(&self, id: &str, mut gauge: Gauge) {
        self.offer(id, &gauge.commands);
        if self.screen.is_hidden() {
            return;
        }
        let Ok(mut bars) = self.bars.lock() else { return };
        let (done, total, waits_for) = (gauge.progress.done, gauge.progress.total, &gauge.waits_for);
        let entry = bars.entry(id.to_owned()).or_insert_with(|| {
            let style =
                ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = ProgressBar::no_length().with_style(style.progress_chars("━━─"));
            let bar = self.screen.add(bar.with_prefix(id.to_owned()));
            bar.enable_steady_tick(Duration::from_millis(120));
            Bar { bar, origin: (Instant::now(), done), left: None, gauge: None, first_seen: HashMap::new() }
        });
        let Bar { bar, origin, left, first_seen, .. } = entry;
        // A rollback starts the count again, and time spent waiting says nothing about the rate.
        if done < bar.position() as usize || waits_for.is_some() {
            *origin = (Instant::now(), done);
            *left = None;
        } else if done > origin.1 && done as u64 != bar.position() {
            let each = origin.0.elapsed().as_millis() as u64 / (done - origin.1) as u64;
            *left = Some(Period::millis(each).times(total.saturating_sub(done) as u64).rounded());
        }
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        let since = |work: &Work| first_seen.get(&work.seq).copied().unwrap_or_else(Utc::now);
        *first_seen = gauge.work.iter().map(|work| (work.seq, since(work))).collect();
        for work in gauge.work.iter_mut().filter(|work| work.last_line.is_none()) {
            let mut earlier = entry.gauge.iter().flat_map(|gauge| &gauge.work);
            work.last_line = earlier.find(|it| it.seq == work.seq).and_then(|it| it.last_line.clone());
        }
        entry.gauge = Some(gauge);
        entry.show();
    }

    pub fn print_news(&self, id: &str, news: impl IntoIterator<Item = News>) {
        let prefix = if self.only.as_deref() == Some(id) { String::new() } else { format!("[{id}] ") };
        let is_live = !self.screen.is_hidden();
        let mut text = String::new();
        for News { line, weight, output } in news.into_iter().filter(|_| !self.display.is_silent) {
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
        if !self.screen.is_hidden() || self.display.stay {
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
