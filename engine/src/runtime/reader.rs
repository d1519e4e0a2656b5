//! Reading a run: from its snapshot, by replay, or as it grows.

use std::{io::Read, sync::Arc};

use lz4_flex::frame::FrameDecoder;
use rollbook_storage::{
    Error as StoreError, RunId, RunInfo, Store,
    internal::{Bytes, encoded_summary},
};

use super::{Result, broken};
use crate::{
    Core, CoreError, Entry, Workflow,
    core::CoreExt,
    entry::{decode, decode_entry},
};

/// A run's state as of some entry, which can be brought up to date.
pub struct Reader<W: Workflow> {
    pub(super) store: Arc<dyn Store>,
    pub(super) run: RunId,
    /// The core is boxed, because every future that holds a reader would otherwise reserve space for it.
    pub(super) core: Box<Core<W>>,
    /// The size of the last snapshot as it is stored. `tail_bytes` is the size of the entries after it.
    pub(super) snapshot_bytes: usize,
    pub(super) tail_bytes: usize,
}

impl<W: Workflow> Reader<W> {
    /// Loads the run's current state, starting from its snapshot if there is a usable one.
    pub async fn load(store: Arc<dyn Store>, run: &RunId) -> Result<Self> {
        let snapshot = store.snapshot(run).await?;
        let restored = snapshot.and_then(|snapshot| {
            let mut state = Vec::new();
            FrameDecoder::new(&snapshot.state[..]).read_to_end(&mut state).ok()?;
            Some((Core::restore(&state)?.into(), snapshot.state.len()))
        });
        let Some((core, snapshot_bytes)) = restored else { return Self::replay(store, run, |_| true).await };
        let mut reader = Self { store, run: run.clone(), core, snapshot_bytes, tail_bytes: 0 };
        reader.catch_up(|_, _| {}).await?;
        Ok(reader)
    }

    /// Replays the run up to, but not including, the first entry that is not `wanted`. The oldest entry that the
    /// store has is always applied.
    pub async fn replay(
        store: Arc<dyn Store>,
        run: &RunId,
        wanted: impl Fn(&Entry<W::Event>) -> bool + Send,
    ) -> Result<Self> {
        // It begins again if the entries that it has yet to read are trimmed meanwhile.
        'begin: loop {
            let (seq, mut page) = read_kept(&*store, run, 0).await?;
            let first = page.first().map_or(&[][..], |record| record);
            let core = decode_entry(seq, first).and_then(|first| Core::begin(&first)).map_err(broken(run))?;
            let (core, snapshot_bytes) = (core.into(), first.len());
            let mut reader =
                Self { store: store.clone(), run: run.clone(), core, snapshot_bytes, tail_bytes: 0 };
            page.remove(0);
            while reader.apply_page(&page, &wanted)?.len() == page.len() {
                page = match store.read(run, reader.core.head()).await {
                    Err(StoreError::Trimmed { .. }) => continue 'begin,
                    page => page?,
                };
                if page.is_empty() {
                    break;
                }
            }
            return Ok(reader);
        }
    }

    /// Applies the entries that have been stored since the last read, and passes them to `observe` a page at
    /// a time. If some of them have been trimmed meanwhile, it goes on from the checkpoint that followed them.
    pub async fn catch_up(
        &mut self,
        mut observe: impl FnMut(&Core<W>, &[Entry<W::Event>]) + Send,
    ) -> Result<()> {
        loop {
            let page = match self.store.read(&self.run, self.core.head()).await {
                Err(StoreError::Trimmed { .. }) => {
                    *self = Box::pin(Self::replay(self.store.clone(), &self.run, |_| false)).await?;
                    observe(&self.core, &[]);
                    continue;
                }
                page => page?,
            };
            if page.is_empty() {
                return Ok(());
            }
            let entries = self.apply_page(&page, |_| true)?;
            observe(&self.core, &entries);
        }
    }

    fn apply_page(
        &mut self,
        page: &[Bytes],
        wanted: impl Fn(&Entry<W::Event>) -> bool,
    ) -> Result<Vec<Entry<W::Event>>> {
        let mut entries = Vec::with_capacity(page.len());
        for record in page {
            let entry = decode_entry(self.core.head() + 1, record).map_err(broken(&self.run))?;
            if !wanted(&entry) {
                break;
            }
            self.core.replay(&entry).map_err(broken(&self.run))?;
            self.tail_bytes += record.len();
            entries.push(entry);
        }
        Ok(entries)
    }

    /// The run's id.
    pub fn run(&self) -> &RunId {
        &self.run
    }

    /// The run's state.
    pub fn core(&self) -> &Core<W> {
        &self.core
    }
}

/// Reads a page of the records after `after` that have not been trimmed. Also returns the first one's number.
async fn read_kept(store: &dyn Store, run: &RunId, mut after: u64) -> Result<(u64, Vec<Bytes>)> {
    loop {
        match store.read(run, after).await {
            Err(StoreError::Trimmed { through, .. }) => after = through,
            page => return Ok((after + 1, page?)),
        }
    }
}

/// Reads a page of a run's history, starting at entry `after + 1`, or at the oldest that the store still has. The
/// page is empty only at the end.
pub async fn entries<W: Workflow>(
    store: &dyn Store,
    run: &RunId,
    after: u64,
) -> Result<Vec<Entry<W::Event>>> {
    let (first, page) = read_kept(store, run, after).await?;
    let decoded = (first..).zip(&page).map(|(seq, record)| decode_entry(seq, record));
    decoded.collect::<Result<_, _>>().map_err(broken(run))
}

/// Decodes the summary that is stored with a run's catalogue entry.
pub fn summary<W: Workflow>(info: &RunInfo) -> Result<W::Summary> {
    decode_summary::<W>(info, encoded_summary(info))
}

/// Decodes a summary of the run that `info` describes.
pub fn decode_summary<W: Workflow>(info: &RunInfo, summary: &[u8]) -> Result<W::Summary> {
    decode(summary).map_err(|cause| broken(&info.id)(CoreError::at(info.head, cause)))
}
