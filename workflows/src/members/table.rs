//! CSV with a header, separated by commas, semicolons or tabs.

use csv::{ReaderBuilder, StringRecord};

use super::{
    Shape,
    builder::{Fields, ListBuilder, check_name},
    field_name,
    memory::MemoryEstimate,
    non_member,
};
use crate::{
    limits::{COLUMNS, TITLE_ROWS},
    prelude::*,
    syntax::source::SourceText,
};

const DELIMITERS: [char; 3] = [';', '\t', ','];

/// The start of the line, such as `sep=;`, with which Excel declares the delimiter.
const SEP_PREFIX: &str = "sep=";

fn names_id(header: &str, delimiter: char, shape: &Shape) -> bool {
    let is_words = |cell: &str| cell.chars().all(|c| c.is_alphanumeric() || " _-.\"".contains(c));
    let mut cells = header.split(delimiter).take(COLUMNS);
    cells.any(|cell| (shape.id.is_some() || is_words(cell)) && shape.names_id(cell))
}

/// Whether this line is a header with an id column, which may be its only column.
pub fn has_id_column(line: &str, shape: &Shape) -> bool {
    DELIMITERS.into_iter().any(|delimiter| names_id(line, delimiter, shape))
}

/// Finds the header: the first line with an id column, after at most `TITLE_ROWS` other rows.
pub fn find_header<'a>(source: &'a SourceText, shape: &Shape) -> Option<&'a str> {
    // A column of row numbers is often headed `#`. Such a line is a header, not a comment.
    let uncommented = |line: &'a str| match line.strip_prefix('#') {
        Some(rest) => rest.starts_with([',', ';']).then_some(rest),
        None => Some(line).filter(|line| !line.is_empty()),
    };
    let lines = source.text.lines().map(str::trim).filter_map(uncommented);
    lines.take(TITLE_ROWS + 1).find(|line| has_id_column(line, shape))
}

pub fn read(source: &SourceText, first: &str, shape: &Shape) -> Result<Vec<Member>, Problem> {
    let top = if first.starts_with(SEP_PREFIX) { source.lines().nth(1).unwrap_or(first) } else { first };
    let header = find_header(source, shape).unwrap_or(top);
    let fit = |&delimiter: &char| (names_id(header, delimiter, shape), header.matches(delimiter).count());
    let delimiter = DELIMITERS.into_iter().max_by_key(fit).unwrap_or(',');
    // Reading starts before the line's leading white space, because a leading tab is an empty cell.
    let start = |line| source.text[..source.span(line).start as usize].trim_end_matches([' ', '\t']).len();
    // The CSV reader allocates an offset for every cell of a row before the row can be checked, so limit that
    // first.
    let cells = source.text.bytes().filter(|&byte| byte == delimiter as u8).count();
    MemoryEstimate::default().add(cells * 2 * size_of::<usize>(), source.span(header))?;
    let mut rows = Rows::new(source, &source.text[start(header)..], delimiter);

    let Some(span) = rows.advance()? else { return Ok(Vec::new()) };
    rows.cells.iter().try_for_each(|heading| check_name(heading, span))?;
    let mut columns: Vec<String> = rows.cells.iter().map(field_name).collect();
    let written = columns.len();
    let named = columns.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    for (index, name) in columns.iter_mut().enumerate().filter(|(_, name)| name.is_empty()) {
        *name = format!("column_{}", index + 1);
    }
    let id_field = shape.id_field(|field| columns.iter().any(|column| column == field));
    let id_field = id_field.ok_or_else(|| shape.no_id(span, columns[..named].iter().map(String::as_str)))?;
    let id_column = columns.iter().position(|column| *column == id_field).unwrap_or_default();
    // Merged cells leave gaps in a row of group headings.
    let has_gaps = rows.non_empty() < written;
    let has_numbers =
        rows.cells.iter().flat_map(|cell| cell.split(['-', '.'])).any(|it| it.parse::<u64>().is_ok());
    let mut builder = ListBuilder::new(source);
    let fields_of = |builder: &mut ListBuilder, cells: &StringRecord, span| {
        let mut fields = Fields::new();
        for (index, (column, cell)) in columns.iter().zip(cells.iter().map(str::trim)).enumerate() {
            if index < named || !cell.is_empty() {
                builder.set(&mut fields, column, cell.into(), span)?;
            }
        }
        Ok::<_, Problem>(fields)
    };
    let headings = fields_of(&mut builder, &rows.cells, span)?;
    // The header or all the rows may end in a separator. A single row of another width has a cell that was split.
    let mut width = None;
    let mut footer = None;
    while let Some(span) = rows.advance()? {
        let (cells, id) = (rows.cells.len(), rows.cell(id_column));
        non_member::check_id(id, span)?;
        let overflows = rows.cells.iter().skip(written).any(|cell| !cell.trim().is_empty());
        if cells < named || overflows || cells != *width.get_or_insert(cells) {
            let expected = match width {
                Some(width) if width != written => format!("those above have {width}"),
                _ => format!("the header has {written}"),
            };
            let problem = span.problem(format!("this row has {cells} cells, but {expected}"));
            return Err(problem.suggest(format!("put quotes round a cell that holds {delimiter:?}")));
        }
        let fields = fields_of(&mut builder, &rows.cells, span)?;
        if fields == headings {
            return Err(span.problem("this row repeats the header").suggest("remove it"));
        }
        if builder.members.is_empty() && has_gaps && rows.non_empty() > 1 && non_member::is_heading(id) {
            let problem = span.problem("this looks like a second row of headings, not like a member");
            return Err(problem.suggest("keep one row of headings, with a name for every column"));
        }
        footer = if named > 1 && rows.non_empty() == 1 { Some(span) } else { None };
        builder.push_record(&id_field, fields, span)?;
    }
    if let (Some(span), Some((last, others))) = (footer, builder.members.split_last())
        && last.id.contains(' ')
        && non_member::is_prose_among(&last.id, others)
    {
        return Err(non_member::not_a_member(&last.id, span, "a note under the table"));
    }

    let mut above = Rows::new(source, &source.text[start(top).min(start(header))..start(header)], delimiter);
    while let Some(span) = above.advance()? {
        let is_title = match above.cell(id_column) {
            "" => {
                !builder.members.is_empty()
                    && (above.cells.len() > 1 || non_member::is_prose_among(above.cell(0), &builder.members))
            }
            id => above.non_empty() < named.max(2) && non_member::is_prose_among(id, &builder.members),
        };
        // A supposed header that holds numbers is more likely a member, so the rows above it cannot be skipped.
        if !is_title || has_numbers {
            let line = source.position(source.span(header)).0;
            let problem =
                span.problem(format!("this may be a member, but it is above the header in line {line}"));
            let fix = "move the header to the top, or start this line with `#` if it is a title";
            return Err(problem.suggest(fix));
        }
    }
    Ok(builder.members)
}

