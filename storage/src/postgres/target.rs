//! Connection settings. They come from the URL, then from libpq's variables and files, and then from its
//! defaults.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::limits::{CONNECT_SECONDS, LEASE_SECONDS, LEASE_SECONDS_ALLOWED};
use super::{passfile, tls, url};

/// The supported keywords, each with the environment variable that supplies its default.
const KEYWORDS: [(&str, Option<&str>); 16] = [
    ("host", Some("PGHOST")),
    ("port", Some("PGPORT")),
    ("dbname", Some("PGDATABASE")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("passfile", Some("PGPASSFILE")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("application_name", Some("PGAPPNAME")),
    ("options", Some("PGOPTIONS")),
    ("target_session_attrs", None),
    ("lease_seconds", None),
];

const UNKNOWN_SSLMODE: &str = "sslmode must be disable, allow, prefer, require, verify-ca or verify-full";

/// Where a local server's socket is on Debian and Red Hat, and elsewhere.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// A PostgreSQL database and the settings for connecting to it. `Display` leaves out the password.
pub struct Target {
    /// For each host, the configurations to try in order, such as with TLS and then without.
    pub(super) hosts: Vec<Vec<Config>>,
    pub(super) tls: MakeRustlsConnect,
    pub(super) connect_timeout: Duration,
    pub(super) term: Duration,
    /// Whether to accept a primary on which this user's transactions are read-only.
    pub(super) is_read_only: bool,
    name: String,
}

/// Why a PostgreSQL URL cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("the PostgreSQL URL cannot be used: {0}")]
pub struct BadTarget(String);

struct Settings {
    values: BTreeMap<String, String>,
    home: Option<PathBuf>,
}

impl Settings {
    fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// The file that the setting `key` names, or else the file `usual` in the home folder, if that exists.
    fn file(&self, key: &str, usual: &str) -> Option<PathBuf> {
        let usual = || Some(self.home.as_ref()?.join(usual)).filter(|path| path.exists());
        self.get(key).map(PathBuf::from).or_else(usual)
    }

    fn seconds(&self, key: &str, default: u64) -> Result<u64, String> {
        self.get(key).map_or(Ok(default), str::parse).map_err(|_| format!("{key} must be a whole number"))
    }
}

impl Target {
    /// Reads a URL. `variable` looks in the environment for what the URL leaves out, as libpq would.
    pub fn new(url: &str, variable: &dyn Fn(&str) -> Option<String>) -> Result<Self, BadTarget> {
        Self::read(url, &|name| variable(name).filter(|value| !value.is_empty())).map_err(BadTarget)
    }

    /// The same database, on a server that need not take writes.
    pub(super) fn read_only(&self) -> Self {
        let mut hosts = self.hosts.clone();
        for config in hosts.iter_mut().flatten() {
            config.target_session_attrs(TargetSessionAttrs::Any);
        }
        Self { hosts, tls: self.tls.clone(), is_read_only: true, name: self.name.clone(), ..*self }
    }

    fn read(url: &str, variable: &dyn Fn(&str) -> Option<String>) -> Result<Self, String> {
        let mut values = url::settings(url)?;
        if let Some(key) = values.keys().find(|key| KEYWORDS.iter().all(|(known, _)| known != key)) {
            // With a stray `@` in the query, the key may be part of a password, and so must not be printed.
            let is_suspect = url.split_once('?').is_some_and(|(_, query)| query.contains('@'));
            let key =
                if is_suspect { "one of its parameters".into() } else { format!("the parameter `{key}`") };
            return Err(format!(
                "{key} is not supported; choose from {}",
                KEYWORDS.map(|(key, _)| key).join(", ")
            ));
        }
        for (key, name) in KEYWORDS {
            if let Some(value) = name.and_then(variable) {
                values.entry(key.to_owned()).or_insert(value);
            }
        }
        let settings = Settings { values, home: variable("HOME").map(PathBuf::from) };
        let user = settings.get("user").map(str::to_owned);
        let user = user.or_else(|| variable("USER")).or_else(|| variable("LOGNAME"));
        let user = user.ok_or("it names no user, and neither PGUSER nor USER is set")?;
        let database = settings.get("dbname").unwrap_or(&user);

        let roots = settings.file("sslrootcert", ".postgresql/root.crt");
        let trusts_system = roots.as_deref() == Some(Path::new(tls::SYSTEM));
        let mode = settings.get("sslmode").unwrap_or(if trusts_system { "verify-full" } else { "prefer" });
        let (modes, check): (&[SslMode], _) = match mode {
            "verify-full" => (&[SslMode::Require], tls::Check::Name(roots.unwrap_or(tls::SYSTEM.into()))),
            _ if trusts_system => return Err("sslrootcert=system needs sslmode=verify-full".into()),
            "verify-ca" => {
                (&[SslMode::Require], tls::Check::Issuer(roots.ok_or("verify-ca needs sslrootcert")?))
            }
            "require" => (&[SslMode::Require], roots.map_or(tls::Check::Nothing, tls::Check::Issuer)),
            "prefer" => (&[SslMode::Prefer, SslMode::Disable], tls::Check::Nothing),
            "allow" => (&[SslMode::Disable, SslMode::Prefer], tls::Check::Nothing),
            "disable" => (&[SslMode::Disable], tls::Check::Nothing),
            _ => return Err(UNKNOWN_SSLMODE.into()),
        };
        let mut identity = None;
        if mode != "disable"
            && let Some(certificate) = settings.file("sslcert", ".postgresql/postgresql.crt")
        {
            let key = settings.file("sslkey", ".postgresql/postgresql.key").ok_or("sslcert needs sslkey")?;
            identity = Some((certificate, key));
        }

        let mut base = common(&settings)?;
        base.user(&user).dbname(database);
        let (mut hosts, mut names) = (Vec::new(), Vec::new());
        for (host, port) in hosts_and_ports(&settings)? {
            let is_socket = host.starts_with('/');
            let mut config = base.clone();
            config.host(&host).port(port);
            let stored = || {
                let login = [if is_socket { "localhost" } else { &host }, &port.to_string(), database, &user];
                stored_password(&settings.file("passfile", ".pgpass")?, login)
            };
            if let Some(password) = settings.get("password").map(str::to_owned).or_else(stored) {
                config.password(password);
            }
            let modes = if is_socket { &[SslMode::Disable] } else { modes };
            hosts.push(modes.iter().map(|mode| config.clone().ssl_mode(*mode).clone()).collect());
            let host = if host.contains(':') { format!("[{host}]") } else { host };
            names.push(format!("{host}:{port}"));
        }

        let term = settings.seconds("lease_seconds", LEASE_SECONDS)?;
        if !LEASE_SECONDS_ALLOWED.contains(&term) {
            let (least, most) = LEASE_SECONDS_ALLOWED.into_inner();
            return Err(format!("lease_seconds must be from {least} to {most}"));
        }
        let connect_timeout = match settings.seconds("connect_timeout", CONNECT_SECONDS)? {
            0 => Duration::MAX,
            seconds => Duration::from_secs(seconds),
        };
        Ok(Self {
            hosts,
            tls: tls::connector(check, identity)?,
            connect_timeout,
            term: Duration::from_secs(term),
            is_read_only: false,
            name: format!("postgres://{user}@{}/{database}", names.join(",")),
        })
    }
}

/// Whether the target logs in with this password.
pub fn has_password(target: &Target, password: &[u8]) -> bool {
    target.hosts.iter().flatten().any(|config| config.get_password() == Some(password))
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// The settings that are the same for every host.
fn common(settings: &Settings) -> Result<Config, String> {
    let mut config = Config::new();
    config.application_name(settings.get("application_name").unwrap_or("rollbook"));
    if let Some(options) = settings.get("options") {
        config.options(options);
    }
    config.channel_binding(match settings.get("channel_binding") {
        None | Some("prefer") => ChannelBinding::Prefer,
        Some("require") => ChannelBinding::Require,
        Some("disable") => ChannelBinding::Disable,
        Some(_) => return Err("channel_binding must be disable, prefer or require".into()),
    });
    if !matches!(settings.get("target_session_attrs"), None | Some("read-write" | "primary")) {
        return Err("target_session_attrs must be read-write or primary, since a standby lags".into());
    }
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    Ok(config)
}

fn hosts_and_ports(settings: &Settings) -> Result<Vec<(String, u16)>, String> {
    let list = |key| settings.get(key).unwrap_or_default().split(',').collect::<Vec<_>>();
    let (hosts, ports) = (list("host"), list("port"));
    if ports.len() != 1 && ports.len() != hosts.len() {
        return Err("there must be one port, or one for each host".into());
    }
    let place = |(host, port): (&&str, &&str)| {
        let port = if port.is_empty() { Ok(5432) } else { port.parse() };
        let port = port.map_err(|_| "a port is not a number up to 65535")?;
        let has_socket = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
        let usual = || SOCKET_FOLDERS.into_iter().find(has_socket).unwrap_or(SOCKET_FOLDERS[0]);
        Ok((if host.is_empty() { usual() } else { host }.to_owned(), port))
    };
    hosts.iter().zip(ports.iter().cycle()).map(place).collect()
}

fn stored_password(file: &Path, login: [&str; 4]) -> Option<String> {
    if std::fs::metadata(file).ok()?.permissions().mode() & 0o077 != 0 {
        let file = file.display();
        tracing::warn!("{file} is ignored, because other users have access to it; fix that with `chmod 600`");
        return None;
    }
    passfile::password(&std::fs::read_to_string(file).ok()?, login)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(url: &str, variables: &[(&str, &str)]) -> Result<Target, BadTarget> {
        Target::new(url, &|name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn the_url_comes_before_the_environment() {
        let variables = [("PGHOST", "other"), ("PGPORT", "7"), ("PGPASSWORD", "theirs"), ("USER", "me")];
        let named = target("postgres://a:ours@one,[::1]/x", &variables).unwrap();
        assert_eq!(named.to_string(), "postgres://a@one:7,[::1]:7/x");
        assert!(has_password(&named, b"ours"));
        let bare = target("postgres://", &variables).unwrap();
        assert_eq!(bare.to_string(), "postgres://me@other:7/me");
        assert!(has_password(&bare, b"theirs"));
    }

    #[test]
    fn a_private_password_file_is_used() {
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join(".pgpass");
        std::fs::write(&file, "# note\ndb:1:*:a:wrong\ndb:*:x:a:ri\\:ght\n*:*:*:*:late\n").unwrap();
        for (mode, is_used) in [(0o600, true), (0o644, false)] {
            std::fs::set_permissions(&file, PermissionsExt::from_mode(mode)).unwrap();
            let target = target("postgres://a@db/x", &[("HOME", home.path().to_str().unwrap())]).unwrap();
            assert_eq!(has_password(&target, b"ri:ght"), is_used);
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (query, words) in [
            ("sslmod=require", "`sslmod`"),
            ("sslmode=on", "sslmode must be"),
            ("sslmode=verify-ca", "needs sslrootcert"),
            ("sslmode=require&sslrootcert=system", "verify-full"),
            ("sslmode=verify-full&sslrootcert=/no/such.pem", "/no/such.pem"),
            ("lease_seconds=0", "from 1 to 3600"),
            ("port=1,2", "one for each host"),
        ] {
            let error = target(&format!("postgres://a@db/x?{query}"), &[]).err().unwrap().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
