//! What the targets share.

/// Whether an input may be a range of thousands of hosts. Those are legal, and would take all of the time.
pub fn is_vast(bytes: &[u8]) -> bool {
    let size = |after: &[u8]| {
        let inside = &after[..after.iter().position(|byte| *byte == b']').unwrap_or(0)];
        let numbers = inside.split(|byte| !byte.is_ascii_digit());
        if inside.contains(&b':') { numbers.map(<[u8]>::len).max().unwrap_or(0).max(1) } else { 0 }
    };
    let digits = |line: &[u8]| line.split(|byte| *byte == b'[').skip(1).map(size).sum::<usize>();
    bytes.split(|byte| *byte == b'\n').any(|line| digits(line) > 3)
}
