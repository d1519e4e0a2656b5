//! Works out which data a damaged log has lost, and copies what is left.
//!
//! A run's commits are numbered, so a later commit shows what a gap has lost. For a run with no later commit,
//! only the index can tell. If the index does not cover the gap, every unfinished run may have lost its last
//! records.

use std::collections::{BTreeMap, HashMap};

use super::copy::Copy;
use super::disk::Disk;
use super::entry::{Change, Entry};
use super::fault::Fault;
use super::findings::{Damage, Findings, Loss};
use super::frame::{Extent, Mark};
use super::manifest::Segment;
use super::position::Position;
use super::scan::{Found, Scan};
use super::tables::{Pruned, Tables};
use crate::{Bytes, Cell, Error, Query, RunId};

/// A position before the start of any log.
const NOWHERE: Position = Position { segment: 0, offset: 0 };

/// Reads the log on `disk`, compares it with `saved_index`, and adds every intact change to `copy`.
pub fn survey(disk: &Disk, witness: Option<Tables>, copy: Option<&mut Copy>) -> Result<Findings, Error> {
    let mut findings = Findings::default();
    let scan = Scan::new(disk, &mut findings)?;
    // An index from before the last prune describes a different log, and is ignored.
    let witness = witness.and_then(|tables| Some((tables.progress.mark?, tables)));
    let witness = witness.filter(|(mark, _)| Some(mark.at) >= scan.start());
    let mut survey = Survey {
        tables: Tables::empty(),
        copy,
        mark: witness.as_ref().map(|(mark, _)| *mark),
        has_gaps: false,
        blind: None,
        runs: BTreeMap::new(),
        cells: HashMap::new(),
        breaks: Vec::new(),
        notes: Vec::new(),
    };
    let mut agrees = None;
    let end = scan.run(&mut |found| {
        match found {
            Found::Entry(extent, entry) => survey.entry(extent, entry)?,
            Found::Gap { frame, at } => survey.gap(frame, at),
            Found::Frame(mark) => {
                if let Some((_, witness)) = witness.as_ref().filter(|(last, _)| *last == mark) {
                    agrees = Some(survey.has_gaps || survey.tables.agrees_with(witness));
                }
            }
        }
        Ok(())
    })?;

    if witness.is_some() && agrees.is_none() && findings.is_usable() {
        survey.breaks.push((end, "the index knows of commits that the log does not have".into()));
    }
    for (at, problem) in survey.breaks.drain(..) {
        let file = Segment { number: at.segment, length: 0, is_draft: false }.path(&disk.dir);
        findings.damage.push(Damage { file, offset: Some(at.offset), problem, is_mendable: false });
    }
    match witness {
        Some(_) if agrees == Some(false) => findings.index = Some("disagrees with the log".into()),
        Some((mark, witness)) if !findings.is_usable() => survey.hear(&witness, mark)?,
        _ => {}
    }
    survey.conclude(&mut findings)?;
    Ok(findings)
}

/// The last known state of a run, even if some of its earlier records are missing.
struct Latest {
    at: Position,
    seq: u64,
    /// The run's summary, if the run was finished.
    summary: Option<Bytes>,
    is_cut: bool,
}

struct Survey<'a> {
    /// The tables that result from all intact changes.
    tables: Tables,
    copy: Option<&'a mut Copy>,
    /// The last frame that the index includes.
    mark: Option<Mark>,
    has_gaps: bool,
    /// The last gap that the index does not cover.
    blind: Option<Position>,
    runs: BTreeMap<String, Latest>,
    /// The version of each cell's last change, which may be its removal.
    cells: HashMap<String, u64>,
    /// Inconsistencies between entries whose frames are intact.
    breaks: Vec<(Position, String)>,
    notes: Vec<String>,
}