struct Rows<'a> {
    source: &'a SourceText,
    text: &'a str,
    reader: csv::Reader<&'a [u8]>,
    cells: StringRecord,
}

impl<'a> Rows<'a> {
    fn new(source: &'a SourceText, text: &'a str, delimiter: char) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(delimiter as u8).has_headers(false).flexible(true).comment(Some(b'#'));
        Self { source, text, reader: builder.from_reader(text.as_bytes()), cells: StringRecord::new() }
    }

    fn cell(&self, index: usize) -> &str {
        self.cells.get(index).unwrap_or_default().trim()
    }

    fn non_empty(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    /// Reads the next row into `cells` and returns its span. Skips empty rows, comments and rules such as `----`.
    fn advance(&mut self) -> Result<Option<Span>, Problem> {
        loop {
            let start = self.reader.position().byte() as usize;
            let read = self.reader.read_record(&mut self.cells);
            let mut raw = &self.text[start..self.reader.position().byte() as usize];
            while raw.starts_with(['\n', '#'])
                && let Some((_, rest)) = raw.split_once('\n')
            {
                raw = rest;
            }
            let span = self.source.span(raw);
            if !read.map_err(|error| span.problem(error.to_string()))? {
                return Ok(None);
            }
            if self.cells.len() > COLUMNS {
                return Err(span.problem(format!("this row has over {COLUMNS} cells")));
            }
            // The reader lets a quote that is never closed swallow the rows after it.
            let mut rest = raw;
            for cell in self.cells.iter().filter(|cell| cell.contains('\n')) {
                let quoted = format!("\"{}\"", cell.replace('"', "\"\""));
                let unclosed = || span.problem("a quote in this row is never closed").suggest("close it");
                rest = rest.split_once(&quoted).ok_or_else(unclosed)?.1;
            }
            if !raw.trim_start_matches(' ').starts_with('#')
                && self.cells.iter().map(str::trim).any(|cell| !cell.is_empty() && !non_member::is_rule(cell))
            {
                return Ok(Some(span));
            }
        }
    }
}
