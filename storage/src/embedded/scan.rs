//! Reads everything readable in a log. The scan continues past damage and changes nothing.

use std::path::PathBuf;

use super::disk::Disk;
use super::entry::LogEntry;
use super::findings::{Damage, Findings};
use super::frame::{
    self, Checkpoint, ENTRY_PREFIX_BYTES, Extent, HEADER_BYTES, Header, HeaderKind, SaltMask,
};
use super::limits::{BLOCK_BYTES, SEGMENT_BYTES};
use super::manifest::{self, LogSegment, ManifestError};
use super::position::Position;
use super::volume::Access;
use crate::Error;

/// What a scan finds, in the order of the log.
pub enum ScanItem {
    Entry(Extent, LogEntry),
    /// The end of an intact frame.
    Frame(Checkpoint),
    /// Entries may be missing from `at` on. `frame` is the start of the damaged frame.
    Gap {
        frame: Position,
        at: Position,
    },
}

pub type Visit<'a> = &'a mut dyn FnMut(ScanItem) -> Result<(), Error>;

pub struct Scan<'a> {
    disk: &'a Disk,
    findings: &'a mut Findings,
    salt_mask: Option<SaltMask>,
    /// The expected segments, each with its minimum length.
    segments: Vec<LogSegment>,
    /// Whether the manifest is missing or incomplete, so that later segments may have been lost without a
    /// trace.
    is_open_ended: bool,
    /// The file and offset of a bad seal. It counts as damage only if a later seal proves that it was synced.
    unsealed: Option<(PathBuf, u64)>,
}

