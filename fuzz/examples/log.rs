//! The embedded store's manifest, frames and entries, through a check, a salvage and an open.
//!
//! An input is a list of pieces, whose first bytes say what they are. Checksums are added to most of them,
//! so that mutations get past those.

#![no_main]

use std::{fs, path::Path};

use libfuzzer_sys::fuzz_target;
use rollbook_storage::{Embedded, Query, Store};

/// MessagePack has no use for this byte.
const SEPARATOR: u8 = 0xc1;
const SALT: u64 = 5;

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

    fn write(mut self, dir: &Path) {
        let mut text = format!("rollbook store format 1\nsalt {SALT}\n");
        let last = self.closed.len() + 1;
        self.closed.push(self.segment);
        fs::create_dir_all(dir.join("log")).unwrap();
        for (number, bytes) in (1..).zip(self.closed) {
            text += &format!("segment {number} {}\n", if number == last { 0 } else { bytes.len() });
            fs::write(dir.join(format!("log/{number:08}.log")), bytes).unwrap();
        }
        fs::write(dir.join("manifest"), self.manifest.unwrap_or_else(|| signed(text.as_bytes()))).unwrap();
    }
}

/// Reads all that there is. Returns whether the store could be opened.
async fn read(dir: &Path) -> bool {
    let Ok(store) = Embedded::open(dir, "fuzz").await else { return false };
    for info in store.list(Query::default()).await.unwrap_or_default() {
        let _ = (store.read(&info.id, 0).await, store.inbox(&info.id).await);
    }
    let _ = store.prune(&[]).await;
    true
}

fuzz_target!(|input: &[u8]| {
    let root = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let (dir, salvaged) = (root.path().join("store"), root.path().join("salvaged"));
    let mut files = Files::default();
    input.split(|byte| *byte == SEPARATOR).for_each(|piece| files.add(piece));
    files.write(&dir);

    let findings = Embedded::check(&dir);
    if Embedded::salvage(&dir, &salvaged, &[]).is_ok() {
        let again = Embedded::check(&salvaged).unwrap();
        assert!(again.damage.is_empty() && again.losses.is_empty(), "{again:?}");
    }
    // An open starts sled, which is too slow for every input.
    if crc32fast::hash(input).is_multiple_of(16) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let is_usable = findings.is_ok_and(|findings| findings.is_usable());
        assert!(runtime.block_on(read(&dir)) || !is_usable, "a check passed what an open refuses");
    }
});
