//! Logs and snapshots as the bytes that a real store holds.

use std::{cell::RefCell, rc::Rc};

use rollbook_engine::{
    Core, Entry, Moment, Workflow,
    internal::{CoreExt, decode_entry, encode_entry},
};
use rollbook_simulator::{LogBackend, Rng};
use rollbook_workflows::run::{Event, Run};

/// How often a commit is followed by a snapshot.
const SNAPSHOTS: f64 = 0.015;

#[derive(Clone)]
pub struct Encoded(pub Rc<RefCell<Disk>>);

pub struct Disk {
    pub runs: Vec<Stored>,
    /// What the last load had to read.
    pub bytes_loaded: usize,
    pub snapshots_loaded: u64,
    rng: Rng,
}

#[derive(Default, Clone, PartialEq, Debug)]
pub struct Stored {
    records: Vec<Vec<u8>>,
    snapshot: Option<Vec<u8>>,
}

impl Encoded {
    pub fn new(seed: u64) -> Self {
        let disk = Disk { runs: Vec::new(), bytes_loaded: 0, snapshots_loaded: 0, rng: Rng::new(seed) };
        Self(Rc::new(RefCell::new(disk)))
    }

    /// Checks that the whole log leads to this state.
    pub fn check_replay(&self, run: usize, live: &Core<Run>) -> Result<(), String> {
        let (replayed, _) = self.0.borrow().runs[run].load(None)?;
        agree("replayed", &replayed, live, &snapshot_of(live))
    }
}

impl Stored {
    /// The run, and the bytes that it took.
    fn load(&self, snapshot: Option<&[u8]>) -> Result<(Core<Run>, usize), String> {
        let entry =
            |seq: u64| decode_entry(seq, &self.records[seq as usize - 1]).map_err(|it| it.to_string());
        let (mut core, mut bytes) = match snapshot {
            Some(snapshot) => (Core::restore(snapshot).ok_or("a snapshot cannot be read")?, snapshot.len()),
            None => (Core::begin(&entry(1)?).map_err(|error| error.to_string())?, self.records[0].len()),
        };
        for seq in core.head() + 1..=self.records.len() as u64 {
            core.replay(&entry(seq)?).map_err(|error| error.to_string())?;
            bytes += self.records[seq as usize - 1].len();
        }
        Ok((core, bytes))
    }
}

fn snapshot_of(core: &Core<Run>) -> Vec<u8> {
    let mut snapshot = Vec::new();
    core.snapshot(&mut snapshot).unwrap();
    snapshot
}

/// A snapshot leaves out what is worked out from the rest, so what the two say of themselves is compared too.
fn agree(what: &str, other: &Core<Run>, live: &Core<Run>, snapshot: &[u8]) -> Result<(), String> {
    let status = |core| format!("{:?}", Run::status(core, None, true, live.time()));
    if snapshot_of(other) != snapshot || status(other) != status(live) {
        return Err(format!("{what} state is\n{:?}\nand live state is\n{:?}", other.state(), live.state()));
    }
    Ok(())
}

impl LogBackend for Encoded {
    fn write(
        &mut self,
        run: usize,
        entries: &[Entry<Event>],
        live: &Core<Run>,
        rested: Option<Moment>,
    ) -> Result<(), String> {
        let Disk { runs, rng, .. } = &mut *self.0.borrow_mut();
        runs.resize_with(runs.len().max(run + 1), Stored::default);
        runs[run].records.extend(entries.iter().map(|entry| encode_entry(entry).unwrap()));
        if !rng.chance(SNAPSHOTS) {
            return Ok(());
        }
        let snapshot = snapshot_of(live);
        let restored = Core::<Run>::restore(&snapshot).ok_or("a snapshot cannot be read")?;
        agree("restored", &restored, live, &snapshot)?;
        runs[run].snapshot = Some(snapshot);
        let moment = rested.map(|moment| Moment { now: moment.now.max(live.time()), ..moment });
        match moment.and_then(|moment| restored.state().decide(moment)) {
            Some(decision) => Err(format!("live state has no move, and restored state has {decision:?}")),
            None => Ok(()),
        }
    }

    fn read(&mut self, run: usize) -> Result<Core<Run>, String> {
        let disk = &mut *self.0.borrow_mut();
        let stored = &disk.runs[run];
        let (core, bytes) = stored.load(stored.snapshot.as_deref())?;
        disk.snapshots_loaded += u64::from(stored.snapshot.is_some());
        disk.bytes_loaded = bytes;
        Ok(core)
    }
}
