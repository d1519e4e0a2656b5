//! Works out which data a damaged log has lost, and copies what is left.
//!
//! A run's commits are numbered, so a later commit shows what a gap has lost. For a run with no later commit,
//! only the index can tell. If the index does not cover the gap, every unfinished run may have lost its last
//! records.

use std::collections::{BTreeMap, HashMap};

use super::copy::LogCopy;
use super::disk::Disk;
use super::entry::{Change, LogEntry};
use super::findings::{Damage, Findings, Loss};
use super::frame::{Checkpoint, Extent};
use super::manifest::LogSegment;
use super::position::Position;
use super::scan::{Scan, ScanItem};
use super::state_error::Result;
use super::tables::{Head, Pruned, Tables};
use crate::{Bytes, Cell, Error, Query, RunId, store::BLOBS};

/// A position before the start of any log.
const NOWHERE: Position = Position { segment: 0, offset: 0 };

/// Reads the log on `disk`, compares it with `saved_index`, and adds every intact change to `copy`.
pub fn assess_damage(
    disk: &Disk,
    saved_index: Option<Tables>,
    copy: Option<&mut LogCopy>,
) -> Result<Findings, Error> {
    let mut findings = Findings::default();
    let scan = Scan::new(disk, &mut findings)?;
    // An index from before the last prune describes a different log, and is ignored.
    let saved_index = saved_index.and_then(|tables| Some((tables.progress.checkpoint?, tables)));
    let saved_index = saved_index.filter(|(checkpoint, _)| Some(checkpoint.at) >= scan.start());
    let checkpoint = saved_index.as_ref().map(|(checkpoint, _)| *checkpoint);
    let mut assessment = Assessment { copy, checkpoint, ..Assessment::default() };
    let mut agrees = None;
    let end = scan.run(&mut |found| {
        match found {
            ScanItem::Entry(extent, entry) => assessment.entry(extent, entry)?,
            ScanItem::Gap { frame, at } => assessment.gap(frame, at),
            ScanItem::Frame(checkpoint) => {
                if let Some((_, saved_index)) = saved_index.as_ref().filter(|(last, _)| *last == checkpoint) {
                    agrees = Some(assessment.has_gaps || assessment.tables.agrees_with(saved_index));
                }
            }
        }
        Ok(())
    })?;

    if saved_index.is_some() && agrees.is_none() && findings.is_usable() {
        let problem = "the index knows of commits that the log does not have";
        assessment.inconsistencies.push((end, problem.into()));
    }
    for (at, problem) in assessment.inconsistencies.drain(..) {
        let file = LogSegment { number: at.segment, length: 0, is_draft: false }.path(&disk.dir);
        findings.damage.push(Damage { file, offset: Some(at.offset), problem, is_repairable: false });
    }
    match saved_index {
        Some(_) if agrees == Some(false) => findings.index = Some("disagrees with the log".into()),
        Some((checkpoint, index)) if !findings.is_usable() => assessment.merge_index(&index, checkpoint)?,
        _ => {}
    }
    assessment.finish(&mut findings)?;
    Ok(findings)
}

/// The last known state of a run, even if some of its earlier records are missing.
struct LastKnown {
    at: Position,
    seq: u64,
    /// The run's summary, if the run was finished.
    summary: Option<Bytes>,
    is_cut: bool,
}

#[derive(Default)]
struct Assessment<'a> {
    /// The tables that result from all intact changes.
    tables: Tables,
    copy: Option<&'a mut LogCopy>,
    /// The last frame that the index includes.
    checkpoint: Option<Checkpoint>,
    has_gaps: bool,
    /// The last gap that the index does not cover.
    uncovered_gap: Option<Position>,
    runs: BTreeMap<String, LastKnown>,
    /// The version of each cell's last change, which may be its removal.
    cells: HashMap<String, u64>,
    /// Inconsistencies between entries whose frames are intact.
    inconsistencies: Vec<(Position, String)>,
    notes: Vec<String>,
}