impl<'a> Scan<'a> {
    /// Finds the segments, with or without the manifest.
    pub fn new(disk: &'a Disk, findings: &'a mut Findings) -> Result<Scan<'a>, Error> {
        let path = manifest::path(&disk.dir);
        let parsed = disk.read(&path)?.map(|bytes| manifest::parse(&bytes));
        let (salt_mask, mut segments, problem) = match parsed {
            Some(Ok((salt, segments))) => {
                (Some(SaltMask::of(salt)), segments, "it does not list the newest segments")
            }
            Some(Err(newer @ ManifestError::Newer(_))) => return Err(newer.error(&disk.dir)),
            Some(Err(ManifestError::Damaged)) => (None, Vec::new(), "it fails its checksum"),
            None => (None, Vec::new(), "it is missing"),
        };
        let (listed, newest) = (segments.len(), segments.last().map(|last| last.number));
        for file in LogSegment::present(disk)? {
            if !file.is_draft && file.length > 0 && Some(file.number) > newest {
                // A gap in the numbers is represented by its first missing segment.
                let expected = segments.last().map(|last| last.number + 1).filter(|next| *next < file.number);
                let numbers = expected.into_iter().chain([file.number]);
                segments.extend(numbers.map(|number| LogSegment { number, length: 0, is_draft: false }));
            }
        }
        let is_open_ended = segments.len() > listed || salt_mask.is_none() && disk.length(&path)?.is_some();
        let mut scan = Scan { disk, findings, salt_mask, segments, is_open_ended, unsealed: None };
        if is_open_ended {
            scan.damage(path, None, problem);
        }
        Ok(scan)
    }

    /// The position at which the log starts, or `None` if there are no segments.
    pub fn start(&self) -> Option<Position> {
        self.segments.first().map(|first| Position { segment: first.number, offset: 0 })
    }

    /// Passes every item to `visit`, and returns the position at which the log ends.
    pub fn run(mut self, visit: Visit) -> Result<Position, Error> {
        let mut end = Position { segment: 1, offset: 0 };
        let mut segments = std::mem::take(&mut self.segments).into_iter().peekable();
        while let Some(segment) = segments.next() {
            let (start, is_last) =
                (Position { segment: segment.number, offset: 0 }, segments.peek().is_none());
            end = start;
            let Some((path, bytes)) = self.read(segment)? else {
                self.damage(segment.path(&self.disk.dir), None, "the segment is missing");
                visit(ScanItem::Gap { frame: start, at: start })?;
                continue;
            };
            end = start.plus(bytes.len() as u64);
            self.findings.segments += 1;
            self.findings.bytes += end.offset;
            self.salt_mask = self.salt_mask.or_else(|| recover_salt_mask(&bytes, start));
            let synced = if is_last { segment.length } else { u64::MAX };
            let content = SegmentBytes { path: path.clone(), start, bytes, salt_mask: self.salt_mask };
            let written = self.frames(&content, synced, visit)?;

            let is_short = end.offset < segment.length;
            if is_short {
                let problem = format!("it ends here, and should have {} bytes", segment.length);
                self.damage(path, Some(end.offset), &problem);
            }
            // A new segment is started only when the last one is full, so only a full segment can have a lost
            // successor.
            if is_short || is_last && self.is_open_ended && written >= SEGMENT_BYTES {
                visit(ScanItem::Gap { frame: end, at: end })?;
            }
        }
        Ok(end)
    }

    /// A segment's file, with zeros for the blocks that the disk cannot read.
    fn read(&mut self, segment: LogSegment) -> Result<Option<(PathBuf, Vec<u8>)>, Error> {
        for is_draft in [false, true] {
            let path = LogSegment { is_draft, ..segment }.path(&self.disk.dir);
            let Some(length) = self.disk.length(&path)? else { continue };
            let file = self.disk.open(path.clone(), Access::Read)?;
            let bytes = file.read(0, length).unwrap_or_else(|error| {
                self.findings.notes.push(error.to_string());
                let block = |at: u64| {
                    let size = BLOCK_BYTES.min(length - at);
                    file.read(at, size).unwrap_or_else(|_| vec![0; size as usize])
                };
                (0..length).step_by(BLOCK_BYTES as usize).flat_map(block).collect()
            });
            return Ok(Some((path, bytes)));
        }
        Ok(None)
    }

    /// Scans the frames of one segment, and returns its length without padding. A bad frame before the offset
    /// `synced` cannot be a torn write.
    fn frames(&mut self, content: &SegmentBytes, synced: u64, visit: Visit) -> Result<u64, Error> {
        let (mut offset, length) = (0, content.bytes.len() as u64);
        while offset < length {
            if let Some((header, entries)) = content.frame(offset) {
                entries.into_iter().try_for_each(|(extent, entry)| visit(ScanItem::Entry(extent, entry)))?;
                let at = content.start.plus(offset);
                visit(ScanItem::Frame(Checkpoint { at, checksum: header.checksum }))?;
                offset += HEADER_BYTES + header.length;
                self.seal(content, offset, content.header(offset, HeaderKind::Seal) == Some(header));
                offset += HEADER_BYTES;
                continue;
            }
            let kinds = [HeaderKind::Seal, HeaderKind::Frame];
            let kind_at = |at| kinds.into_iter().find(|&kind| content.header(at, kind).is_some());
            let next = (offset + 1..length).find_map(|at| Some((at, kind_at(at)?)));
            // A frame that passes its checksum was written whole, even if its entries cannot be read.
            let may_be_torn = next.is_none() && offset >= synced && content.body(offset).is_none();
            if may_be_torn && content.salt_mask.is_some() {
                let (path, bytes) =
                    (content.path.display(), frame::without_padding(&content.bytes[offset as usize..]).len());
                let note = || format!("{path} ends in {bytes} bytes of a write that was never finished");
                self.findings.notes.extend((bytes > 0).then(note));
                return Ok(offset + bytes as u64);
            }
            let (end, kind) = next.unwrap_or((length, HeaderKind::Frame));
            let problem = format!("the {} bytes from here on are not a whole frame", end - offset);
            self.damage(content.path.clone(), Some(offset), &problem);
            content.recover_entries(offset, end, visit)?;
            offset = if kind == HeaderKind::Seal { end + HEADER_BYTES } else { end };
        }
        Ok(length)
    }

    fn seal(&mut self, content: &SegmentBytes, offset: u64, is_good: bool) {
        // A power cut can spoil the seals of the last two frames, but nothing before them.
        if !is_good {
            self.unsealed = Some((content.path.clone(), offset));
        } else if let Some((file, offset)) = self.unsealed.take() {
            let problem = "a frame's seal is damaged, which loses nothing".into();
            self.findings.damage.push(Damage { file, offset: Some(offset), problem, is_repairable: true });
        }
    }

    fn damage(&mut self, file: PathBuf, offset: Option<u64>, problem: &str) {
        self.findings.damage.push(Damage { file, offset, problem: problem.into(), is_repairable: false });
    }
}

