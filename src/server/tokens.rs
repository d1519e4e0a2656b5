//! Who may call the API, and what each may do.

use std::{
    fmt,
    fs::{self, DirBuilder, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use axum::http::HeaderValue;
use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{error::Error, limits::SHORTEST_TOKEN};

/// The name of the token that a server generates for itself.
const GENERATED: &str = "admin";

/// What a token may do. Each role includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Look at runs, and check definitions.
    Read,
    /// Start runbooks, and steer the runs that it has started.
    Run,
    /// Steer any run, and answer what it asks.
    Operate,
    /// Start any definition, and so run any command as the server's user.
    Submit,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

/// The bearer of a token.
#[derive(Clone, PartialEq, Serialize, JsonSchema)]
pub struct Caller {
    /// The token's name, which goes into the history.
    pub name: String,
    /// What it may do.
    pub role: Role,
    /// The only runbooks that it may start, if it is limited to some.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runbooks: Option<Vec<String>>,
}

/// Tokens are compared as digests, so that timing reveals neither their text nor their length.
pub struct Tokens(Vec<([u8; 32], Caller)>);

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

/// The message never quotes the file, since any word in it may be a token in the wrong column.
fn line_error(file: &Path, line: usize, cause: &str) -> Error {
    Error::Usage(format!("{}:{line}: {cause}", file.display()))
}

fn check(token: &str) -> Result<[u8; 32], String> {
    let is_valid = token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic());
    if is_valid {
        return Ok(digest(token));
    }
    Err(format!("a token needs {SHORTEST_TOKEN} ASCII characters or more; `openssl rand -hex 32` makes one"))
}

fn read_private(file: &Path) -> Result<String, Error> {
    let unreadable = |cause| Error::Usage(format!("cannot read the tokens in {}: {cause}", file.display()));
    if fs::metadata(file).map_err(unreadable)?.permissions().mode() & 0o004 != 0 {
        tracing::warn!("every user may read {}; `chmod 600` it", file.display());
    }
    // An editor may have put a byte-order mark first, which would become a part of the first name.
    Ok(fs::read_to_string(file).map_err(unreadable)?.trim_start_matches('\u{feff}').to_owned())
}

/// Writes a new token file atomically. If two servers start at once, the first one's token is kept.
fn generate(file: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(file.parent().unwrap_or(file))?;
    let draft = file.with_extension(format!("{:016x}", rand::random::<u64>()));
    let mut written = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let token = format!("{:032x}{:032x}\n", rand::random::<u128>(), rand::random::<u128>());
    let linked = (written.write_all(token.as_bytes()).and_then(|()| written.sync_all()))
        .and_then(|()| fs::hard_link(&draft, file));
    fs::remove_file(&draft)?;
    linked.or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

impl Tokens {
    /// Reads the single token in `file`, and generates the file if it is missing.
    pub fn generated(file: &Path) -> Result<Self, Error> {
        if !file.exists() {
            generate(file)
                .map_err(|cause| Error::Server(format!("cannot write {}: {cause}", file.display())))?;
        }
        let digest = check(read_private(file)?.trim()).map_err(|cause| line_error(file, 1, &cause))?;
        Ok(Self(vec![(digest, Caller { name: GENERATED.into(), role: Role::Submit, runbooks: None })]))
    }

    /// The tokens in a file of lines `NAME ROLE TOKEN`, with `RUNBOOK,RUNBOOK` after a token that is limited to those.
    pub fn read(file: &Path) -> Result<Self, Error> {
        let mut tokens: Vec<([u8; 32], Caller)> = Vec::new();
        for (number, line) in (1..).zip(read_private(file)?.lines()) {
            let words: Vec<&str> =
                line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
            let (name, role, token, runbooks) = match words[..] {
                [] => continue,
                [name, role, token] => (name, role, token, None),
                [name, role @ "run", token, runbooks] => (name, role, token, Some(runbooks)),
                [_, "run", _, _, ..] => {
                    return Err(line_error(
                        file,
                        number,
                        "write the runbooks with commas between them, and no spaces",
                    ));
                }
                _ => {
                    let form = "write a line as NAME ROLE TOKEN; only the role run takes runbooks after that";
                    return Err(line_error(file, number, form));
                }
            };
            let roles = [Role::Read, Role::Run, Role::Operate, Role::Submit];
            let role = roles.into_iter().find(|it| it.to_string() == role);
            let role = role
                .ok_or_else(|| line_error(file, number, "the role must be read, run, operate or submit"))?;
            let runbooks = runbooks.map(|names| names.split_terminator(',').map(str::to_owned).collect());
            let digest = check(token).map_err(|cause| line_error(file, number, &cause))?;
            if tokens.iter().any(|(other, _)| *other == digest) {
                return Err(line_error(file, number, "an earlier line has the same token"));
            }
            tokens.push((digest, Caller { name: name.into(), role, runbooks }));
        }
        if tokens.is_empty() {
            return Err(line_error(file, 1, "there is no token; write a line as NAME ROLE TOKEN"));
        }
        Ok(Self(tokens))
    }

    pub fn callers(&self) -> impl Iterator<Item = &Caller> {
        self.0.iter().map(|(_, caller)| caller)
    }

    /// Returns the caller if this value of an `Authorization` header has a known bearer token.
    pub fn identify(&self, authorization: &HeaderValue) -> Option<Caller> {
        let (scheme, token) = authorization.to_str().ok()?.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("bearer") {
            return None;
        }
        let shown = digest(token.trim());
        let mut found = None;
        for (known, caller) in &self.0 {
            if bool::from(known[..].ct_eq(&shown[..])) {
                found = Some(caller);
            }
        }
        found.cloned()
    }
}
