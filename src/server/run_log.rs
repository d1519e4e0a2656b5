//! Writes the events of the runs that this server drives to the server's log.

use rollbook_engine::{Core, Entry};
use rollbook_workflows::run::{Event, Line, Run, Weight};
use tracing::{Level, debug, enabled, info, warn};

use crate::{operations::Observer, terminal::line::sentence};

pub struct RunLogger;

impl Observer for RunLogger {
    fn committed(&self, core: &Core<Run>, entries: &[Entry<Event>]) {
        if !enabled!(Level::WARN) {
            return;
        }
        let run = &core.state().submission().id;
        for line in entries.iter().map(Line::brief) {
            let (seq, step, member) = (line.seq, line.step.as_deref(), line.member.as_deref());
            match line.weight {
                Weight::Routine => {}
                Weight::Step => debug!(run, seq, step, member, "{}", sentence(&line)),
                Weight::News => info!(run, seq, step, member, "{}", sentence(&line)),
                Weight::Trouble => warn!(run, seq, step, member, "{}", sentence(&line)),
            }
        }
    }

    fn remark(&self, text: &str) {
        info!("{text}");
    }
}