/// Recovers the salt mask by finding a frame whose header and seal imply the same mask.
fn recover_salt_mask(bytes: &[u8], start: Position) -> Option<SaltMask> {
    let header =
        |offset: u64, kind| Header::unsalted(bytes.get(offset as usize..)?, kind, start.plus(offset));
    (0..bytes.len() as u64).find_map(|offset| {
        let frame = header(offset, HeaderKind::Frame)?;
        let seal = header((offset + HEADER_BYTES).checked_add(frame.0.length)?, HeaderKind::Seal)?;
        (frame == seal).then_some(frame.1)
    })
}

/// One segment's bytes.
struct SegmentBytes {
    path: PathBuf,
    start: Position,
    bytes: Vec<u8>,
    salt_mask: Option<SaltMask>,
}

impl SegmentBytes {
    fn header(&self, offset: u64, kind: HeaderKind) -> Option<Header> {
        let (header, salt_mask) =
            Header::unsalted(self.bytes.get(offset as usize..)?, kind, self.start.plus(offset))?;
        (Some(salt_mask) == self.salt_mask).then_some(header)
    }

    /// The frame at this offset, if it passes its checksum.
    fn body(&self, offset: u64) -> Option<(Header, &[u8])> {
        let header = self.header(offset, HeaderKind::Frame)?;
        let body = self.bytes.get((offset + HEADER_BYTES) as usize..)?.get(..header.length as usize)?;
        (Header::of(body) == header).then_some((header, body))
    }

    fn frame(&self, offset: u64) -> Option<(Header, Vec<(Extent, LogEntry)>)> {
        let (header, body) = self.body(offset)?;
        let (entries, taken) = frame::entries(body, self.start.plus(offset + HEADER_BYTES));
        (taken == header.length).then_some((header, entries))
    }

    fn entries(&self, from: u64, end: u64) -> (Vec<(Extent, LogEntry)>, u64) {
        let (entries, taken) =
            frame::entries(&self.bytes[from as usize..end as usize], self.start.plus(from));
        (entries, from + taken)
    }

    /// Recovers the intact entries of a damaged frame. An entry's checksum does not cover its position. So an
    /// entry is trusted only if an unbroken series of entries connects it to a good header or a good seal.
    fn recover_entries(&self, frame: u64, end: u64, visit: Visit) -> Result<(), Error> {
        let (body, seal) = (end.min(frame + HEADER_BYTES), self.header(end, HeaderKind::Seal));
        let is_one_frame = seal.is_some_and(|seal| seal.length == end - body);
        let has_header = is_one_frame || self.header(frame, HeaderKind::Frame).is_some();
        let (first, broken) = if has_header { self.entries(body, end) } else { (Vec::new(), frame) };
        first.into_iter().try_for_each(|(extent, entry)| visit(ScanItem::Entry(extent, entry)))?;
        if is_one_frame && broken == end {
            return Ok(());
        }
        visit(ScanItem::Gap { frame: self.start.plus(frame), at: self.start.plus(broken) })?;
        if seal.is_none() {
            return Ok(());
        }

        // Every entry is a MessagePack map of one or two fields.
        let may_start =
            |at: &u64| matches!(self.bytes.get((at + ENTRY_PREFIX_BYTES) as usize), Some(0x81 | 0x82));
        let rest =
            (broken + 1..end).filter(may_start).map(|at| self.entries(at, end)).find(|(_, to)| *to == end);
        let rest = rest.map(|(entries, _)| entries).unwrap_or_default();
        rest.into_iter().try_for_each(|(extent, entry)| visit(ScanItem::Entry(extent, entry)))
    }
}
