//! A file of definitions of any kind: it loads and can be stored, or its error has a place.

#![no_main]

use std::{
    io,
    path::{Path, PathBuf},
};

use rollbook_workflows::{
    definition::Definition,
    load::{Files, load},
};

const MAIN: &str = "main.yaml";

struct Folder<'a>(&'a [u8]);

impl Files for Folder<'_> {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        match path.to_str() {
            Some(MAIN) => Ok(self.0.to_vec()),
            Some("quickstart.yaml") => Ok(include_bytes!("../../examples/quickstart.yaml").to_vec()),
            Some("hosts.csv") => Ok(include_bytes!("../../examples/hosts.csv").to_vec()),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match load(&PathBuf::from(MAIN), &[], &[], &Folder(bytes)) {
        Ok(definition) => {
            let stored = serde_json::to_string(&definition).expect("a definition can be written");
            serde_json::from_str::<Definition>(&stored).expect("and read again");
        }
        Err(error) => assert!(error.line().is_some(), "{error}"),
    }
});
