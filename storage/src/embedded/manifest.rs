//! The file that says which segments make up the log, and in which format.

use std::path::{Path, PathBuf};

use super::disk;
use crate::Error;

const FORMAT: u64 = 1;
const TITLE: &str = "rollbook store format ";

pub struct Manifest {
    dir: PathBuf,
    /// Goes into every frame header's checksum, so that no other bytes pass for a frame of this store.
    pub salt: u64,
    /// Oldest first, and never empty.
    pub segments: Vec<Segment>,
}

#[derive(Clone, Copy)]
pub struct Segment {
    pub number: u64,
    /// Recorded for all but the last segment, whose length is that of its file.
    pub length: u64,
}

impl Manifest {
    /// Reads the manifest and checks it against the segment files. An empty folder gets a new log.
    pub fn open(dir: &Path) -> Result<Manifest, Error> {
        let path = dir.join("manifest");
        let mut manifest = Manifest { dir: dir.to_owned(), salt: rand::random(), segments: Vec::new() };
        if let Some(bytes) = disk::read(&path)? {
            manifest
                .parse(&String::from_utf8_lossy(&bytes))
                .map_err(|problem| Error::Unusable(format!("{} {problem}", path.display())))?;
        }
        manifest.match_files(&path)?;
        if manifest.segments.is_empty() {
            disk::sync_name(dir)?;
            disk::create_folder(&dir.join("log"))?;
            disk::sync_name(&dir.join("log"))?;
            manifest.add_segment()?;
        }
        Ok(manifest)
    }

    pub fn path_of(&self, segment: u64) -> PathBuf {
        self.dir.join(format!("log/{segment:08}.log"))
    }

    pub fn last(&self) -> Segment {
        self.segments[self.segments.len() - 1]
    }

    pub fn set_last_length(&mut self, length: u64) {
        if let Some(last) = self.segments.last_mut() {
            last.length = length;
        }
    }

    /// Starts an empty segment. It is durable before it is listed, and listed before it is written to.
    pub fn add_segment(&mut self) -> Result<(), Error> {
        let number = self.segments.last().map_or(1, |last| last.number + 1);
        disk::File::create(self.path_of(number))?.sync()?;
        disk::sync_name(&self.path_of(number))?;
        self.segments.push(Segment { number, length: 0 });

        let mut text = format!("{TITLE}{FORMAT}\nsalt {}\n", self.salt);
        for Segment { number, length } in &self.segments {
            text += &format!("segment {number} {length}\n");
        }
        text += &format!("checksum {}\n", crc32fast::hash(text.as_bytes()));
        disk::replace(&self.dir.join("manifest"), text.as_bytes())
    }

    fn parse(&mut self, text: &str) -> Result<(), String> {
        // The first line is all that a later format has to keep.
        let format = text.lines().next().and_then(|line| line.strip_prefix(TITLE)?.parse::<u64>().ok());
        match format {
            Some(format) if format > FORMAT => Err(format!(
                "is in format {format}, and this version of rollbook reads format {FORMAT}: use a newer rollbook"
            )),
            Some(FORMAT) if self.parse_lines(text).is_some() => Ok(()),
            _ => Err("is damaged: restore the store from a backup".into()),
        }
    }

    fn parse_lines(&mut self, text: &str) -> Option<()> {
        let (body, checksum) = text.rsplit_once("checksum ")?;
        (checksum.trim_end().parse() == Ok(crc32fast::hash(body.as_bytes()))).then_some(())?;
        let mut lines = body.lines().skip(1);
        self.salt = lines.next()?.strip_prefix("salt ")?.parse().ok()?;
        for line in lines {
            let (number, length) = line.strip_prefix("segment ")?.split_once(' ')?;
            self.segments.push(Segment { number: number.parse().ok()?, length: length.parse().ok()? });
        }
        (!self.segments.is_empty()).then_some(())
    }

    fn match_files(&mut self, manifest: &Path) -> Result<(), Error> {
        let refuse =
            |problem: String| Err(Error::Unusable(format!("{problem}: restore the store from a backup")));
        let names = disk::names(&self.dir.join("log"))?;
        let present: Vec<u64> =
            names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect();
        let newest = self.segments.last().map(|last| last.number);

        // A crash in `add_segment` leaves an unlisted file, but only an empty one.
        for path in
            present.iter().filter(|&&number| Some(number) > newest).map(|&number| self.path_of(number))
        {
            if disk::length(&path)? > 0 {
                let state = if newest.is_some() { "does not list it" } else { "is missing" };
                return refuse(format!("{} holds runs, but {} {state}", path.display(), manifest.display()));
            }
        }
        for Segment { number, length } in self.segments.clone() {
            let path = self.path_of(number);
            if !present.contains(&number) {
                return refuse(format!("the log segment {} is missing", path.display()));
            }
            let actual = disk::length(&path)?;
            if Some(number) == newest {
                self.set_last_length(actual);
            } else if actual != length {
                return refuse(format!("{} has {actual} bytes and should have {length}", path.display()));
            }
        }
        Ok(())
    }
}
