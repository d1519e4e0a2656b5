//! Finds the files of an inventory as Ansible does: those in an inventory folder, and those in `group_vars/` and
//! `host_vars/` beside the inventory and beside the definition.

use std::path::{Path, PathBuf};

use path_clean::clean;

use super::{
    Inventory, document, ini,
    inventory::VarsFolder,
    vars::{Var, Vars},
};
use crate::{
    members::{
        Shape,
        builder::{ListBuilder, field_name},
        format::{self, Listing},
        unresolved::ANY_OTHER,
    },
    prelude::*,
    syntax::{source::SourceText, yaml},
};

const GROUP_VARS: &str = "group_vars";
const HOST_VARS: &str = "host_vars";

/// The endings of a file of variables. Only the first that exists is read.
const VARS_ENDINGS: [&str; 4] = ["", ".yml", ".yaml", ".json"];

/// The endings of the files in an inventory folder that are no inventory.
const IGNORED: [&str; 12] =
    [".pyc", ".pyo", ".swp", ".bak", "~", ".rpm", ".md", ".txt", ".rst", ".orig", ".cfg", ".retry"];

const ASK_ANSIBLE: &str = "have Ansible list the hosts: `members: {run: ansible-inventory -i PATH --list}`";

/// The folders from which an inventory in this file would get variables. Like `file`, they are relative to the definition.
pub fn vars_folders(file: &Path) -> BTreeSet<PathBuf> {
    let places = [file.parent().unwrap_or(Path::new("")), Path::new("")];
    places.iter().flat_map(|place| [GROUP_VARS, HOST_VARS].map(|name| clean(place.join(name)))).collect()
}

/// Reads the members in a file or an inventory folder. The flag is true if they come from more than that one file.
pub fn read(
    library: &mut Library,
    place: Place,
    path: &Path,
    span: Span,
    shape: &Shape,
) -> Result<(Vec<Member>, bool), Problem> {
    let is_inventory = |name: &str, _| {
        !name.starts_with('.')
            && ![GROUP_VARS, HOST_VARS, "vars_plugins"].contains(&name)
            && !IGNORED.iter().any(|it| name.ends_with(it))
    };
    let names = library.files_under(path, span, &is_inventory)?;
    let beside = if names.is_some() { path } else { path.parent().unwrap_or(path) };
    let mut folders = vec![clean(beside), clean(&place.scope.folder)];
    folders.dedup();
    let mut inventory = Inventory::new(ListBuilder::default());
    match &names {
        Some(names) => names
            .iter()
            .try_for_each(|name| add(&mut inventory, library.list_source(&path.join(name), span)?, name))?,
        None => {
            let has_vars = [GROUP_VARS, HOST_VARS]
                .iter()
                .any(|name| matches!(library.entries(&beside.join(name), span), Ok(Some(_))));
            let source = library.list_source(path, span)?;
            match format::read_listing(source, shape)? {
                Listing::Inventory(read) => inventory = *read,
                Listing::Ids(_) if has_vars => ini::read(&mut inventory, source)?,
                Listing::Ids(members) | Listing::Members(members) => return Ok((members, false)),
            }
        }
    }
    inventory.group("all", span)?;
    inventory.group("ungrouped", span)?;
    let mut has_other_files = names.is_some();
    for folder in folders {
        let groups = read_vars(library, &folder.join(GROUP_VARS), span, &|name| inventory.has_group(name))?;
        let hosts = read_vars(library, &folder.join(HOST_VARS), span, &|name| inventory.has_host(name))?;
        has_other_files |= !groups.is_empty() || !hosts.is_empty();
        inventory.add_folder(VarsFolder { groups, hosts }, span)?;
    }
    Ok((inventory.members(shape, &|span| library.source(span))?, has_other_files))
}

