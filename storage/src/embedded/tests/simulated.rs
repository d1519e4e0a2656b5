//! A disk in memory. At a power cut it keeps what was synced, and randomly keeps, drops or corrupts the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::embedded::volume::{Access, Volume, VolumeFile};

#[derive(Clone)]
pub struct Simulated(Arc<Mutex<Machine>>);

#[derive(Clone)]
pub struct Machine {
    random: SmallRng,
    files: Vec<File>,
    names: BTreeMap<PathBuf, Node>,
    synced_names: BTreeMap<PathBuf, Node>,
    /// Each of these reaches the disk atomically, and independently of the others.
    unsynced_names: Vec<Renaming>,
    /// How many changes and syncs there have been.
    pub steps: u64,
    pub bytes_read: u64,
    /// The step in the middle of which the process dies. Nothing works from then on.
    pub dies_at: Option<u64>,
    /// How many syncs work before one fails.
    pub good_syncs: Option<u64>,
    pub capacity: Option<usize>,
}

type Renaming = Vec<(PathBuf, Option<Node>)>;

#[derive(Clone, Copy, PartialEq)]
enum Node {
    Folder,
    File(usize),
}

#[derive(Clone, Default)]
struct File {
    cached: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Edit>,
}

#[derive(Clone)]
enum Edit {
    Write(usize, Vec<u8>),
    Truncate(usize),
}

impl Edit {
    fn apply(&self, content: &mut Vec<u8>) {
        match self {
            Self::Write(offset, bytes) => {
                content.resize(content.len().max(offset + bytes.len()), 0);
                content[*offset..offset + bytes.len()].copy_from_slice(bytes);
            }
            Self::Truncate(length) => content.resize(*length, 0),
        }
    }

    /// Any of a write's sectors may land. Where the file grows and one does not, there are zeros or rubbish.
    fn tear(&self, content: &mut Vec<u8>, random: &mut SmallRng) {
        match (self, random.random_range(0..4)) {
            (_, 0) => {}
            (Self::Write(offset, bytes), 2..) => {
                let (sector, is_rubbish) = (1 << random.random_range(2..8), random.random());
                let length = content.len().max(random.random_range(*offset..=offset + bytes.len()));
                content.resize_with(length, || if is_rubbish { random.random() } else { 0 });
                for (n, piece) in bytes.chunks(sector).enumerate().filter(|_| random.random_ratio(3, 4)) {
                    Self::Write(offset + n * sector, piece.to_vec()).apply(content);
                }
            }
            _ => self.apply(content),
        }
    }
}

fn rename(names: &mut BTreeMap<PathBuf, Node>, renaming: &Renaming) {
    for (path, node) in renaming {
        match node {
            Some(node) => names.insert(path.clone(), *node),
            None => names.remove(path),
        };
    }
}

impl Machine {
    pub fn is_dead(&self) -> bool {
        self.dies_at.is_some_and(|at| self.steps > at)
    }

    /// Starts a new process. Unsynced data stays in the cache, and stays unsynced.
    pub fn restart(&mut self) {
        self.dies_at = None;
    }

    pub fn cut_power(&mut self) {
        for file in &mut self.files {
            file.unsynced.drain(..).for_each(|edit| edit.tear(&mut file.synced, &mut self.random));
            file.cached.clone_from(&file.synced);
        }
        for renaming in self.unsynced_names.drain(..).filter(|_| self.random.random()) {
            rename(&mut self.synced_names, &renaming);
        }
        let folders = self.names.iter().filter(|(_, node)| **node == Node::Folder).map(|(path, _)| path);
        let lost: BTreeSet<_> = folders.filter(|path| !self.synced_names.contains_key(*path)).collect();
        self.synced_names.retain(|path, _| !lost.iter().any(|folder| path.starts_with(folder)));
        self.names = self.synced_names.clone();
        self.restart();
    }

