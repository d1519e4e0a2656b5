//! The append-only log: replaying it, telling a torn tail from damage, and committing to it.

use super::codec;
use super::disk::{Disk, File};
use super::entry::LogEntry;
use super::frame::{self, Checkpoint, ENTRY_PREFIX_BYTES, Extent, HEADER_BYTES, Header, HeaderKind};
use super::limits::{BYTES_BEFORE_PADDING, PADDING_BYTES, SEGMENT_BYTES};
use super::liveness::Lock;
use super::manifest::{Manifest, REMEDY};
use super::position::Position;
use super::volume::Access;
use crate::Error;

/// The log of a store. It must be replayed to its end before anything is staged.
pub struct Log {
    manifest: Manifest,
    /// The number and the open file of the segment that was last used.
    open: Option<(u64, File)>,
    /// Where the next frame is read or written.
    next: Position,
    /// The last frame that was replayed or committed.
    last: Option<(Position, Header)>,
    staged: Vec<u8>,
    /// How many bytes this writer has committed.
    committed_bytes: u64,
    /// Where the last segment's file ends, if this writer has [padded](frame::PADDING) it.
    padded_to: Option<u64>,
    /// Whether a compaction's draft is using the next segment numbers. If so, the last segment grows past its
    /// usual size.
    has_draft: bool,
}

impl Log {
    pub fn open(disk: &Disk) -> Result<Self, Error> {
        Manifest::open(disk).map(Self::new)
    }

    fn new(manifest: Manifest) -> Self {
        let next = Position { segment: manifest.segments[0].number, offset: 0 };
        Self {
            manifest,
            open: None,
            next,
            last: None,
            staged: Vec::new(),
            committed_bytes: 0,
            padded_to: None,
            has_draft: false,
        }
    }

    /// Lets a read-only log replay what another process has appended since the log was opened. Returns false
    /// if the frames replayed so far are no longer the start of the log, as after a prune.
    pub fn refresh(&mut self) -> Result<bool, Error> {
        let manifest = Manifest::open(&self.manifest.disk)?;
        if manifest.salt != self.manifest.salt || manifest.segments[0].number != self.start().segment {
            return Ok(false);
        }
        self.manifest = manifest;
        self.open = None;
        let Some((at, header)) = self.last else { return Ok(true) };
        let bytes = self.bytes_at(at, HEADER_BYTES)?;
        Ok(Header::decode(&bytes, HeaderKind::Frame, self.manifest.salt, at) == Some(header))
    }

    /// Creates an empty log, which replaces this one if [`adopt`](Self::adopt) is called on it.
    pub fn draft(&mut self) -> Result<Self, Error> {
        self.has_draft = true;
        self.manifest.draft().map(Self::new)
    }

    /// Syncs this log up to its last seal, and then saves its manifest as the store's.
    pub fn adopt(&mut self) -> Result<(), Error> {
        self.finish_segment()?;
        self.manifest.save()
    }

    /// Deletes the segments that are not part of this log: those of an abandoned draft, and those that this
    /// log replaced.
    pub fn remove_stale_segments(&mut self) -> Result<(), Error> {
        self.has_draft = false;
        self.open = None;
        self.manifest.remove_stale_segments()
    }

    pub fn start(&self) -> Position {
        Position { segment: self.manifest.segments[0].number, offset: 0 }
    }

    pub fn end(&self) -> Position {
        self.next
    }

