//! Finds out what became of a command whose keeper cannot tell us.

use std::time::Duration;

use chrono::Utc;
use rollbook_engine::{Period, Retry, internal::uptime};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::spool::{Error, Lock, Spool, Started, State, peek};
use crate::report::{End, Report};

const POLL: Retry = Retry::endless(Period::millis(5), Period::millis(100));

/// Waits until the command is over, or is known never to start.
pub async fn collect(spool: &Spool, ticket: &str, site: &str, stop: &CancellationToken) -> Report {
    let mut looks = 0;
    let end = loop {
        match look(spool, ticket, site) {
            Ok(None) if stop.is_cancelled() => {
                // If this fails, the next round asks again.
                let _ = spool.ask_to_stop(ticket);
            }
            Ok(None) => {}
            Ok(Some(State::Ended(report))) => return report,
            Ok(Some(State::Unstarted)) => return End::NotStarted.into(),
            Ok(Some(State::Started(started))) if started.group.is_led() => {
                if let Some(end) = reason_to_end(&started, stop) {
                    let end = started.group.end(end).await;
                    let report = end.with(peek(spool.folder(), ticket).unwrap_or_default());
                    // For the next engine, should this one not live to commit it.
                    if let Ok(Lock::Taken(mut entry)) = spool.lock(ticket) {
                        let _ = entry.end(&report);
                    }
                    return report;
                }
            }
            Ok(Some(State::Started(_))) => {
                break End::interrupted("the keeper process died, so the command's exit status is lost");
            }
            Ok(Some(State::Lost)) => {
                break End::interrupted(
                    "the command left no result here: this host has restarted, it ran on another, or its entry in the spool was deleted",
                );
            }
            Err(error) => break End::interrupted(error),
        }
        looks += 1;
        sleep(POLL.pause(looks).into()).await;
    };
    end.with(peek(spool.folder(), ticket).unwrap_or_default())
}

/// Gives `None` while a keeper is at work, and `Unstarted` only when that is proven and final.
fn look(spool: &Spool, ticket: &str, site: &str) -> Result<Option<State>, Error> {
    let mut entry = match spool.lock(ticket)? {
        Lock::Taken(entry) => entry,
        Lock::Busy => return Ok(None),
        Lock::Missing => return Ok(Some(State::Lost)),
    };
    Ok(Some(match entry.state()? {
        State::Unstarted => {
            entry.bury()?;
            if spool.covers(site) { State::Unstarted } else { State::Lost }
        }
        state => state,
    }))
}

fn reason_to_end(started: &Started, stop: &CancellationToken) -> Option<End> {
    if stop.is_cancelled() {
        return Some(End::Stopped);
    }
    let is_overdue = match started.uptime {
        Some(start) => uptime().saturating_sub(start) >= Duration::from(started.timeout),
        None => Utc::now() >= started.at + started.timeout,
    };
    is_overdue.then(|| End::timed_out(started.timeout, started.remote))
}
