//! Who may call the API, and what each may do.

use std::{
    fmt,
    fs::{self, DirBuilder, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use axum::http::{HeaderMap, header::AUTHORIZATION};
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
    /// Steer runs.
    Operate,
    /// Start runs, and so run any command as the server's user.
    Submit,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

/// The bearer of a token.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Caller {
    /// The token's name, which goes into the history.
    pub name: String,
    /// What it may do.
    pub role: Role,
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
    fs::read_to_string(file).map_err(unreadable)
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
        Ok(Self(vec![(digest, Caller { name: GENERATED.into(), role: Role::Submit })]))
    }

    /// The tokens in a file of lines `NAME ROLE TOKEN`.
    pub fn read(file: &Path) -> Result<Self, Error> {
        let mut tokens: Vec<([u8; 32], Caller)> = Vec::new();
        for (number, line) in (1..).zip(read_private(file)?.lines()) {
            let words: Vec<&str> =
                line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
            let (name, role, token) = match words[..] {
                [] => continue,
                [name, role, token] => (name, role, token),
                _ => return Err(line_error(file, number, "write a line as NAME ROLE TOKEN")),
            };
            let role =
                [Role::Read, Role::Operate, Role::Submit].into_iter().find(|it| it.to_string() == role);
            let role =
                role.ok_or_else(|| line_error(file, number, "the role must be read, operate or submit"))?;
            let digest = check(token).map_err(|cause| line_error(file, number, &cause))?;
            if tokens.iter().any(|(other, _)| *other == digest) {
                return Err(line_error(file, number, "an earlier line has the same token"));
            }
            tokens.push((digest, Caller { name: name.into(), role }));
        }
        if tokens.is_empty() {
            return Err(line_error(file, 1, "there is no token; write a line as NAME ROLE TOKEN"));
        }
        Ok(Self(tokens))
    }

    /// Returns the caller if the request has a known bearer token.
    pub fn identify(&self, headers: &HeaderMap) -> Option<Caller> {
        let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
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
