mod accepted;
mod aws;
mod fleet;
mod infrakit;
mod limits;
mod lists;
mod refused;

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use super::{Error, Files, load};
use crate::definition::Definition;

pub const MAIN: &str = "ops/main.yaml";

/// Files by path. The first is the one to load, and those under `with/` are given as `--with`.
/// A path that starts with `$` is an environment variable.
pub struct Folder<'a>(pub &'a [(&'a str, &'a str)]);

impl Files for Folder<'_> {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let found = self.0.iter().find(|(name, _)| Path::new(name) == path);
        found.map(|(_, text)| text.as_bytes().to_vec()).ok_or(ErrorKind::NotFound.into())
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.0.iter().find(|(path, _)| path.strip_prefix('$') == Some(name)).map(|(_, text)| text.to_string())
    }
}

pub fn load_all(files: &[(&str, &str)], set: &[(&str, &str)]) -> Result<Definition, Error> {
    let with: Vec<PathBuf> =
        files.iter().map(|file| file.0).filter(|name| name.starts_with("with/")).map(PathBuf::from).collect();
    let set: Vec<_> = set.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    load(Path::new(MAIN), &with, &set, &Folder(files))
}

fn workflow(steps: &str) -> String {
    format!("kind: workflow\nparams: {{version: 1.20, wait: 30}}\nsecrets: [TOKEN]\nsteps: {steps}\n")
}

fn update(rest: &str) -> String {
    let each = if rest.contains("each:") { "" } else { "each: [{run: x}]\n" };
    format!(
        "kind: rolling-update\nmembers: [{{id: a, zone: x, role: db}}, {{id: b, zone: y}}]\n{each}{rest}\n"
    )
}
