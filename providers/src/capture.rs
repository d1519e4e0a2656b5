//! Captures a stream of output. Secrets are masked first, and then the middle is cut to fit the size limit.

use std::collections::VecDeque;

use rollbook_workflows::{
    effect::Output,
    limits::{LISTING_BYTES, OUTPUT_BYTES},
};

use crate::{
    mask::{Mask, MaskStream},
    report::End,
};

const HALF: usize = OUTPUT_BYTES / 2;

pub struct Capture {
    masking: MaskStream,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: usize,
    listing: Option<Vec<u8>>,
}

impl Capture {
    /// If `listing` is set, a whole and unmasked copy of the stream is kept too.
    pub fn new(mask: &Mask, listing: bool) -> Self {
        let listing = listing.then(Vec::new);
        Self { masking: mask.stream(), head: Vec::new(), tail: VecDeque::new(), dropped: 0, listing }
    }

    pub fn push(&mut self, piece: &[u8]) {
        if let Some(listing) = self.listing.as_mut().filter(|listing| listing.len() <= LISTING_BYTES) {
            listing.extend_from_slice(piece);
        }
        let masked = self.masking.pass(piece, false);
        self.keep(&masked);
    }

    fn keep(&mut self, masked: &[u8]) {
        let (head, tail) = masked.split_at(masked.len().min(HALF - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(HALF);
        self.tail.drain(..excess);
        self.dropped += excess;
    }

    /// Returns a failure if the listing has exceeded its size limit.
    pub fn overflow(&self) -> Option<End> {
        if self.listing.as_ref()?.len() <= LISTING_BYTES {
            return None;
        }
        Some(End::failed(format!("the listing is longer than {} MiB", LISTING_BYTES >> 20)))
    }

    /// The text so far.
    pub fn text(&self) -> String {
        let (older, newer) = self.tail.as_slices();
        let text = String::from_utf8_lossy(&[&self.head, older, newer].concat()).into_owned();
        if self.dropped == 0 && text.len() <= OUTPUT_BYTES {
            return text;
        }
        Output::cut(&text, self.dropped)
    }

    /// The text, and the listing if one was asked for.
    pub fn finish(mut self) -> (String, Vec<u8>) {
        let rest = self.masking.pass(&[], true);
        self.keep(&rest);
        (self.text(), self.listing.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn captured(bytes: &[u8]) -> String {
        let mut capture = Capture::new(&Mask::default(), false);
        bytes.chunks(1000).for_each(|piece| capture.push(piece));
        capture.finish().0
    }

    #[test]
    fn output_at_the_limit_is_whole() {
        let text = format!("a{}a", "é".repeat(HALF - 1));
        assert!(captured(text.as_bytes()) == text);
    }

    #[test]
    fn longer_output_keeps_both_ends_and_counts_the_rest() {
        let text = format!("start{}end", "é".repeat(OUTPUT_BYTES));
        let kept = captured(text.as_bytes());
        let [head, marker, tail] = kept.split('\n').collect::<Vec<_>>()[..] else { panic!("no marker") };
        assert!(text.starts_with(head) && text.ends_with(tail) && kept.len() <= OUTPUT_BYTES);
        assert_eq!(marker, format!("[... {} bytes cut ...]", text.len() - head.len() - tail.len()));
    }

    #[test]
    fn bytes_that_are_no_text_stay_within_the_limit() {
        assert!(captured(&vec![0xff; OUTPUT_BYTES]).len() <= OUTPUT_BYTES);
    }
}
