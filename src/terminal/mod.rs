//! Output. Results go to stdout; progress, remarks and errors go to stderr.

pub mod answers;
pub mod change_record;
pub mod graph;
mod kinds;
pub mod line;
pub mod members;
pub mod plan;
pub mod progress;
pub mod rehearsal;
pub mod runbooks;
mod screen;
pub mod status;
pub mod stderr;
pub mod store;

use std::{borrow::Cow, fmt::Display, io::Write};

use comfy_table::{Table, presets};
use miette::{GraphicalReportHandler, GraphicalTheme, ThemeStyles};

use crate::prelude::*;

/// Prints a command's result in the form that was asked for.
pub struct Printer {
    pub json: bool,
}

impl Printer {
    pub fn print(&self, result: &impl Serialize, text: impl FnOnce() -> String) -> Result<(), Error> {
        let text = if self.json {
            sanitize_json(serde_json::to_string_pretty(result).map_err(std::io::Error::other)?)
        } else {
            text()
        };
        if text.is_empty() { Ok(()) } else { raw(format!("{}\n", text.trim_end())) }
    }
}

pub fn raw(bytes: impl AsRef<[u8]>) -> Result<(), Error> {
    // A result comes after the progress that led to it.
    stderr::drain(Duration::MAX);
    let mut stdout = std::io::stdout().lock();
    Ok(stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush())?)
}

/// Prints an error, and returns its exit code.
pub fn report(error: Error) -> Exit {
    match &error {
        _ if error.exit() == Exit::Success => {}
        Error::Definition(errors) => {
            for error in errors.all() {
                draw(error).map_or_else(|| note(format!("error: {error}")), |drawn| styled_note(&drawn));
            }
        }
        _ => note(format!("error: {error}")),
    }
    error.exit()
}

/// Renders an error with its source lines. It has colours, unless those lines have control characters of their own.
fn draw(error: &dyn miette::Diagnostic) -> Option<String> {
    let render = |handler: GraphicalReportHandler| {
        let mut drawn = String::new();
        handler.with_wrap_lines(false).render_report(&mut drawn, error).ok().map(|()| drawn)
    };
    let colourless = GraphicalTheme { styles: ThemeStyles::none(), ..GraphicalTheme::default() };
    match sanitize(&render(GraphicalReportHandler::new_themed(colourless).with_links(false))?) {
        Cow::Borrowed(_) => render(GraphicalReportHandler::new()),
        Cow::Owned(cleaned) => Some(cleaned),
    }
}

/// Writes a line to stderr.
pub fn note(text: impl Display) {
    styled_note(&sanitize(&text.to_string()));
}

/// Writes a line with rollbook's own styles to stderr. The caller must have sanitized any other text in it.
pub fn styled_note(text: &str) {
    drop(stderr::Stderr.write_all(format!("{}\n", text.trim_end()).as_bytes()));
}

pub fn prompt(text: &str) {
    drop(stderr::Stderr.write_all(sanitize(text).as_bytes()));
    stderr::drain(Duration::MAX);
}

/// The same JSON, with those control characters escaped that JSON allows and a terminal obeys.
pub fn sanitize_json(json: String) -> String {
    let is_harmful = |character: char| ('\u{7f}'..='\u{9f}').contains(&character);
    if !json.contains(is_harmful) {
        return json;
    }
    let escape = |it| if is_harmful(it) { format!("\\u{:04x}", u32::from(it)) } else { it.into() };
    json.chars().map(escape).collect()
}

/// Text from a member list or a command, without the control characters that would redraw the screen.
pub fn sanitize(text: &str) -> Cow<'_, str> {
    let is_harmful = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
    if text.contains(is_harmful) {
        console::strip_ansi_codes(text).replace(is_harmful, "").into()
    } else {
        text.into()
    }
}

/// The same, with a space for each line break.
fn one_line(text: &str) -> String {
    sanitize(text).replace('\n', " ")
}

/// Rows as aligned columns.
pub fn columns<const N: usize>(indent: &str, rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    let rows = rows.into_iter().map(|row| row.map(|cell| sanitize(&cell).into_owned()));
    table.load_style(presets::NOTHING).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.lines().map(|line| format!("{indent}{}\n", line.trim_end())).collect()
}

fn lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    lines.into_iter().map(|line| format!("  {}\n", sanitize(line.as_ref()))).collect()
}

/// The parts that are present, joined by `separator`.
fn join_present<const N: usize>(parts: [Option<String>; N], separator: &str) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(separator)
}

/// A step's name, after that of its member if it has one.
fn member_step(member: &Option<String>, step: &str) -> String {
    member.as_ref().map_or(step.to_owned(), |member| format!("{member} {step}"))
}

/// A heading with its lines, or nothing if there are none.
fn section(heading: &str, body: String) -> String {
    if body.trim().is_empty() {
        String::new()
    } else {
        format!("\n{}\n{body}", console::style(heading).bold())
    }
}
