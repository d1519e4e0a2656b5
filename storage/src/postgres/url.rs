//! Parses a `postgres://` URL as libpq does. No error quotes the URL, because it may contain a password.

use std::collections::BTreeMap;
use std::ops::Range;

use percent_encoding::percent_decode_str;

const SCHEMES: [&str; 2] = ["postgres://", "postgresql://"];

/// Where the parts of a URL are.
struct Parts<'a> {
    user: &'a str,
    /// The position of the password in the URL, including the colon before it.
    password: Option<Range<usize>>,
    hosts: &'a str,
    database: &'a str,
    query: Option<&'a str>,
}

fn split(url: &str) -> Option<Parts<'_>> {
    let start = SCHEMES.iter().find(|scheme| url.starts_with(**scheme))?.len();
    let rest = &url[start..];
    // A `?` may be part of a password, and a `/` may not.
    let login = rest[..rest.find('/').unwrap_or(rest.len())].rfind('@').map(|at| &rest[..at]);
    let login = login.filter(|login| login.split(':').next().is_some_and(|user| !user.contains('?')));
    let rest = login.map_or(rest, |login| &rest[login.len() + 1..]);
    let (rest, query) = rest.split_once('?').map_or((rest, None), |(rest, query)| (rest, Some(query)));
    let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
    let login = login.unwrap_or_default();
    let colon = login.find(':');
    let password = colon.map(|colon| start + colon..start + login.len());
    Some(Parts { user: &login[..colon.unwrap_or(login.len())], password, hosts, database, query })
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    decoded.map(Into::into).ok_or_else(|| "a percent escape is not valid text".into())
}

/// The URL's settings under libpq's keywords. `host` and `port` are lists of the same length.
pub fn settings(url: &str) -> Result<BTreeMap<String, String>, String> {
    const ESCAPE: &str = "in a password, write `/`, `?` and `@` as %2F, %3F and %40";
    let parts = split(url).ok_or("it must start with postgres:// or postgresql://")?;
    if parts.database.contains('@') {
        return Err(format!("there is an `@` after the host; {ESCAPE}"));
    }
    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for place in parts.hosts.split(',') {
        let (host, port) = match place.strip_prefix('[') {
            Some(rest) => {
                let (host, rest) = rest.split_once(']').ok_or("an IPv6 address lacks its `]`")?;
                (host, rest.strip_prefix(':').unwrap_or(rest))
            }
            None => place.split_once(':').unwrap_or((place, "")),
        };
        hosts.push(decode(host)?);
        ports.push(port);
    }
    let password = parts.password.map_or("", |range| &url[range][1..]);
    let mut settings = BTreeMap::from([
        ("user".to_owned(), decode(parts.user)?),
        ("password".to_owned(), decode(password)?),
        ("host".to_owned(), hosts.join(",")),
        ("port".to_owned(), if ports.concat().is_empty() { String::new() } else { ports.join(",") }),
        ("dbname".to_owned(), decode(parts.database)?),
    ]);
    for pair in parts.query.into_iter().flat_map(|query| query.split('&')).filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').ok_or_else(|| format!("a parameter lacks `=`; {ESCAPE}"))?;
        settings.insert(decode(key)?, decode(value)?);
    }
    settings.retain(|_, value| !value.is_empty());
    Ok(settings)
}

/// A PostgreSQL URL with its password left out. Gives `None` for any other text.
pub fn without_password(url: &str) -> Option<String> {
    let parts = split(url)?;
    if settings(url).is_err() {
        // In a malformed URL the password could end anywhere, so everything is hidden.
        return Some(SCHEMES[0].to_owned() + "...");
    }
    let mut bare = url[..url.len() - parts.query.map_or(0, |query| query.len() + 1)].to_owned();
    bare.replace_range(parts.password.unwrap_or_default(), "");
    let is_secret = |pair: &str| {
        decode(pair).is_ok_and(|pair| pair.starts_with("password=") || pair.starts_with("sslpassword="))
    };
    let kept = parts.query.into_iter().flat_map(|query| query.split('&')).filter(|pair| !is_secret(pair));
    for (place, pair) in kept.enumerate() {
        bare.push(if place == 0 { '?' } else { '&' });
        bare.push_str(pair);
    }
    Some(bare)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(url: &str) -> String {
        settings(url)
            .unwrap()
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn libpqs_forms_are_read() {
        assert_eq!(read("postgresql://"), "");
        assert_eq!(read("postgres://a:p%2F@ss?@db:1/x"), "dbname=x host=db password=p/@ss? port=1 user=a");
        assert_eq!(
            read("postgres://[::1]:1,b/x?sslmode=require"),
            "dbname=x host=::1,b port=1, sslmode=require"
        );
        assert_eq!(read("postgres://%2Frun%2Fpg/x"), "dbname=x host=/run/pg");
        assert_eq!(read("postgres:///x?host=/run/pg&user=a@b"), "dbname=x host=/run/pg user=a@b");
        assert_eq!(read("postgres://db?user=a@b"), "host=db user=a@b");
    }

    #[test]
    fn the_password_is_left_out_wherever_it_is() {
        let bare = |url| without_password(url).unwrap();
        assert_eq!(bare("postgres://a:secret@db/x?sslmode=require"), "postgres://a@db/x?sslmode=require");
        assert_eq!(bare("postgres://db/x?p%61ssword=secret&user=a"), "postgres://db/x?user=a");
        assert_eq!(bare("postgres://a:sec/ret@db/x"), "postgres://...");
        assert_eq!(without_password("/var/lib/rollbook"), None);
    }

    proptest! {
        #[test]
        fn no_password_shows_however_badly_it_is_escaped(odd in "[/?@:#%&,\\[\\]é1]{0,5}") {
            let url = format!("postgres://a:SECRET{odd}SECRET@db/x");
            prop_assert!(!without_password(&url).unwrap().contains("SECRET"));
            prop_assert!(!settings(&url).err().unwrap_or_default().contains("SECRET"));
        }
    }
}
