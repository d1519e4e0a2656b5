//! CSV with a header, separated by commas, semicolons or tabs.

use csv::{ReaderBuilder, StringRecord};

use super::{
    Member, Shape,
    roster::{Fields, Roster, field_name},
};
use crate::source::{Problem, Source, Span};

const DELIMITERS: [char; 3] = [';', '\t', ','];

/// What Excel may put before the header, followed by the delimiter.
const DECLARATION: &str = "sep=";

fn names_id(header: &str, delimiter: char, shape: &Shape) -> bool {
    let is_words = |cell: &str| cell.chars().all(|c| c.is_alphanumeric() || " _-.\"".contains(c));
    header.split(delimiter).any(|cell| (shape.id.is_some() || is_words(cell)) && shape.names_id(cell))
}

/// Whether this line is a header with a column for the id, be that its only column.
pub fn has_id_column(line: &str, shape: &Shape) -> bool {
    DELIMITERS.into_iter().any(|delimiter| names_id(line, delimiter, shape))
}

/// Whether this is a table, though no column is known to hold the id. A semicolon alone may be part of an id.
pub fn is_likely(source: &Source, first: &str) -> bool {
    let first = first.split(" #").next().unwrap_or(first);
    let is_words = first.chars().all(|c| c.is_alphanumeric() || " _-.;".contains(c));
    let rows_agree = source.lines().nth(1).is_some() && source.lines().all(|line| line.contains(';'));
    first.starts_with(DECLARATION) || first.contains(',') || (is_words && rows_agree)
}

pub fn read(source: &Source, first: &str, shape: &Shape) -> Result<Vec<Member>, Problem> {
    let header = if first.starts_with(DECLARATION) { source.lines().nth(1).unwrap_or(first) } else { first };
    let fit = |&delimiter: &char| (names_id(header, delimiter, shape), header.matches(delimiter).count());
    let delimiter = DELIMITERS.into_iter().max_by_key(fit).unwrap_or(',');
    // From the start of the line, since a leading tab is an empty cell.
    let before = &source.text[..source.span(header).start as usize];
    let text = &source.text[before.trim_end_matches([' ', '\t']).len()..];
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter as u8).has_headers(false).flexible(true).comment(Some(b'#'));
    let mut rows =
        Rows { source, text, reader: builder.from_reader(text.as_bytes()), cells: StringRecord::new() };

    let Some(span) = rows.advance()? else { return Ok(Vec::new()) };
    let column = |(index, cell): (usize, &str)| match field_name(cell) {
        name if name.is_empty() => format!("column_{}", index + 1),
        name => name,
    };
    let columns: Vec<String> = rows.cells.iter().enumerate().map(column).collect();
    let id_field = shape
        .id_field(|field| columns.iter().any(|column| column == field))
        .ok_or_else(|| shape.no_id(span, columns.iter().map(String::as_str)))?;
    let mut roster = Roster::default();
    let fields_of = |roster: &mut Roster, cells: &StringRecord, span| {
        let mut fields = Fields::new();
        for (column, cell) in columns.iter().zip(cells) {
            roster.set(&mut fields, column, cell.trim().into(), span)?;
        }
        Ok::<_, Problem>(fields)
    };
    let headings = fields_of(&mut roster, &rows.cells, span)?;
    while let Some(span) = rows.advance()? {
        if rows.cells.len() != columns.len() {
            let counts =
                format!("this row has {} cells, but the header has {}", rows.cells.len(), columns.len());
            return Err(span
                .problem(counts)
                .suggest(format!("put quotes round a cell that holds {delimiter:?}")));
        }
        let fields = fields_of(&mut roster, &rows.cells, span)?;
        if fields == headings {
            return Err(span.problem("this row repeats the header").suggest("remove it"));
        }
        roster.push_record(&id_field, fields, span)?;
    }
    Ok(roster.members)
}

struct Rows<'a> {
    source: &'a Source,
    text: &'a str,
    reader: csv::Reader<&'a [u8]>,
    cells: StringRecord,
}

impl Rows<'_> {
    /// Reads the next row that is neither empty nor a comment into `cells`, and gives its place.
    fn advance(&mut self) -> Result<Option<Span>, Problem> {
        loop {
            let start = self.reader.position().byte() as usize;
            let read = self.reader.read_record(&mut self.cells);
            let mut raw = &self.text[start..self.reader.position().byte() as usize];
            while let Some((_, rest)) = raw.split_once('\n').filter(|_| raw.starts_with(['\n', '#'])) {
                raw = rest;
            }
            let span = self.source.span(raw);
            if !read.map_err(|error| span.problem(error.to_string()))? {
                return Ok(None);
            }
            // The reader lets a quote that is never closed swallow the rows after it.
            let is_quoted = |cell: &str| raw.contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
            if self.cells.iter().any(|cell| cell.contains('\n') && !is_quoted(cell)) {
                return Err(span.problem("a quote in this row is never closed").suggest("close it"));
            }
            if !raw.trim_start_matches(' ').starts_with('#')
                && self.cells.iter().any(|cell| !cell.trim().is_empty())
            {
                return Ok(Some(span));
            }
        }
    }
}
