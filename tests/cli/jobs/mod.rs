//! The stories of the tutorial and of `docs/guides/`, each on its example's own files and with the commands that the guide prints.

mod guarded_deploy;
mod inventory_sync;
mod patch_hosts;
mod refresh_nodes;
mod replace_from_ci;
mod restart_quorum;
mod storage_cluster;
mod team;
mod tutorial;

use std::{fs, ops::Deref, os::unix::fs::symlink, process::Command};

use crate::harness::*;

/// A bed that is a copy of a folder of examples, for a reader of one page.
struct Guide {
    bed: Bed,
    page: String,
}

impl Guide {
    fn open(name: &str) -> Self {
        Self::of(&format!("guides/{name}.md"), name)
    }

    /// `page` is in `docs/`, and `folder` in `examples/`.
    fn of(page: &str, folder: &str) -> Self {
        let bed = Bed::new();
        let mut copy = bed.program("cp", &format!("-R '{CHECKOUT}/examples/{folder}/.' ."));
        assert!(copy.status().unwrap().success());
        // What a reader's own try has left in the checkout.
        for state in [".lab", ".cloud", ".cluster", ".team"] {
            drop(fs::remove_dir_all(bed.path(state)));
        }
        fs::create_dir(bed.path("installed")).unwrap();
        symlink(bed.command("").get_program(), bed.path("installed/rollbook")).unwrap();
        let path = format!("{}:{}", bed.path("installed").display(), std::env::var("PATH").unwrap());
        bed.set_env("PATH", &path);
        Self { bed, page: fs::read_to_string(format!("{CHECKOUT}/docs/{page}")).unwrap() }
    }

    /// A shell for a line that the guide has after `$ `. A comment or a `&` may follow it there.
    #[track_caller]
    fn shell(&self, line: &str) -> Command {
        let typed = self.page.lines().filter_map(|printed| printed.strip_prefix("$ "));
        let mut typed = typed.map(|typed| typed.split("  #").next().unwrap().trim_end_matches([' ', '&']));
        assert!(typed.any(|typed| typed == line), "the guide lacks `$ {line}`");
        let mut shell = self.program("bash", "-c");
        shell.arg(line);
        shell
    }

    #[track_caller]
    fn begin(&self, line: &str) -> Process {
        Process::start(self, self.shell(line))
    }

    /// Runs a line of the guide to this exit code. Both its output and the guide must have each of `shown`.
    #[track_caller]
    fn enter(&self, code: i32, line: &str, shown: &[&str]) -> Said {
        let said = self.begin(line).exits(code);
        self.shows(&said, shown);
        said
    }

    #[track_caller]
    fn shows(&self, said: &Said, shown: &[&str]) {
        for words in shown {
            said.says(words);
            assert!(self.page.contains(words), "the guide lacks `{words}`");
        }
    }

    /// Asserts that the guide prints this file of the example as it is.
    #[track_caller]
    fn quotes(&self, file: &str) {
        let text = self.read(file);
        let mut lines = text.lines().skip_while(|line| line.starts_with('#')).peekable();
        assert!(lines.peek().is_some(), "{file} is empty");
        assert!(self.page.contains(&lines.collect::<Vec<_>>().join("\n")), "the guide's {file} differs");
    }
}

impl Deref for Guide {
    type Target = Bed;

    fn deref(&self) -> &Bed {
        &self.bed
    }
}
