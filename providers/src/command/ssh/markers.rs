//! Finds the lines by which a remote shell says that it is ready, and how its script has ended.

use crate::mask::unfinished;

/// A part of the ssh client's output.
#[derive(Debug, PartialEq)]
pub enum Segment {
    Text(Vec<u8>),
    Ready,
    /// The script's exit status, or a word that says why it has none.
    Ended(String),
}

/// Takes the markers out of one stream.
pub struct Markers {
    start: Vec<u8>,
    held: Vec<u8>,
}

impl Markers {
    pub fn new(nonce: &str) -> Self {
        Self { start: format!("rollbook-{nonce} ").into_bytes(), held: Vec::new() }
    }

    pub fn split(&mut self, bytes: &[u8]) -> Vec<Segment> {
        self.held.extend_from_slice(bytes);
        let mut pieces = Vec::new();
        loop {
            let found = self.held.windows(self.start.len()).position(|window| window == self.start);
            let text = found.unwrap_or_else(|| self.held.len() - unfinished(&self.held, &self.start));
            pieces.push(Segment::Text(self.held.drain(..text).collect()));
            let Some(end) = found.and_then(|_| self.held.iter().position(|&byte| byte == b'\n')) else {
                return pieces;
            };
            let word = String::from_utf8_lossy(&self.held[self.start.len()..end]);
            pieces.extend(match word.trim() {
                "ready" => Some(Segment::Ready),
                word => Some(Segment::Ended(word.to_owned())),
            });
            self.held.drain(..=end);
        }
    }

    /// Returns the bytes held back at the end of the stream, unless they are clearly a truncated marker.
    pub fn rest(self) -> Vec<u8> {
        if self.held.len() > "rollbook-".len() { Vec::new() } else { self.held }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_are_found_in_pieces_of_any_size() {
        let stream = "noiserollbook-77 ready\nrollbook-1\nno newlinerollbook-77 255\n";
        for size in 1..=stream.len() {
            let mut markers = Markers::new("77");
            let shown: String = (stream.as_bytes().chunks(size).flat_map(|bytes| markers.split(bytes)))
                .map(|piece| match piece {
                    Segment::Text(text) => String::from_utf8(text).unwrap(),
                    marker => format!("<{marker:?}>"),
                })
                .collect();
            assert_eq!(shown, "noise<Ready>rollbook-1\nno newline<Ended(\"255\")>");
        }
    }
}
