//! The file that says which segments make up the log, and in which format.
//!
//! A prune writes its segments as drafts, which are ignored until the manifest lists them and are renamed
//! only afterwards. So an unlisted draft can always be deleted, whereas an unlisted segment that is newer
//! than the manifest is never deleted.

use std::path::{Path, PathBuf};

use super::disk::Disk;
use super::volume::Access;
use crate::Error;

/// Format 2 has the layout of format 1. Its number keeps out the releases that would ignore permits and freezes.
const FORMAT: u64 = 2;
const TITLE: &str = "rollbook store format ";

/// The advice that ends every error message about damage.
pub const REMEDY: &str = "run `rollbook store check`, or restore the store from a backup";

pub struct Manifest {
    pub disk: Disk,
    /// A random number in every frame header's checksum, so that no other bytes can pass for a frame of this
    /// store.
    pub salt: u64,
    /// The segments, oldest first. The list is never empty once the manifest is open.
    pub segments: Vec<LogSegment>,
    /// How much of the last segment was on disk when the manifest was written.
    pub synced_length: u64,
    /// True if the file on disk names an earlier format.
    pub is_outdated: bool,
    /// Whether this manifest belongs to a compaction and has not been saved yet.
    is_draft: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LogSegment {
    pub number: u64,
    /// The length is final for every segment but the last, whose length is that of its file.
    pub length: u64,
    pub is_draft: bool,
}

impl LogSegment {
    pub fn path(self, dir: &Path) -> PathBuf {
        dir.join(format!("log/{:08}.{}", self.number, if self.is_draft { "draft" } else { "log" }))
    }

    /// Lists the segment files on disk, oldest first.
    pub fn present(disk: &Disk) -> Result<Vec<Self>, Error> {
        let mut present = Vec::new();
        for name in disk.names(&disk.dir.join("log"))? {
            let Some((number, kind @ ("log" | "draft"))) = name.split_once('.') else { continue };
            let Ok(number) = number.parse::<u32>() else { continue };
            let segment = Self { number: number.into(), length: 0, is_draft: kind == "draft" };
            present.extend(disk.length(&segment.path(&disk.dir))?.map(|length| Self { length, ..segment }));
        }
        present.sort_by_key(|segment| (segment.number, segment.is_draft));
        Ok(present)
    }
}

/// Why a manifest could not be parsed.
#[derive(Debug, PartialEq, Eq)]
pub enum ManifestError {
    Newer(u64),
    Damaged,
}

impl ManifestError {
    pub fn error(&self, dir: &Path) -> Error {
        let path = path(dir);
        Error::Unusable(match self {
            Self::Newer(format) => format!(
                "{} is in format {format}, and this version of rollbook reads format {FORMAT}: use a newer rollbook",
                path.display()
            ),
            Self::Damaged => format!("{} is damaged: {REMEDY}", path.display()),
        })
    }
}

pub fn path(dir: &Path) -> PathBuf {
    dir.join("manifest")
}

/// Whether the folder has a store, even one that has lost its manifest.
pub fn has_store(disk: &Disk) -> Result<bool, Error> {
    Ok(disk.length(&path(&disk.dir))?.is_some()
        || LogSegment::present(disk)?.iter().any(|file| file.length > 0))
}

/// Parses a manifest into its salt and its segments, of which there is at least one.
pub fn parse(bytes: &[u8]) -> Result<(u64, Vec<LogSegment>), ManifestError> {
    let text = String::from_utf8_lossy(bytes);
    // A later format may change everything except the first line.
    match text.lines().next().and_then(|line| line.strip_prefix(TITLE)?.parse::<u64>().ok()) {
        Some(format) if format > FORMAT => Err(ManifestError::Newer(format)),
        Some(1..) => parse_lines(&text).ok_or(ManifestError::Damaged),
        _ => Err(ManifestError::Damaged),
    }
}

fn parse_lines(text: &str) -> Option<(u64, Vec<LogSegment>)> {
    let (body, checksum) = text.rsplit_once("checksum ")?;
    if checksum != format!("{}\n", crc32fast::hash(body.as_bytes())) {
        return None;
    }
    let mut lines = body.lines().skip(1);
    let salt = lines.next()?.strip_prefix("salt ")?.parse().ok()?;
    let mut segments: Vec<LogSegment> = Vec::new();
    for line in lines {
        let (number, length) = line.strip_prefix("segment ")?.split_once(' ')?;
        let (number, length) = (number.parse::<u32>().ok()?.into(), length.parse().ok()?);
        if segments.last().is_some_and(|last| last.number >= number) {
            return None;
        }
        segments.push(LogSegment { number, length, is_draft: false });
    }
    if segments.is_empty() { None } else { Some((salt, segments)) }
}

impl Manifest {
    /// Reads the manifest and checks it against the segment files. An empty folder gets a new log.
    /// On a read-only disk, whatever a crash or a prune has left behind stays where it is.
    pub fn open(disk: &Disk) -> Result<Self, Error> {
        let path = path(&disk.dir);
        let bytes = disk.read(&path)?;
        let is_outdated =
            bytes.as_ref().is_some_and(|it| !it.starts_with(format!("{TITLE}{FORMAT}\n").as_bytes()));
        let (salt, segments) = match bytes {
            Some(bytes) => parse(&bytes).map_err(|unreadable| unreadable.error(&disk.dir))?,
            None => (rand::random(), Vec::new()),
        };
        let synced_length = segments.last().map_or(0, |last| last.length);
        let mut manifest =
            Self { disk: disk.clone(), salt, segments, synced_length, is_outdated, is_draft: false };
        let present = LogSegment::present(disk)?;
        manifest.match_files(&present)?;
        if manifest.segments.is_empty() {
            disk.sync_name(&disk.dir)?;
            disk.create_folder(&disk.dir.join("log"))?;
            disk.sync_name(&disk.dir.join("log"))?;
            manifest.add_segment(1)?;
        } else if !disk.is_read_only() && (manifest.last().length == 0 || present != manifest.segments) {
            // The process that wrote this manifest may have been killed before it synced the folder.
            disk.sync_name(&path)?;
            manifest.remove_stale_segments().unwrap_or_else(|error| tracing::warn!("{error}"));
        }
        Ok(manifest)
    }

