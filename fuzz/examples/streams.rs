//! What other programs send or leave behind. Each parser gets each input.

#![no_main]

use std::sync::LazyLock;

use rollbook_fuzz::{
    aws,
    capture::Capture,
    command::ssh::{Piece, Session},
    embedded::bundle::{self, Bundle, END},
    events::Events,
    export::{format::Line, reader::ExportReader},
    mask::Mask,
    postgres::{passfile, url},
};

/// They overlap each other and themselves.
const SECRETS: [&str; 3] = ["hunter2", "er2-and-more", "abab"];

static MASK: LazyLock<Mask> = LazyLock::new(|| Mask::new(&SECRETS.map(String::from)).unwrap());
static SESSION: LazyLock<Session> =
    LazyLock::new(|| serde_json::from_str(r#"{"nonce": "7", "program": ""}"#).unwrap());

/// Where a stream is cut makes no difference, and no secret gets through.
fn read_in_pieces(bytes: &[u8]) {
    let read = |size: usize| {
        let (mut capture, mut events, mut markers) =
            (Capture::new(&MASK, false), Events::default(), SESSION.markers());
        let (mut sent, mut text, mut marks) = (Vec::new(), Vec::new(), Vec::new());
        for piece in bytes.chunks(size) {
            capture.push(piece);
            sent.extend(events.split(piece));
            for piece in markers.split(piece) {
                match piece {
                    Piece::Text(more) => text.extend(more),
                    mark => marks.push((text.len(), mark)),
                }
            }
        }
        (capture.finish().0, sent, text, marks, markers.rest())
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
    _ = aws::parse(text).map(|root| root.items("s").all(|item| item.required("id").is_ok()));
});
