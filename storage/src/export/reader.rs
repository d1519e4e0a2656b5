//! Reads an export line by line, and checks the order of the lines and the checksum.

use std::collections::HashSet;
use std::io::{BufRead, Read};

use sha2::{Digest, Sha256};

use super::format::{FORMAT, Header, Line, digest};
use super::{Error, ExportCounts};
use crate::RunId;

/// The first line has a small limit, so that input which is not an export is refused before much of it is
/// read.
const HEADER_BYTES: u64 = 4 << 10;
const LINE_BYTES: u64 = 1 << 30;

pub struct ExportReader<'a> {
    from: &'a mut (dyn BufRead + Send),
    number: u64,
    hasher: Sha256,
    /// For the run that is being read: the sequence number of the last record seen, and the run's head.
    run: Option<(u64, u64)>,
    pub ids: HashSet<RunId>,
    pub counts: ExportCounts,
}

impl<'a> ExportReader<'a> {
    pub fn new(from: &'a mut (dyn BufRead + Send)) -> Result<Self, Error> {
        let (hasher, ids, counts) = Default::default();
        let mut reader = ExportReader { from, number: 0, hasher, run: None, ids, counts };
        let text = reader.text(HEADER_BYTES)?;
        reader.hasher.update(&text);
        match serde_json::from_slice(&text) {
            Ok(Header { rollbook_export: 1..=FORMAT }) => Ok(reader),
            Ok(Header { rollbook_export: format }) if format > FORMAT => Err(reader.damage(format!(
                "it has format {format}, and this rollbook reads {FORMAT}; upgrade rollbook"
            ))),
            _ if text.is_empty() => Err(reader.damage("the input is empty")),
            _ => Err(reader.damage("this is not what `rollbook store export` writes")),
        }
    }

    /// Reads the next line. Returns [`Line::End`] only if everything before it was intact and nothing follows
    /// it.
    pub fn next(&mut self) -> Result<Line, Error> {
        let text = self.text(LINE_BYTES)?;
        if text.last() != Some(&b'\n') {
            let is_long = text.len() as u64 == LINE_BYTES;
            let cause = if is_long { "it is longer than 1 GiB" } else { "the export is cut short" };
            return Err(self.damage(cause));
        }
        let line = serde_json::from_slice(&text).map_err(|error| {
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default();
            self.damage(format!("it is damaged: {cause:.200}"))
        })?;
        self.check(&line).map_err(|cause| self.damage(cause))?;
        if matches!(line, Line::End { .. }) && !self.text(1)?.is_empty() {
            return Err(self.damage("something follows the export's end"));
        }
        self.hasher.update(&text);
        self.counts.add(&line);
        Ok(line)
    }

    fn check(&mut self, line: &Line) -> Result<(), String> {
        self.run = match (line, self.run) {
            (Line::Record { seq, .. }, Some((last, head))) if last < head && *seq == last + 1 => {
                Some((*seq, head))
            }
            (_, Some((last, head))) if last < head => return Err(format!("record {} is missing", last + 1)),
            (Line::Message { .. }, Some(run)) => Some(run),
            (Line::Record { .. } | Line::Message { .. }, _) => return Err("it belongs to no run".into()),
            (Line::Run { id, .. } | Line::Pruned { id }, _) if !self.ids.insert(id.clone()) => {
                return Err(format!("run {id} comes twice"));
            }
            (Line::Run { head, trimmed, .. }, _) if trimmed > head => {
                return Err("more records are trimmed than the run has".into());
            }
            (Line::Run { head, trimmed, .. }, _) => Some((*trimmed, *head)),
            (Line::End { sha256 }, _) if *sha256 != digest(&self.hasher) => {
                return Err("the checksum is wrong, so something before it is damaged".into());
            }
            (Line::Pruned { .. } | Line::Cell { .. } | Line::End { .. }, _) => None,
        };
        Ok(())
    }

    fn text(&mut self, most: u64) -> Result<Vec<u8>, Error> {
        let mut text = Vec::new();
        self.number += 1;
        self.from.take(most).read_until(b'\n', &mut text)?;
        Ok(text)
    }