    /// The manifest of an empty log that is to replace this one.
    pub fn draft(&self) -> Result<Self, Error> {
        let (disk, salt) = (self.disk.clone(), self.salt);
        let mut draft =
            Self { disk, salt, segments: Vec::new(), synced_length: 0, is_outdated: false, is_draft: true };
        draft.add_segment(self.last().number + 1)?;
        Ok(draft)
    }

    pub fn path_of(&self, number: u64) -> PathBuf {
        self.segment(number).unwrap_or(LogSegment { number, length: 0, is_draft: false }).path(&self.disk.dir)
    }

    pub fn segment(&self, number: u64) -> Option<LogSegment> {
        self.segments.binary_search_by_key(&number, |segment| segment.number).ok().map(|at| self.segments[at])
    }

    pub fn last(&self) -> LogSegment {
        self.segments[self.segments.len() - 1]
    }

    pub fn set_last_length(&mut self, length: u64) {
        if let Some(last) = self.segments.last_mut() {
            last.length = length;
        }
    }

    /// Starts an empty segment. The file is synced before the manifest lists it, and listed before it is
    /// written to.
    pub fn add_segment(&mut self, number: u64) -> Result<(), Error> {
        let (disk, segment) = (&self.disk, LogSegment { number, length: 0, is_draft: self.is_draft });
        // A leftover with the same number could later be taken for this segment.
        disk.remove(&LogSegment { is_draft: !self.is_draft, ..segment }.path(&disk.dir))?;
        disk.open(segment.path(&disk.dir), Access::Create)?.sync()?;
        disk.sync_name(&segment.path(&disk.dir))?;
        self.segments.push(segment);
        if self.is_draft { Ok(()) } else { self.save().inspect_err(|_| _ = self.segments.pop()) }
    }

    /// Makes this the store's manifest. Every byte of its segments must be on disk.
    pub fn save(&mut self) -> Result<(), Error> {
        let mut text = format!("{TITLE}{FORMAT}\nsalt {}\n", self.salt);
        for LogSegment { number, length, .. } in &self.segments {
            text += &format!("segment {number} {length}\n");
        }
        text += &format!("checksum {}\n", crc32fast::hash(text.as_bytes()));
        self.disk.replace(&path(&self.disk.dir), text.as_bytes())?;
        self.synced_length = self.last().length;
        self.is_draft = false;
        self.is_outdated = false;
        Ok(())
    }

    /// Deletes the segments that a prune has replaced or abandoned, and gives listed drafts their final
    /// names. The manifest must be durable first.
    pub fn remove_stale_segments(&mut self) -> Result<(), Error> {
        let (disk, first) = (self.disk.clone(), self.segments[0].number);
        for file in LogSegment::present(&disk)? {
            let is_listed = self.segment(file.number).is_some_and(|listed| listed.is_draft == file.is_draft);
            if !is_listed && (file.is_draft || file.number < first || file.length == 0) {
                disk.remove(&file.path(&disk.dir))?;
            }
        }
        for segment in self.segments.iter_mut().filter(|segment| segment.is_draft) {
            let named = LogSegment { is_draft: false, ..*segment };
            disk.rename(&segment.path(&disk.dir), &named.path(&disk.dir))?;
            *segment = named;
        }
        Ok(())
    }

    fn match_files(&mut self, present: &[LogSegment]) -> Result<(), Error> {
        let refuse = |problem: String| Err(Error::Unusable(format!("{problem}: {REMEDY}")));
        let (dir, newest) = (&self.disk.dir, self.segments.last().map(|last| last.number));

        // A crash in `add_segment` leaves an unlisted file, but only an empty one.
        let is_stray = |file: &&LogSegment| {
            file.length > 0 && newest.is_none_or(|newest| file.number > newest && !file.is_draft)
        };
        if let Some(file) = present.iter().find(is_stray) {
            let state = if newest.is_some() { "does not list it" } else { "is missing" };
            let (file, manifest) = (file.path(dir), path(dir));
            return refuse(format!("{} holds runs, but {} {state}", file.display(), manifest.display()));
        }
        for listed in &mut self.segments {
            let Some(&file) = present.iter().find(|file| file.number == listed.number) else {
                return refuse(format!("the log segment {} is missing", listed.path(dir).display()));
            };
            if file.length < listed.length || file.length > listed.length && Some(file.number) != newest {
                let (path, actual, length) = (file.path(dir), file.length, listed.length);
                return refuse(format!("{} has {actual} bytes and should have {length}", path.display()));
            }
            *listed = file;
        }
        Ok(())
    }
}
