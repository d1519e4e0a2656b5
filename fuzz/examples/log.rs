//! The embedded store's manifest, frames and entries, through a check, a salvage and an open.
//!
//! An input is a list of pieces, whose first bytes say what they are. Checksums are added to most of them,
//! so that mutations get past those. The disk and the index are in memory, since sled takes long to start.

#![no_main]

use std::{path::Path, sync::Arc};

use libfuzzer_sys::fuzz_target;
use rollbook_fuzz::{
    Error,
    embedded::{
        assessment::assess_damage,
        call::{Read, Reply},
        copy::LogCopy,
        disk::Disk,
        index::Index,
        log::Log,
        simulated::Simulated,
        state::State,
        state_error::StateError,
    },
};

/// Separates the pieces of an input. MessagePack never uses this byte as a marker.
const SEPARATOR: u8 = 0xc1;
const SALT: u64 = 5;
/// The most pieces that are read from an input. A larger store would only slow the fuzzer down.
const PIECES: usize = 48;

#[derive(Default)]
struct Files {
    closed: Vec<Vec<u8>>,
    segment: Vec<u8>,
    body: Vec<u8>,
    manifest: Option<Vec<u8>>,
}

fn checksum(parts: &[&[u8]]) -> [u8; 4] {
    crc32fast::hash(&parts.concat()).to_le_bytes()
}

fn signed(text: &[u8]) -> Vec<u8> {
    [text, format!("checksum {}\n", crc32fast::hash(text)).as_bytes()].concat()
}

impl Files {
    fn header(&mut self, magic: &[u8]) {
        let fields = [magic, &(self.body.len() as u64).to_le_bytes(), &checksum(&[&self.body])].concat();
        let place = [SALT, self.closed.len() as u64 + 1, self.segment.len() as u64].map(u64::to_le_bytes);
        self.segment.extend([&fields[..], &checksum(&[&fields, place.as_flattened()])].concat());
    }

    fn add(&mut self, piece: &[u8]) {
        match piece {
            [b'e', entry @ ..] => {
                let length = (entry.len() as u32).to_le_bytes();
                self.body.extend([&length[..], &checksum(&[&length, entry]), entry].concat());
            }
            [b'f', unsealed @ ..] => {
                self.header(b"RBfr");
                self.segment.extend(&self.body);
                if unsealed.is_empty() {
                    self.header(b"RBok");
                }
                self.body.clear();
            }
            [b'x', back, bits] => {
                self.segment.iter_mut().nth_back((*back).into()).into_iter().for_each(|byte| *byte ^= bits);
            }
            [b't', back] => self.segment.truncate(self.segment.len().saturating_sub((*back).into())),
            [b's'] => self.closed.push(std::mem::take(&mut self.segment)),
            [b'm', text @ ..] => self.manifest = Some(signed(text)),
            [b'M', text @ ..] => self.manifest = Some(text.to_vec()),
            [b'b', bytes @ ..] => self.body.extend(bytes),
            bytes => self.segment.extend(bytes),
        }
    }

    fn write(mut self, disk: &Disk) {
        let mut text = format!("rollbook store format 1\nsalt {SALT}\n");
        let last = self.closed.len() + 1;
        self.closed.push(self.segment);
        for (number, bytes) in (1..).zip(self.closed) {
            text += &format!("segment {number} {}\n", if number == last { 0 } else { bytes.len() });
            disk.replace(&disk.dir.join(format!("log/{number:08}.log")), &bytes).unwrap();
        }
        let manifest = self.manifest.unwrap_or_else(|| signed(text.as_bytes()));
        disk.replace(&disk.dir.join("manifest"), &manifest).unwrap();
    }
}

fn empty_disk() -> Disk {
    Disk::new(Path::new("/nowhere/store"), Arc::new(Simulated::new(0)))
}

/// Opens the store, reads all that there is, and gives back the space of pruned runs.
fn read(disk: &Disk) -> Result<(), StateError> {
    let mut state = State::open(disk, 0, || Ok(Index::default()))?;
    if let Reply::Contents(contents) = state.read(&Read::Contents)? {
        for (info, _) in contents.runs {
            state.read(&Read::Records { run: info.id, after: 0 })?;
        }
    }
    while !state.compact()? {}
    Ok(())
}

fuzz_target!(|input: &[u8]| {
    let (disk, salvaged, mut files) = (empty_disk(), empty_disk(), Files::default());
    input.split(|byte| *byte == SEPARATOR).take(PIECES).for_each(|piece| files.add(piece));
    files.write(&disk);

    let findings = assess_damage(&disk, None, Some(&mut LogCopy::new(Log::open(&salvaged).unwrap())));
    if findings.is_ok() {
        let again = assess_damage(&salvaged, None, None).unwrap();
        assert!(again.damage.is_empty() && again.losses.is_empty(), "{again:?}");
    }
    if let Err(failure) = read(&disk) {
        let error = Error::from(failure);
        assert!(!findings.is_ok_and(|it| it.is_usable()), "a check passed what an open refuses: {error}");
    }
});
