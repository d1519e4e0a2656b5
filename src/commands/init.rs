//! `init`: writes a definition to start from.

use std::io::{ErrorKind, Write};

use serde_json::json;

use super::Invocation;
use crate::{prelude::*, terminal};

/// Each template's name and text. Its first line says what it is for.
const TEMPLATES: [(&str, &str); 4] = [
    ("patch-apt", include_str!("templates/patch-apt.yaml")),
    ("patch-dnf", include_str!("templates/patch-dnf.yaml")),
    ("restart", include_str!("templates/restart.yaml")),
    ("deploy", include_str!("templates/deploy.yaml")),
];

fn purpose(text: &str) -> &str {
    text.lines().next().unwrap_or_default().trim_start_matches("# ")
}

impl Invocation {
    pub(super) fn init(&self, template: Option<String>) -> Result<(), Error> {
        let list = || {
            terminal::columns("  ", TEMPLATES.map(|(name, text)| [name.to_owned(), purpose(text).to_owned()]))
        };
        let Some(name) = template else {
            let templates = TEMPLATES.map(|(name, text)| json!({"name": name, "purpose": purpose(text)}));
            return self.printer.print(&templates, || {
                format!("`rollbook init TEMPLATE` writes TEMPLATE.yaml. The templates:\n{}", list())
            });
        };
        let unknown = || Error::Usage(format!("there is no template `{name}`. The templates:\n{}", list()));
        let (_, text) = TEMPLATES.iter().find(|(known, _)| *known == name).ok_or_else(unknown)?;
        let file = format!("{name}.yaml");
        std::fs::File::create_new(&file).and_then(|mut new| new.write_all(text.as_bytes())).map_err(
            |error| match error.kind() {
                ErrorKind::AlreadyExists => {
                    Error::Usage(format!("{file} exists already, and is left as it is"))
                }
                _ => Error::Usage(format!("cannot write {file}: {error}")),
            },
        )?;
        let next = format!(
            "Wrote {file}. Put your inventory's path in it, and then see what it would do: rollbook plan {file}"
        );
        self.printer.print(&json!({"file": file}), || next)
    }
}