    fn damage(&self, cause: impl Into<String>) -> Error {
        Error::Damaged { line: self.number, cause: cause.into() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;
    use crate::Bytes;
    use crate::export::format::ExportWriter;

    fn lines() -> impl Strategy<Value = Vec<Line>> {
        let bytes = || vec(any::<u8>(), 0..12).prop_map(Bytes::from);
        let run = (".{0,6}", any::<bool>(), bytes(), vec(bytes(), 0..4), vec(bytes(), 0..2));
        (vec(run, 0..4), vec((".{0,6}", bytes()), 0..3)).prop_map(|(runs, cells)| {
            let mut lines = vec![Line::Pruned { id: RunId("gone".into()) }];
            for (n, (name, finished, summary, records, inbox)) in runs.into_iter().enumerate() {
                lines.push(Line::Run {
                    id: RunId(n.to_string()),
                    name,
                    head: n as u64 + records.len() as u64,
                    trimmed: n as u64,
                    finished,
                    summary,
                });
                lines.extend((n as u64 + 1..).zip(records).map(|(seq, data)| Line::Record { seq, data }));
                lines.extend(inbox.into_iter().map(|data| Line::Message { data }));
            }
            lines.extend(cells.into_iter().map(|(key, data)| Line::Cell { key, data }));
            lines
        })
    }

    fn written(lines: &[Line]) -> Vec<u8> {
        let mut text = Vec::new();
        let mut writer = ExportWriter::new(&mut text).unwrap();
        lines.iter().for_each(|line| writer.write(line).unwrap());
        writer.finish().unwrap();
        text
    }

    fn read(mut text: &[u8]) -> Result<Vec<Line>, String> {
        let mut reader = ExportReader::new(&mut text).map_err(|error| error.to_string())?;
        let mut lines = Vec::new();
        loop {
            match reader.next().map_err(|error| error.to_string())? {
                Line::End { .. } => return Ok(lines),
                line => lines.push(line),
            }
        }
    }

    proptest! {
        #[test]
        fn what_was_written_is_read(lines in lines()) {
            prop_assert_eq!(read(&written(&lines)), Ok(lines));
        }

        #[test]
        fn every_cut_is_noticed(lines in lines(), at: Index) {
            let text = written(&lines);
            prop_assert!(read(&text[..at.index(text.len())]).is_err());
        }

        #[test]
        fn no_change_gives_other_contents(lines in lines(), at: Index, gone in 0..40usize, put in vec(any::<u8>(), 0..3)) {
            let mut text = written(&lines);
            let start = at.index(text.len());
            text.splice(start..text.len().min(start + gone), put);
            prop_assert!(read(&text).ok().is_none_or(|read| read == lines));
        }

        #[test]
        fn no_order_of_lines_leaves_a_run_with_a_gap(lines in lines().prop_shuffle()) {
            let lines = read(&written(&lines)).unwrap_or_default();
            for (place, line) in lines.iter().enumerate() {
                if let Line::Run { head, trimmed, .. } = line {
                    let seqs = lines[place + 1..].iter().map_while(|line| match line {
                        Line::Record { seq, .. } => Some(*seq),
                        _ => None,
                    });
                    prop_assert!(seqs.eq(trimmed + 1..=*head));
                }
            }
        }
    }

    #[test]
    fn an_export_of_the_first_format_is_read() {
        let text = r#"{"rollbook_export":1}
{"type":"run","id":"r","name":"web","head":1,"finished":false,"summary":"cw=="}
{"type":"record","seq":1,"data":"YQ=="}
{"type":"message","data":"bQ=="}
{"type":"pruned","id":"old"}
{"type":"cell","key":"lock/web","data":"cg=="}
{"type":"end","sha256":"00e97cae0cbd1bd4df42f2445046f4b9c3eaff3df9bcbc33e3f035dad0a71586"}
"#;
        // Written again, only the header and the checksum differ.
        let again = String::from_utf8(written(&read(text.as_bytes()).unwrap())).unwrap();
        assert_eq!(again.lines().count(), 7);
        assert!(again.lines().skip(1).take(5).eq(text.lines().skip(1).take(5)), "{again}");
        let refusal = |text: String| read(text.as_bytes()).unwrap_err();
        assert!(refusal(text.replacen('1', &(FORMAT + 1).to_string(), 1)).contains("upgrade rollbook"));
        assert!(refusal(text.repeat(2)).contains("line 8 of the export: something follows"));
    }
}
