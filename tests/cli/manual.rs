//! The manual, checked against the checkout and the program.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::harness::*;

/// The README and the pages in these folders, each with its text.
fn pages(folders: &[&str]) -> Vec<(PathBuf, String)> {
    let root = Path::new(CHECKOUT);
    let files = folders.iter().flat_map(|folder| fs::read_dir(root.join(folder))).flatten();
    let files = files.map(|file| file.unwrap().path()).chain([root.join("README.md")]);
    let pages = files.filter(|file| file.extension().is_some_and(|end| end == "md"));
    pages.map(|page| (page.clone(), fs::read_to_string(page).unwrap())).collect()
}

/// All but the blocks of code.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

fn anchors(page: &str) -> Vec<String> {
    let anchor = |line: &str| {
        let heading = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        heading.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut links = 0;
    for (page, text) in pages(&["docs", "docs/guides", "docs/reference", "docs/contributing"]) {
        for rest in prose(&text).split("](").skip(1).filter(|rest| !rest.starts_with("https://")) {
            let link = rest.split(')').next().unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || anchors(&fs::read_to_string(&file).unwrap()).iter().any(|it| it == anchor);
            assert!(file.exists() && (anchor.is_empty() || has_anchor()), "{link} in {}", page.display());
            links += 1;
        }
    }
    assert!(links > 100);
}

#[test]
fn every_definition_in_the_reference_is_valid() {
    let bed = Bed::new();
    bed.write("hosts.csv", "id\nweb-1\n");
    bed.write("inventory.ini", "[web]\nweb-1\n");
    let mut definitions = 0;
    for (page, text) in pages(&["docs", "docs/reference"]) {
        let blocks = text.split("```").filter_map(|block| block.strip_prefix("yaml\n"));
        for block in
            blocks.filter(|block| block.starts_with("kind: ") && !block.starts_with("kind: provider"))
        {
            definitions += 1;
            let file = format!("{}-{definitions}.yaml", page.file_stem().unwrap().display());
            bed.write(&file, block);
            bed.ok(&format!("validate {file}"));
        }
    }
    assert!(definitions > 10);
}

#[test]
fn every_command_and_option_is_in_the_reference() {
    let (bed, manual) =
        (Bed::new(), fs::read_to_string(format!("{CHECKOUT}/docs/reference/command-line.md")).unwrap());
    let mut unread = vec![String::new()];
    let mut commands = 0;
    while let Some(command) = unread.pop() {
        let help = bed.ok(&format!("{command} -h")).stdout;
        let words = help.split(|c: char| !c.is_ascii_lowercase() && c != '-');
        for option in words.filter(|word| word.starts_with("--") && !["--help", "--version"].contains(word)) {
            assert!(manual.contains(option), "{command} {option}");
        }
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
        for name in names.map(|name| format!("{command} {name}").trim().to_owned()) {
            assert!(manual.contains(&format!("`{name}")), "{name}");
            unread.push(name);
            commands += 1;
        }
    }
    assert!(commands > 20);
}
