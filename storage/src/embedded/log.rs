//! The append-only log: replaying it, telling a torn tail from damage, and committing to it.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::frame::{self, ENTRY_PREFIX_BYTES, HEADER_BYTES, Header, Kind, Position};
use super::limits::SEGMENT_BYTES;
use super::manifest::Manifest;
use super::{codec, disk};
use crate::Error;

/// Names one frame. The checksum tells it from a frame at the same place in a log that was restored and went on.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    at: Position,
    checksum: u32,
}

/// Where an entry is, and how much of the log it takes.
#[derive(Clone, Copy)]
pub struct Extent {
    pub at: Position,
    pub bytes: u64,
}

/// Must be replayed to its end before anything is staged.
pub struct Log {
    manifest: Manifest,
    /// The segment last used.
    open: (u64, disk::File),
    /// Where the next frame is read or written.
    next: Position,
    mark: Option<Mark>,
    staged: Vec<u8>,
}

impl Log {
    pub fn open(dir: &Path) -> Result<Log, Error> {
        let manifest = Manifest::open(dir)?;
        let segment = manifest.segments[0].number;
        let open = (segment, disk::File::open(manifest.path_of(segment))?);
        Ok(Log { manifest, open, next: Position { segment, offset: 0 }, mark: None, staged: Vec::new() })
    }

    /// The last frame that was replayed or committed.
    pub fn mark(&self) -> Option<Mark> {
        self.mark
    }

