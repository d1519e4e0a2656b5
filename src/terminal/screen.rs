//! The part of a terminal on which bars are drawn.

use std::io;

use console::Term;
use indicatif::{MultiProgress, ProgressDrawTarget, TermLike};

use super::stderr::Stderr;

const FRAMES_A_SECOND: u8 = 20;

/// Bars on stderr, which are hidden unless that is a terminal.
pub fn bars() -> MultiProgress {
    let bars = MultiProgress::new();
    if !bars.is_hidden() {
        let screen = Box::new(Screen(Term::read_write_pair(io::stdin(), Stderr)));
        bars.set_draw_target(ProgressDrawTarget::term_like_with_hz(screen, FRAMES_A_SECOND));
    }
    bars
}

/// Leaves the cursor at the start of a frame's last line. indicatif leaves it at the end, where the echo of
/// Ctrl-C wraps to a line that it does not know of, and the frame's first line is then never erased.
#[derive(Debug)]
struct Screen(Term);

impl TermLike for Screen {
    fn flush(&self) -> io::Result<()> {
        self.write_str("\r")?;
        self.0.flush()
    }

    fn width(&self) -> u16 {
        self.0.width()
    }

    fn height(&self) -> u16 {
        self.0.height()
    }

    fn move_cursor_up(&self, n: usize) -> io::Result<()> {
        self.0.move_cursor_up(n)
    }

    fn move_cursor_down(&self, n: usize) -> io::Result<()> {
        self.0.move_cursor_down(n)
    }

    fn move_cursor_right(&self, n: usize) -> io::Result<()> {
        self.0.move_cursor_right(n)
    }

    fn move_cursor_left(&self, n: usize) -> io::Result<()> {
        self.0.move_cursor_left(n)
    }

    fn write_line(&self, line: &str) -> io::Result<()> {
        self.0.write_line(line)
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        TermLike::write_str(&self.0, text)
    }

    fn clear_line(&self) -> io::Result<()> {
        self.0.clear_line()
    }
}