impl Survey<'_> {
    fn gap(&mut self, frame: Position, at: Position) {
        self.has_gaps = true;
        if self.mark.is_none_or(|mark| frame > mark.at) {
            self.blind = Some(at);
        }
    }

    fn entry(&mut self, extent: Extent, entry: Entry) -> Result<(), Fault> {
        let mut whole = Vec::new();
        for change in entry.changes {
            if self.admit(extent.at, &change)? {
                if self.copy.is_some() {
                    whole.push(change.clone());
                }
                self.tables.apply(extent, Entry { origin: None, changes: vec![change] })?;
            }
        }
        self.tables.index.keep();
        self.copy.as_mut().map_or(Ok(()), |copy| copy.add(whole))
    }

    /// Notes what a change reveals about its run, and returns whether it is consistent with the changes kept
    /// so far.
    fn admit(&mut self, at: Position, change: &Change) -> Result<bool, Fault> {
        let (run, follows) = match change {
            Change::Create { run, .. } => (run, !self.tables.is_taken(run)?),
            Change::Lease { run, .. } => (run, self.tables.head(run)?.is_some()),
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
                self.runs.insert(run.clone(), Latest { at, seq, summary, is_cut: !follows });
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
            self.breaks.push((at, format!("this entry of run {run} does not follow from those before it")));
            self.gap(at, at);
        }
        if !follows && !self.tables.is_taken(run)? {
            let unknown = Latest { at: NOWHERE, seq: 1, summary: None, is_cut: true };
            self.runs.entry(run.clone()).or_insert(unknown);
        }
        Ok(follows)
    }

    fn lost_request(&mut self, run: &str) {
        self.notes.push(format!(
            "a request that an operator sent to run {run} is lost, unless the run had read it"
        ));
    }

    /// Uses the saved index to find, and where possible restore, what the gaps before its checkpoint have
    /// lost.
    fn hear(&mut self, witness: &Tables, mark: Mark) -> Result<(), Fault> {
        let mut changes = vec![witness.counters()];
        for run in witness.runs(&Query::default())? {
            let (theirs, ours) = (witness.known(&run)?, self.tables.head(&run)?);
            if self.tables.pruned(&run)?.is_some() {
                continue;
            }
            if ours.as_ref().is_some_and(|ours| ours.last_message < theirs.last_message) {
                self.lost_request(&run);
            }
            let is_behind = |ours: &Latest| ours.seq < theirs.seq || ours.is_cut && ours.seq == theirs.seq;
            if self.runs.get(&run).is_none_or(is_behind) {
                let summary = theirs.finished.then_some(theirs.summary);
                self.runs.insert(run, Latest { at: mark.at, seq: theirs.seq, summary, is_cut: true });
            }
        }
        for Pruned { run, token } in witness.all_pruned()? {
            if self.tables.pruned(&run)?.is_none() {
                self.runs.remove(&run);
                changes.push(Change::Prune { run, token });
            }
        }
        for Cell { key, version, value } in witness.cells("")? {
            if self.cells.get(&key).is_none_or(|seen| *seen < version) {
                changes.push(Change::Cell { key, version, value: Some(value) });
            }
        }
        for Cell { key, version, .. } in self.tables.cells("")? {
            if version <= witness.progress.last_cell_version && witness.cell(&key)?.is_none() {
                changes.push(Change::Cell { key, version, value: None });
            }
        }
        changes.into_iter().try_for_each(|change| self.add(change))
    }

    /// Adds a change that is not a commit, and so needs no position in the log.
    fn add(&mut self, change: Change) -> Result<(), Fault> {
        self.entry(Extent { at: NOWHERE, bytes: 0 }, Entry { origin: None, changes: vec![change] })
    }

    fn conclude(mut self, findings: &mut Findings) -> Result<(), Fault> {
        for (run, Latest { at, seq, summary, is_cut }) in std::mem::take(&mut self.runs) {
            let is_exact = self.blind.is_none_or(|blind| blind <= at);
            if !is_cut && (is_exact || summary.is_some()) {
                continue;
            }
            let kept = self.tables.head(&run)?.map(|head| head.seq);
            if kept.is_none() {
                self.add(Change::Prune { run: run.clone(), token: 0 })?;
            }
            let kept = kept.unwrap_or(0);
            let had = seq.max(kept);
            findings.losses.push(Loss { run: RunId(run), kept, had, is_exact, final_summary: summary });
        }
        findings.notes.append(&mut self.notes);
        if self.blind.is_some() {
            findings.notes.push(
                "the index does not cover the damage, so what was written only there is unknown: a whole run, \
                 a request, a rollback of a run that had ended, or a change to what a group or a sync owns"
                    .into(),
            );
        }
        self.copy.map_or(Ok(()), |copy| copy.finish(self.tables.counters()))
    }
}