    /// Makes replay start after `mark`. False if the log has no such frame.
    pub fn skip_past(&mut self, mark: Mark) -> Result<bool, Error> {
        match self.frame_at(mark.at)? {
            Some((header, body)) if header.checksum == mark.checksum => {
                self.pass(mark.at, header, &body)?;
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    /// The next frame's entries, which are on disk by the time they are returned.
    pub fn replay(&mut self) -> Result<Option<Vec<(Extent, Entry)>>, Error> {
        while self.next.offset >= self.length_of(self.next.segment) {
            let Some(later) = self.manifest.segments.iter().find(|s| s.number > self.next.segment) else {
                return Ok(None);
            };
            self.next = Position { segment: later.number, offset: 0 };
        }
        let start = self.next;
        let Some((header, body)) = self.frame_at(start)? else {
            self.cut_torn_tail()?;
            return Ok(None);
        };
        self.pass(start, header, &body)?;

        let (mut entries, mut offset) = (Vec::new(), 0);
        while offset < header.length {
            let (at, rest) = (start.plus(HEADER_BYTES + offset), &body[offset as usize..]);
            let bytes = frame::entry_span(rest).ok_or_else(|| self.damage(at))?;
            entries.push((Extent { at, bytes }, self.decode(at, rest)?));
            offset += bytes;
        }
        Ok(Some(entries))
    }

    pub fn entry_at(&mut self, at: Position) -> Result<Entry, Error> {
        let span =
            frame::entry_span(&self.bytes_at(at, ENTRY_PREFIX_BYTES)?).ok_or_else(|| self.damage(at))?;
        let bytes = self.bytes_at(at, span)?;
        self.decode(at, &bytes)
    }

    /// Adds an entry to the next commit. `None` if it is too long for the format.
    pub fn stage(&mut self, entry: &Entry) -> Option<Extent> {
        let before = self.staged.len() as u64;
        frame::push_entry(&mut self.staged, &codec::encode(entry))?;
        let at = self.next_frame().plus(HEADER_BYTES + before);
        Some(Extent { at, bytes: self.staged.len() as u64 - before })
    }

    /// Makes what is staged durable. After an error nothing more may be staged.
    pub fn commit(&mut self) -> Result<(), Error> {
        let body = std::mem::take(&mut self.staged);
        if body.is_empty() {
            return Ok(());
        }
        let at = self.next_frame();
        if at != self.next {
            // The manifest is about to record a length that includes the last seal.
            self.file(self.next.segment)?.sync()?;
            self.manifest.add_segment()?;
        }
        let header = Header::of(&body);
        self.write_sync_seal(at, header, &body)?;
        self.advance(at, header);
        Ok(())
    }

    fn next_frame(&self) -> Position {
        if self.next.offset < SEGMENT_BYTES {
            return self.next;
        }
        Position { segment: self.next.segment + 1, offset: 0 }
    }

    fn write_sync_seal(&mut self, at: Position, header: Header, body: &[u8]) -> Result<(), Error> {
        let (salt, seal_at) = (self.manifest.salt, at.plus(HEADER_BYTES + header.length));
        let file = self.file(at.segment)?;
        file.write(at.offset, &[&header.encode(Kind::Frame, salt, at), body].concat())?;
        file.sync()?;
        file.write(seal_at.offset, &header.encode(Kind::Seal, salt, seal_at))
    }

    /// Moves past a good frame. A seal proves that it was synced. Without one it is written again first,
    /// because the kernel forgets that pages are dirty once a sync of them has failed.
    fn pass(&mut self, at: Position, header: Header, body: &[u8]) -> Result<(), Error> {
        let seal_at = at.plus(HEADER_BYTES + header.length);
        let seal = self.bytes_at(seal_at, HEADER_BYTES)?;
        if Header::decode(&seal, Kind::Seal, self.manifest.salt, seal_at) != Some(header) {
            self.write_sync_seal(at, header, body)?;
        }
        self.advance(at, header);
        Ok(())
    }

    fn advance(&mut self, at: Position, header: Header) {
        self.mark = Some(Mark { at, checksum: header.checksum });
        self.next = at.plus(HEADER_BYTES + header.length + HEADER_BYTES);
        let last = self.manifest.last();
        if last.number == at.segment {
            self.manifest.set_last_length(last.length.max(self.next.offset));
        }
    }

    fn frame_at(&mut self, at: Position) -> Result<Option<(Header, Vec<u8>)>, Error> {
        let bytes = self.bytes_at(at, HEADER_BYTES)?;
        let Some(header) = Header::decode(&bytes, Kind::Frame, self.manifest.salt, at) else {
            return Ok(None);
        };
        let body = self.bytes_at(at.plus(HEADER_BYTES), header.length)?;
        Ok((Header::of(&body) == header).then_some((header, body)))
    }

    /// Deals with a bad frame. Anything written after it proves that it was once synced, and so acknowledged.
    fn cut_torn_tail(&mut self) -> Result<(), Error> {
        let (at, salt) = (self.next, self.manifest.salt);
        let tail = self.bytes_at(at, u64::MAX)?;
        let starts_at =
            |skip: usize, kind| Header::decode(&tail[skip..], kind, salt, at.plus(skip as u64)).is_some();
        if at.segment != self.manifest.last().number
            || (1..tail.len()).any(|skip| starts_at(skip, Kind::Seal) || starts_at(skip, Kind::Frame))
        {
            return Err(self.damage(at));
        }
        let path = self.manifest.path_of(at.segment);
        let aside = path.with_extension(format!("{}-{:08x}.torn", at.offset, codec::checksum(&[&tail])));
        disk::replace(&aside, &tail)?;
        let file = self.file(at.segment)?;
        file.truncate(at.offset)?;
        file.sync()?;
        self.manifest.set_last_length(at.offset);
        tracing::warn!(
            "{} ended in an unfinished write; its {} bytes were moved to {}",
            path.display(),
            tail.len(),
            aside.display()
        );
        Ok(())
    }

    fn decode(&self, at: Position, bytes: &[u8]) -> Result<Entry, Error> {
        frame::entry(bytes).and_then(|entry| codec::decode(entry).ok()).ok_or_else(|| self.damage(at))
    }

    pub fn damage(&self, at: Position) -> Error {
        Error::Unusable(format!(
            "the log is damaged in {} at offset {}: restore the store from a backup",
            self.manifest.path_of(at.segment).display(),
            at.offset
        ))
    }

    /// Up to `length` bytes: fewer where the segment ends.
    fn bytes_at(&mut self, at: Position, length: u64) -> Result<Vec<u8>, Error> {
        match length.min(self.length_of(at.segment).saturating_sub(at.offset)) {
            0 => Ok(Vec::new()),
            length => self.file(at.segment)?.read(at.offset, length),
        }
    }

    fn length_of(&self, segment: u64) -> u64 {
        let segments = &self.manifest.segments;
        segments.binary_search_by_key(&segment, |s| s.number).map_or(0, |found| segments[found].length)
    }

    fn file(&mut self, segment: u64) -> Result<&disk::File, Error> {
        if self.open.0 != segment {
            self.open = (segment, disk::File::open(self.manifest.path_of(segment))?);
        }
        Ok(&self.open.1)
    }
}