    /// The last frame that was replayed or committed.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.last.map(|(at, header)| Checkpoint { at, checksum: header.checksum })
    }

    /// Makes replay start after `checkpoint`. Returns false if the log has no such frame.
    pub fn skip_past(&mut self, checkpoint: Checkpoint) -> Result<bool, Error> {
        match self.frame_at(checkpoint.at)? {
            Some((header, body)) if header.checksum == checkpoint.checksum => {
                self.accept_frame(checkpoint.at, header, &body)?;
                Ok(true)
            }
            // Reporting the damage here keeps the index from being rebuilt. A salvage needs it to learn what
            // the frame held.
            None if self.has_headers_after(checkpoint.at)? => Err(self.damage(checkpoint.at)),
            _ => Ok(false),
        }
    }

    /// Returns the next frame's entries, after making sure that they are on disk. Returns `None` at the end.
    pub fn replay(&mut self) -> Result<Option<Vec<(Extent, LogEntry)>>, Error> {
        self.next = self.skip_segment_end(self.next);
        let start = self.next;
        if start.offset >= self.length_of(start.segment) {
            return Ok(None);
        }
        let Some((header, body)) = self.frame_at(start)? else {
            self.cut_torn_tail()?;
            return Ok(None);
        };
        if self.manifest.disk.is_read_only() && self.is_being_committed(start, header)? {
            return Ok(None);
        }
        self.accept_frame(start, header, &body)?;
        self.entries(start, &body).map(Some)
    }

    /// Returns the entries of the committed frame at `next`, and advances `next`. Returns `None` at the end.
    pub fn reread(&mut self, next: &mut Position) -> Result<Option<Vec<(Extent, LogEntry)>>, Error> {
        let start = self.skip_segment_end(*next);
        if start >= self.next {
            return Ok(None);
        }
        let (header, body) = self.frame_at(start)?.ok_or_else(|| self.damage(start))?;
        *next = start.plus(header.sealed_length());
        self.entries(start, &body).map(Some)
    }

    pub fn entry_at(&mut self, at: Position) -> Result<LogEntry, Error> {
        let span =
            frame::entry_span(&self.bytes_at(at, ENTRY_PREFIX_BYTES)?).ok_or_else(|| self.damage(at))?;
        let (_, entry) = frame::entry(&self.bytes_at(at, span)?, at).ok_or_else(|| self.damage(at))?;
        Ok(entry)
    }

    /// Adds an entry to the next commit.
    pub fn stage(&mut self, entry: &LogEntry) -> Result<Extent, Error> {
        let before = self.staged_bytes();
        frame::push_entry(&mut self.staged, &codec::encode(entry))
            .ok_or_else(|| Error::Unusable("one write cannot be larger than 4 GiB".into()))?;
        Ok(Extent { at: self.next_frame().plus(HEADER_BYTES + before), bytes: self.staged_bytes() - before })
    }

    pub fn staged_bytes(&self) -> u64 {
        self.staged.len() as u64
    }

    /// Makes what is staged durable. After an error the log is as it was, unless writing has stopped.
    pub fn commit(&mut self) -> Result<(), Error> {
        let body = std::mem::take(&mut self.staged);
        if body.is_empty() {
            return Ok(());
        }
        if self.manifest.is_outdated {
            self.finish_segment()?;
            self.manifest.save()?;
        }
        let at = self.next_frame();
        if at != self.next {
            self.finish_segment()?;
            self.manifest.add_segment(at.segment)?;
            self.next = at;
        }
        let header = Header::of(&body);
        self.pad(at, header)?;
        if let Err(error) = self.write_sync_seal(at, header, &body) {
            self.manifest.disk.writable()?;
            self.file(at.segment)?.cut(at.offset)?;
            self.padded_to = None;
            return Err(error);
        }
        self.advance(at, header);
        self.committed_bytes += header.length;
        Ok(())
    }

    /// Makes room for the frames after this one, if there is none and many small ones are likely to come.
    fn pad(&mut self, at: Position, header: Header) -> Result<(), Error> {
        let end = at.offset + header.sealed_length();
        let is_worthwhile = self.committed_bytes >= BYTES_BEFORE_PADDING && header.length < PADDING_BYTES / 4;
        if is_worthwhile && self.padded_to.is_none_or(|padded_to| padded_to < end) {
            self.padded_to = Some(end + PADDING_BYTES);
            // The frame may fit on a disk that has no room for all of this, so the frame's own place is filled first.
            let padding = vec![frame::PADDING; (end + PADDING_BYTES - at.offset) as usize];
            let _ = self.file(at.segment)?.write(at.offset, &padding);
        }
        Ok(())
    }

    /// Cuts the padding off, so that the file ends where the log does.
    pub fn unpad(&mut self) -> Result<(), Error> {
        let end = self.next;
        if self.padded_to.is_some() {
            self.file(end.segment)?.cut(end.offset)?;
            self.padded_to = None;
        }
        Ok(())
    }

    /// Makes the last segment's file exactly as long as the manifest is about to say, with all of it on disk.
    fn finish_segment(&mut self) -> Result<(), Error> {
        self.unpad()?;
        self.sync_last_seal()
    }

    fn next_frame(&self) -> Position {
        if self.next.offset < SEGMENT_BYTES || self.has_draft {
            return self.next;
        }
        Position { segment: self.next.segment + 1, offset: 0 }
    }

    /// If `at` is the end of a segment, returns the start of the next one. Otherwise returns `at`.
    fn skip_segment_end(&self, mut at: Position) -> Position {
        while at.offset >= self.length_of(at.segment)
            && let Some(later) = self.manifest.segments.iter().find(|later| later.number > at.segment)
        {
            at = Position { segment: later.number, offset: 0 };
        }
        at
    }

    fn write_sync_seal(&mut self, at: Position, header: Header, body: &[u8]) -> Result<(), Error> {
        let salt = self.manifest.salt;
        let file = self.file(at.segment)?;
        file.write(at.offset, &[&header.encode(HeaderKind::Frame, salt, at), body].concat())?;
        file.sync()?;
        self.seal(at, header)
    }

    fn seal(&mut self, frame: Position, header: Header) -> Result<(), Error> {
        let (salt, at) = (self.manifest.salt, frame.plus(HEADER_BYTES + header.length));
        self.file(at.segment)?.write(at.offset, &header.encode(HeaderKind::Seal, salt, at))
    }

    /// Rewrites the last seal and syncs it. Rewriting is needed because an earlier writer's sync may have
    /// failed.
    fn sync_last_seal(&mut self) -> Result<(), Error> {
        let Some((at, header)) = self.last else { return Ok(()) };
        self.seal(at, header)?;
        self.file(at.segment)?.sync()
    }

    /// Moves past an intact frame. A seal proves that the frame was synced. A frame without one is first
    /// written again, because the kernel forgets that pages are dirty once a sync of them has failed.
    fn accept_frame(&mut self, at: Position, header: Header, body: &[u8]) -> Result<(), Error> {
        if !self.manifest.disk.is_read_only() && !self.is_sealed(at, header)? {
            self.write_sync_seal(at, header, body)?;
        }
        self.advance(at, header);
        Ok(())
    }

    fn is_sealed(&mut self, frame: Position, header: Header) -> Result<bool, Error> {
        let at = frame.plus(HEADER_BYTES + header.length);
        let seal = self.bytes_at(at, HEADER_BYTES)?;
        Ok(Header::decode(&seal, HeaderKind::Seal, self.manifest.salt, at) == Some(header))
    }

    /// Whether this intact frame ends the log and another process has yet to sync and seal it. If the store
    /// has no writer, the frame counts as committed, because a power cut can lose the seal of an acknowledged
    /// frame.
    fn is_being_committed(&mut self, at: Position, header: Header) -> Result<bool, Error> {
        let end = at.plus(header.sealed_length());
        let is_last = at.segment == self.manifest.last().number && self.is_unwritten(end)?;
        Ok(is_last && !self.is_sealed(at, header)? && Lock::is_taken(&self.manifest.disk.dir) == Ok(true))
    }

    /// Whether the file ends at this position, or has padding where a header would be.
    fn is_unwritten(&mut self, at: Position) -> Result<bool, Error> {
        Ok(frame::without_padding(&self.bytes_at(at, HEADER_BYTES)?).is_empty())
    }

    fn advance(&mut self, at: Position, header: Header) {
        self.last = Some((at, header));
        self.next = at.plus(header.sealed_length());
        let last = self.manifest.last();
        if last.number == at.segment {
            self.manifest.set_last_length(last.length.max(self.next.offset));
        }
    }

    fn frame_at(&mut self, at: Position) -> Result<Option<(Header, Vec<u8>)>, Error> {
        let bytes = self.bytes_at(at, HEADER_BYTES)?;
        let Some(header) = Header::decode(&bytes, HeaderKind::Frame, self.manifest.salt, at) else {
            return Ok(None);
        };
        let body = self.bytes_at(at.plus(HEADER_BYTES), header.length)?;
        Ok((Header::of(&body) == header).then_some((header, body)))
    }

    /// Whether anything was written after the bad frame at `at`. If so, that frame was once synced.
    fn has_headers_after(&mut self, at: Position) -> Result<bool, Error> {
        let (tail, salt) = (self.bytes_at(at, u64::MAX)?, self.manifest.salt);
        let starts_at =
            |skip: usize, kind| Header::decode(&tail[skip..], kind, salt, at.plus(skip as u64)).is_some();
        Ok((1..tail.len())
            .any(|skip| starts_at(skip, HeaderKind::Seal) || starts_at(skip, HeaderKind::Frame)))
    }

    /// Handles a bad frame. A frame that was ever synced may have been acknowledged, and so counts as damage.
    /// Any other is a torn write, which is moved to a separate file. A read-only log simply ends before it,
    /// because a writer may still be writing it.
    fn cut_torn_tail(&mut self) -> Result<(), Error> {
        let at = self.next;
        let synced = Position { segment: self.manifest.last().number, offset: self.manifest.synced_length };
        let is_read_only = self.manifest.disk.is_read_only();
        // A reader must not search the padding, since the writer may be filling it.
        let is_at_padding = is_read_only && self.is_unwritten(at)?;
        if at < synced || !is_at_padding && self.has_headers_after(at)? {
            return Err(self.damage(at));
        }
        if is_read_only {
            return Ok(());
        }
        let (tail, path) = (self.bytes_at(at, u64::MAX)?, self.manifest.path_of(at.segment));
        let tail = frame::without_padding(&tail);
        let torn_path = path.with_extension(format!("{}-{:08x}.torn", at.offset, codec::checksum(&[tail])));
        if !tail.is_empty() {
            self.manifest.disk.replace(&torn_path, tail)?;
            let (path, torn_path, bytes) = (path.display(), torn_path.display(), tail.len());
            tracing::warn!(
                "{path} ended in an unfinished write; its {bytes} bytes were moved to {torn_path}"
            );
        }
        self.file(at.segment)?.cut(at.offset)?;
        self.manifest.set_last_length(at.offset);
        Ok(())
    }

    fn entries(&self, frame: Position, body: &[u8]) -> Result<Vec<(Extent, LogEntry)>, Error> {
        let (entries, taken) = frame::entries(body, frame.plus(HEADER_BYTES));
        let end = frame.plus(HEADER_BYTES + taken);
        if taken == body.len() as u64 { Ok(entries) } else { Err(self.damage(end)) }
    }

    pub fn damage(&self, at: Position) -> Error {
        Error::Unusable(format!("the log is damaged in {}: {REMEDY}", self.place(at)))
    }

    pub fn place(&self, at: Position) -> String {
        format!("{} at offset {}", self.manifest.path_of(at.segment).display(), at.offset)
    }

    /// Reads `length` bytes, or fewer if the segment ends first.
    fn bytes_at(&mut self, at: Position, length: u64) -> Result<Vec<u8>, Error> {
        match length.min(self.length_of(at.segment).saturating_sub(at.offset)) {
            0 => Ok(Vec::new()),
            length => self.file(at.segment)?.read(at.offset, length),
        }
    }

    fn length_of(&self, segment: u64) -> u64 {
        self.manifest.segment(segment).map_or(0, |segment| segment.length)
    }

    fn file(&mut self, segment: u64) -> Result<&File, Error> {
        let access = if self.manifest.disk.is_read_only() { Access::Read } else { Access::Write };
        let file = match self.open.take() {
            Some((number, file)) if number == segment => file,
            _ => self.manifest.disk.open(self.manifest.path_of(segment), access)?,
        };
        Ok(&self.open.insert((segment, file)).1)
    }
}
