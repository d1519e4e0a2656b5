//! Recovers the result of a command from the spool, when no keeper can report it.

use chrono::Utc;
use rollbook_engine::internal::uptime;

use super::spool::{EntryState, Error, Lock, Spool, Started, peek};
use crate::prelude::*;

const POLL: Retry = Retry::endless(Period::millis(5), Period::millis(100));

/// Waits until the command is over, or is known never to start.
pub async fn collect(spool: &Spool, ticket: &str, site: &str, stop: &CancellationToken) -> Report {
    let mut polls = 0;
    let end = loop {
        match inspect(spool, ticket, site) {
            Ok(None) if stop.is_cancelled() => {
                // If this fails, the next poll asks again.
                let _ = spool.ask_to_stop(ticket);
            }
            Ok(None) => {}
            Ok(Some(EntryState::Ended(report))) => return report,
            Ok(Some(EntryState::Unstarted)) => return End::NotStarted.into(),
            Ok(Some(EntryState::Started(started))) if started.group.is_leader_alive() => {
                if let Some(end) = reason_to_end(&started, stop) {
                    let end = started.group.end(end).await;
                    let report = end.with(peek(&spool.folder, ticket).unwrap_or_default());
                    // Record the result for the next engine, in case this one dies before committing it.
                    if let Ok(Lock::Taken(mut entry)) = spool.lock(ticket) {
                        let _ = entry.end(&report);
                    }
                    return report;
                }
            }
            Ok(Some(EntryState::Started(_))) => {
                break End::interrupted(
                    "rollbook's keeper process died while it watched the command, so the exit status is lost",
                );
            }
            Ok(Some(EntryState::Lost)) => {
                break End::interrupted(
                    "the command left no result here: this machine has rebooted, the command ran on another \
                     machine, or its entry in rollbook's spool folder was deleted",
                );
            }
            Err(error) => break End::interrupted(error),
        }
        polls += 1;
        sleep(POLL.pause(polls).into()).await;
    };
    end.with(peek(&spool.folder, ticket).unwrap_or_default())
}

/// Returns `None` while a keeper holds the entry. Returns `Unstarted` only if the command has not started and
/// never can.
fn inspect(spool: &Spool, ticket: &str, site: &str) -> Result<Option<EntryState>, Error> {
    let mut entry = match spool.lock(ticket)? {
        Lock::Taken(entry) => entry,
        Lock::Busy => return Ok(None),
        Lock::Missing => return Ok(Some(EntryState::Lost)),
    };
    Ok(Some(match entry.state()? {
        EntryState::Unstarted => {
            entry.write_tombstone()?;
            if spool.covers(site) { EntryState::Unstarted } else { EntryState::Lost }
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
    if is_overdue { Some(End::timed_out(started.timeout, started.remote)) } else { None }
}