impl Assessment<'_> {
    fn gap(&mut self, frame: Position, at: Position) {
        self.has_gaps = true;
        if self.checkpoint.is_none_or(|checkpoint| frame > checkpoint.at) {
            self.uncovered_gap = Some(at);
        }
    }

    fn entry(&mut self, extent: Extent, entry: LogEntry) -> Result<()> {
        let mut intact = Vec::new();
        for change in entry.changes {
            if self.admit(extent.at, &change)? {
                if self.copy.is_some() {
                    intact.push(change.clone());
                }
                self.tables.apply(extent, LogEntry { origin: None, changes: vec![change] })?;
            }
        }
        self.tables.index.keep();
        self.copy.as_mut().map_or(Ok(()), |copy| copy.add(intact))
    }

    /// Notes what a change reveals about its run, and returns whether it is consistent with the changes kept
    /// so far.
    fn admit(&mut self, at: Position, change: &Change) -> Result<bool> {
        let (run, follows) = match change {
            Change::Create { run, .. } => (run, !self.tables.is_taken(run)?),
            Change::Lease { run, .. } => (run, self.tables.head(run)?.is_some()),
            Change::Trim { run, through } => {
                // In a compacted log this comes before the run's first commit, which may be lost.
                let known = LastKnown { at, seq: *through, summary: None, is_cut: false };
                self.runs.entry(run.clone()).or_insert(known);
                (run, self.tables.head(run)?.is_some_and(|head| head.can_trim(*through)))
            }
            Change::Message { run, id, .. } => {
                let last = self.tables.head(run)?.map(|head| head.last_message);
                if last.is_some_and(|last| last < id.saturating_sub(1)) {
                    self.lost_request(run);
                }
                (run, last.is_some())
            }
            Change::Commit { run, after, previous, records, summary, finished, .. } => {
                let follows =
                    self.tables.head(run)?.is_some_and(|head| (head.seq, head.last) == (*after, *previous));
                let seq = after.saturating_add(records.len() as u64);
                let summary = if *finished { Some(summary.clone()) } else { None };
                self.runs.insert(run.clone(), LastKnown { at, seq, summary, is_cut: !follows });
                (run, follows)
            }
            Change::Cell { key, version, .. } => {
                self.cells.insert(key.clone(), *version);
                return Ok(true);
            }
            Change::Prune { run, .. } => {
                self.runs.remove(run);
                return Ok(true);
            }
            Change::Counters { .. } => return Ok(true),
        };
        if !follows && !self.has_gaps {
            self.inconsistencies
                .push((at, format!("this entry of run {run} does not follow from those before it")));
            self.gap(at, at);
        }
        if !follows && !self.tables.is_taken(run)? {
            let unknown = LastKnown { at: NOWHERE, seq: 1, summary: None, is_cut: true };
            self.runs.entry(run.clone()).or_insert(unknown);
        }
        Ok(follows)
    }

    fn lost_request(&mut self, run: &str) {
        let note =
            format!("a request that an operator sent to run {run} is lost, unless the run had read it");
        self.notes.push(note);
    }

    /// Uses the saved index to find, and where possible restore, what the gaps before its checkpoint have
    /// lost.
    fn merge_index(&mut self, saved_index: &Tables, checkpoint: Checkpoint) -> Result<()> {
        let mut changes = vec![saved_index.counters()];
        for run in saved_index.runs(&Query::default())? {
            let (theirs, ours) = (saved_index.known(&run)?, self.tables.head(&run)?);
            if self.tables.pruned(&run)?.is_some() {
                continue;
            }
            if ours.as_ref().is_some_and(|ours| ours.last_message < theirs.last_message) {
                self.lost_request(&run);
            }
            let is_behind = |ours: &LastKnown| ours.seq < theirs.seq || ours.is_cut && ours.seq == theirs.seq;
            if self.runs.get(&run).is_none_or(is_behind) {
                let summary = theirs.finished.then_some(theirs.summary);
                self.runs
                    .insert(run, LastKnown { at: checkpoint.at, seq: theirs.seq, summary, is_cut: true });
            }
        }
        for Pruned { run, token } in saved_index.all_pruned()? {
            if self.tables.pruned(&run)?.is_none() {
                self.runs.remove(&run);
                changes.push(Change::Prune { run, token });
            }
        }
        for Cell { key, version, value } in saved_index.cells("")? {
            // The index does not have a blob's value, so a blob that the log has lost stays lost.
            if !key.starts_with(BLOBS) && self.cells.get(&key).is_none_or(|seen| *seen < version) {
                changes.push(Change::Cell { key, version, value: Some(value) });
            }
        }
        for Cell { key, version, .. } in self.tables.cells("")? {
            if version <= saved_index.progress.last_cell_version && saved_index.cell(&key)?.is_none() {
                changes.push(Change::Cell { key, version, value: None });
            }
        }
        changes.into_iter().try_for_each(|change| self.add(change))
    }

    /// Adds a change that is not a commit, and so needs no position in the log.
    fn add(&mut self, change: Change) -> Result<()> {
        self.entry(Extent { at: NOWHERE, bytes: 0 }, LogEntry { origin: None, changes: vec![change] })
    }

    fn finish(mut self, findings: &mut Findings) -> Result<()> {
        for (run, LastKnown { at, seq, summary, is_cut }) in std::mem::take(&mut self.runs) {
            let is_exact = self.uncovered_gap.is_none_or(|uncovered_gap| uncovered_gap <= at);
            if !is_cut && (is_exact || summary.is_some()) {
                continue;
            }
            let has_lost_all = |head: &Head| head.trimmed > 0 && head.last.is_none();
            let kept = self.tables.head(&run)?.filter(|head| !has_lost_all(head)).map(|head| head.seq);
            if kept.is_none() {
                self.add(Change::Prune { run: run.clone(), token: 0 })?;
            }
            let kept = kept.unwrap_or(0);
            let had = seq.max(kept);
            findings.losses.push(Loss { run: RunId(run), kept, had, is_exact, final_summary: summary });
        }
        findings.notes.append(&mut self.notes);
        if self.uncovered_gap.is_some() {
            findings.notes.push(
                "the index does not cover the damage, so what was written only there is unknown: a whole run, \
                 a request, a rollback of a run that had ended, or a change to what a group or a sync owns"
                    .into(),
            );
        }
        self.copy.map_or(Ok(()), |copy| copy.finish(self.tables.counters()))
    }
}