    pub fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let content = |path: &PathBuf| Some((path.clone(), self.files[self.find(path).ok()?].cached.clone()));
        self.names.keys().filter_map(content).collect()
    }

    pub fn used(&self) -> usize {
        self.names
            .keys()
            .filter_map(|path| self.find(path).ok())
            .map(|file| self.files[file].cached.len())
            .sum()
    }

    /// Changes a file behind the store's back.
    pub fn spoil(&mut self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let file = self.find(path).unwrap();
        let file = &mut self.files[file];
        change(&mut file.cached);
        file.synced = file.cached.clone();
        file.unsynced.clear();
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        match self.names.get(path) {
            Some(Node::File(file)) => Ok(*file),
            _ => Err(ErrorKind::NotFound.into()),
        }
    }

    fn alive(&self) -> io::Result<()> {
        if self.is_dead() { Err(io::Error::other("the process is dead")) } else { Ok(()) }
    }

    /// If the process dies in this step, the work may or may not be done.
    fn step(&mut self, work: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        self.alive()?;
        self.steps += 1;
        if !self.is_dead() || self.random.random() {
            work(self)?;
        }
        self.alive()
    }

    fn edit(&mut self, file: usize, edit: Edit) {
        edit.apply(&mut self.files[file].cached);
        self.files[file].unsynced.push(edit);
    }

    fn name(&mut self, renaming: Renaming) {
        rename(&mut self.names, &renaming);
        self.unsynced_names.push(renaming);
    }

    fn try_sync(&mut self) -> io::Result<()> {
        let fails = self.good_syncs == Some(0);
        self.good_syncs = self.good_syncs.and_then(|left| left.checked_sub(1));
        if fails { Err(io::Error::other("the disk failed")) } else { Ok(()) }
    }

    fn room(&self) -> usize {
        self.capacity.map_or(usize::MAX, |capacity| capacity.saturating_sub(self.used()))
    }

    /// A new name may need a new block of its folder.
    fn room_for_name(&mut self) -> io::Result<()> {
        if self.room() == 0 && self.random.random() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

impl Simulated {
    pub fn new(seed: u64) -> Self {
        Self::of(Machine {
            random: SmallRng::seed_from_u64(seed),
            files: Vec::new(),
            names: BTreeMap::new(),
            synced_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            steps: 0,
            bytes_read: 0,
            dies_at: None,
            good_syncs: None,
            capacity: None,
        })
    }

    pub fn of(machine: Machine) -> Self {
        Self(Arc::new(Mutex::new(machine)))
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

impl Volume for Simulated {
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn VolumeFile>> {
        let mut machine = self.machine();
        if access == Access::Create {
            machine.step(|machine| {
                match machine.find(path) {
                    Ok(file) => machine.edit(file, Edit::Truncate(0)),
                    Err(_) => {
                        machine.room_for_name()?;
                        machine.name(vec![(path.into(), Some(Node::File(machine.files.len())))]);
                        machine.files.push(File::default());
                    }
                }
                Ok(())
            })?;
        }
        machine.alive()?;
        Ok(Box::new((self.clone(), machine.find(path)?)))
    }

    fn length(&self, path: &Path) -> io::Result<u64> {
        let machine = self.machine();
        Ok(machine.files[machine.find(path)?].cached.len() as u64)
    }

    fn names(&self, folder: &Path) -> io::Result<Vec<String>> {
        let machine = self.machine();
        let within = machine.names.keys().filter(|path| path.parent() == Some(folder));
        Ok(within.map(|path| path.file_name().unwrap().to_str().unwrap().to_owned()).collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.machine().step(|machine| {
            machine.room_for_name()?;
            machine.name(vec![(from.into(), None), (to.into(), Some(Node::File(machine.find(from)?)))]);
            Ok(())
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.machine().step(|machine| machine.find(path).map(|_| machine.name(vec![(path.into(), None)])))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.machine().step(|machine| {
            machine.name(vec![(path.into(), Some(Node::Folder))]);
            Ok(())
        })
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.machine().step(|machine| {
            machine.try_sync()?;
            for renaming in machine.unsynced_names.extract_if(.., |it| it[0].0.parent() == Some(path)) {
                rename(&mut machine.synced_names, &renaming);
            }
            Ok(())
        })
    }
}

impl VolumeFile for (Simulated, usize) {
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let mut machine = self.0.machine();
        machine.bytes_read += into.len() as u64;
        let bytes = machine.files[self.1].cached.get(offset as usize..offset as usize + into.len());
        into.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.machine().step(|machine| {
            let limit = machine.files[self.1].cached.len().saturating_add(machine.room());
            let fits = bytes.len().min(limit.saturating_sub(offset as usize));
            let written = if machine.is_dead() { machine.random.random_range(0..=fits) } else { fits };
            if written > 0 {
                machine.edit(self.1, Edit::Write(offset as usize, bytes[..written].to_vec()));
            }
            if fits < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
        })
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.0.machine().step(|machine| {
            machine.edit(self.1, Edit::Truncate(length as usize));
            Ok(())
        })
    }

    /// As on Linux, writes whose sync has failed count as clean: they can be read, and no later sync takes them.
    fn sync(&self) -> io::Result<()> {
        self.0.machine().step(|machine| {
            let outcome = machine.try_sync();
            let file = &mut machine.files[self.1];
            for edit in file.unsynced.drain(..) {
                match (&edit, &outcome) {
                    (Edit::Write(..), Err(_)) => edit.tear(&mut file.synced, &mut machine.random),
                    _ => edit.apply(&mut file.synced),
                }
            }
            outcome
        })
    }
}
