//! Fuzzes the parsers for data that other programs send or store. Every parser gets every input.

#![no_main]

use std::sync::LazyLock;

use rollbook_fuzz::{
    capture::Capture,
    
    embedded::bundle::{self, Bundle, END},
    export::{format::Line, reader::ExportReader},
    markers::{Markers, Segment},
    mask::Mask,
    postgres::{passfile, url},
};

/// These secrets overlap each other and themselves, which is the hard case for masking.
const SECRETS: [&str; 3] = ["hunter2", "er2-and-more", "abab"];

static MASK: LazyLock<Mask> = LazyLock::new(|| Mask::new(&SECRETS.map(String::from)).unwrap());
/// Checks that the result does not depend on how a stream is split into chunks, and that no secret gets through.
fn read_in_pieces(bytes: &[u8]) {
    let read = |size: usize| {
        let (mut capture, mut markers) = (Capture::new(&MASK, false), Markers::new("7"));
        let (mut text, mut marks) = (Vec::new(), Vec::new());
        for piece in bytes.chunks(size) {
            capture.push(piece);
            for piece in markers.split(piece) {
                match piece {
                    Segment::Text(more) => text.extend(more),
                    mark => marks.push((text.len(), mark)),
                }
            }
        }
        (capture.finish().0, text, marks, markers.rest())
    };
    let whole = read(usize::MAX);
    assert_eq!(whole, read(1 + bytes.len() / (2 + bytes.len() % 7)));
    assert!(!SECRETS.iter().any(|secret| whole.0.contains(secret)));
}

fn read_export(mut bytes: &[u8]) {
    let Ok(mut reader) = ExportReader::new(&mut bytes) else { return };
    while reader.next().is_ok_and(|line| !matches!(line, Line::End { .. })) {}
}

fn read_index_rows(bytes: &[u8]) {
    let Some(read) = Bundle::decode(END, &bundle::checksummed(END, bytes), |_| true) else { return };
    let again = |(end, value): (Vec<u8>, Vec<u8>)| Bundle::decode(&end, &value, |_| true).unwrap().rows;
    assert!(read.encode().into_iter().flat_map(again).eq(read.rows));
}

/// The URL that messages show has no password.
fn read_url(text: &str) {
    let bare = url::without_password(text).and_then(|bare| url::settings(&bare).ok());
    assert!(bare.is_none_or(|settings| !settings.contains_key("password")));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read_in_pieces(bytes);
    read_export(bytes);
    read_index_rows(bytes);
    let Ok(text) = str::from_utf8(bytes) else { return };
    read_url(text);
    _ = passfile::password(text, ["db", "5432", "x", "a"]);
});
