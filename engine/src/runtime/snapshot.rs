//! Snapshots as a store keeps them, compressed with LZ4.

use std::io::{self, BufWriter, Read, Write};

use lz4_flex::frame::{FrameDecoder, FrameEncoder};

use crate::{Core, CoreError, Workflow, core::CoreExt};

/// Compresses what is written to it, and counts that.
struct Compressor {
    encoder: FrameEncoder<Vec<u8>>,
    bytes: usize,
}

impl Write for Compressor {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.encoder.write(bytes).inspect(|written| self.bytes += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.encoder.flush()
    }
}

/// A run's compressed snapshot, and its size before compression. It is compressed as it is encoded, because the whole
/// encoding of a large fleet would take as much memory as the fleet's state.
pub(super) fn pack<W: Workflow>(core: &Core<W>) -> Result<(Vec<u8>, usize), CoreError> {
    let mut compressor = Compressor { encoder: FrameEncoder::new(Vec::new()), bytes: 0 };
    let mut buffered = BufWriter::new(&mut compressor);
    core.write_snapshot(&mut buffered)?;
    buffered.into_inner().map_err(|error| CoreError::at(core.head(), error))?;
    Ok((compressor.encoder.finish().map_err(|error| CoreError::at(core.head(), error))?, compressor.bytes))
}

/// The run in a compressed snapshot, and the size before compression. There is none if the snapshot is unusable.
pub(super) fn unpack<W: Workflow>(packed: &[u8]) -> Option<(Box<Core<W>>, usize)> {
    let mut snapshot = Vec::new();
    FrameDecoder::new(packed).read_to_end(&mut snapshot).ok()?;
    Some((Core::restore(&snapshot)?.into(), snapshot.len()))
}