/// Adds one file of an inventory folder.
fn add(inventory: &mut Inventory, source: &SourceText, name: &Path) -> Result<(), Problem> {
    let Some(first) = source.lines().next() else { return Ok(()) };
    if source.text.starts_with("#!") {
        return Err(source.span(&source.text).problem("this is an inventory script").suggest(ASK_ANSIBLE));
    }
    let has_ending = VARS_ENDINGS[1..].iter().any(|ending| name.to_string_lossy().ends_with(ending));
    if !has_ending && !format::is_yaml(first) && !first.starts_with('{') {
        return ini::read(inventory, source);
    }
    yaml::parse_ansible(source)?
        .iter()
        .try_for_each(|node| refuse_plugin(node).and_then(|()| document::read(inventory, node)))
}

pub fn refuse_plugin(document: &Node) -> Result<(), Problem> {
    let plugin = document.get("plugin").filter(|plugin| plugin.text().is_some());
    plugin.map_or(Ok(()), |plugin| {
        Err(plugin.span.problem("this configures an inventory plugin of Ansible").suggest(ASK_ANSIBLE))
    })
}

/// The variables in a `group_vars` or a `host_vars` folder, by the name of each group or host that `exists`.
fn read_vars(
    library: &mut Library,
    folder: &Path,
    span: Span,
    exists: &dyn Fn(&str) -> bool,
) -> Result<HashMap<String, Vars>, Problem> {
    let entries = library.entries(folder, span)?.unwrap_or_default();
    let is_vars = |name: &str, is_folder: bool| {
        let ending = name.rfind('.').map_or("", |dot| &name[dot..]);
        !name.starts_with('.')
            && !name.ends_with('~')
            && VARS_ENDINGS[..if is_folder { 1 } else { 4 }].contains(&ending)
    };
    let mut found = HashMap::new();
    for (ending, entry) in
        VARS_ENDINGS.iter().flat_map(|ending| entries.iter().map(move |entry| (ending, entry)))
    {
        let owner = entry.name.to_str().and_then(|name| name.strip_suffix(ending));
        let Some(owner) = owner.filter(|owner| exists(owner) && !found.contains_key(*owner)) else {
            continue;
        };
        let path = folder.join(&entry.name);
        let files: Vec<PathBuf> = match library.files_under(&path, span, &is_vars)? {
            Some(names) => names.iter().map(|name| path.join(name)).collect(),
            None => vec![path],
        };
        let vars = files
            .iter()
            .map(|file| vars_in(library.list_source(file, span)?, file))
            .collect::<Result<Vec<_>, _>>()?;
        found.insert(owner.to_owned(), vars.concat());
    }
    Ok(found)
}

fn vars_in(source: &SourceText, file: &Path) -> Result<Vars, Problem> {
    if source.text.starts_with("$ANSIBLE_VAULT;") {
        // The whole path would make the definition depend on the folder from which it is read.
        let name = file.file_name().unwrap_or_default().display();
        let reason = format!("not set in any readable file, and may be in the encrypted file {name}");
        return Ok(vec![(ANY_OTHER.to_owned(), Var::Unresolved(reason.into()))]);
    }
    let mut vars =
        yaml::parse_ansible(source)?.iter().map(document::vars).collect::<Result<Vec<_>, _>>()?.concat();
    for (_, var) in
        vars.iter_mut().filter(|(key, var)| is_named_like_secret(key) && matches!(var, Var::Known(_)))
    {
        *var = Var::Unresolved("named like a secret, and would be stored with the run".into());
    }
    Ok(vars)
}

fn is_named_like_secret(key: &str) -> bool {
    const ENDINGS: [&str; 11] = [
        "password",
        "passwd",
        "pass",
        "passphrase",
        "pw",
        "secret",
        "token",
        "api_key",
        "access_key",
        "secret_key",
        "private_key",
    ];
    let name = format!("_{}", field_name(key));
    ENDINGS
        .iter()
        .any(|ending| name.trim_end_matches('s').ends_with(&format!("_{}", ending.trim_end_matches('s'))))
}
