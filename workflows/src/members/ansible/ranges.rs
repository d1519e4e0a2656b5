//! The name of a host in an inventory, which may have a port and ranges, as `web[01:20]:2222` does.

use super::inventory::count_expansion;
use crate::{
    limits::{MEMBERS, NAME_BYTES},
    members::builder::too_many,
    prelude::*,
};

pub fn split_port(pattern: &str) -> (&str, Option<&str>) {
    let is_address = |text: &str| text.parse::<std::net::Ipv6Addr>().is_ok();
    let (host, port) = match pattern.rsplit_once(':') {
        Some((host, port)) if !is_address(pattern) && port.parse::<u16>().is_ok() => (host, Some(port)),
        _ => (pattern, None),
    };
    let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    (bare.filter(|address| is_address(address)).unwrap_or(host), port)
}

/// Expands the ranges in a pattern. Each host counts for `per_host` in `expanded`, before any host is allocated.
pub fn expand(
    pattern: &str,
    span: Span,
    per_host: usize,
    expanded: &mut usize,
) -> Result<Vec<String>, Problem> {
    let malformed = || {
        let problem = span.problem(format!("`{pattern}` is neither a host nor a range of hosts"));
        problem.suggest("write a range as `web[01:20]`, `web[1:9:2]` or `db-[a:f]`")
    };
    if pattern.len() > NAME_BYTES {
        return Err(span.problem(format!("the name of a host has over {NAME_BYTES} bytes")));
    }
    let (mut ranges, mut hosts, mut rest) = (Vec::new(), 1_usize, pattern);
    while let Some((before, after)) = rest.split_once('[') {
        let (inside, after) = after.split_once(']').ok_or_else(malformed)?;
        let values = range(inside).ok_or_else(malformed)?;
        hosts = hosts.saturating_mul(values.len());
        if hosts > MEMBERS {
            return Err(too_many(span));
        }
        ranges.push((before, values));
        rest = after;
    }
    if rest.contains([']', '=', ',']) || (rest.ends_with(':') && !rest.ends_with("::")) {
        return Err(malformed());
    }
    count_expansion(expanded, hosts.saturating_mul(per_host), span)?;
    let name = |index: usize| {
        let (mut name, mut period) = (String::new(), hosts);
        for (before, values) in &ranges {
            period /= values.len();
            name.extend([*before, values[index / period % values.len()].as_str()]);
        }
        name + rest
    };
    Ok((0..hosts).map(name).collect())
}

/// Expands `FIRST:LAST` or `FIRST:LAST:STRIDE`. Stops at one value over the member limit, so the caller can refuse
/// it.
fn range(text: &str) -> Option<Vec<String>> {
    let (first, last, stride) = match text.splitn(4, ':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, stride] => (first, last, stride.parse().ok().filter(|&stride| stride > 0)?),
        _ => return None,
    };
    let values: Vec<String> = match (first.as_bytes(), last.as_bytes()) {
        (&[first], &[last]) if first.is_ascii_alphabetic() && last.is_ascii_alphabetic() => {
            let letters = (first..=last).filter(u8::is_ascii_alphabetic);
            letters.step_by(stride).map(|letter| char::from(letter).into()).collect()
        }
        _ => {
            let width = if first.starts_with('0') { first.len().min(u8::MAX.into()) } else { 0 };
            let first: u64 = if first.is_empty() { 0 } else { first.parse().ok()? };
            let numbers = (first..=last.parse().ok()?).step_by(stride).take(MEMBERS + 1);
            numbers.map(|number| format!("{number:0width$}")).collect()
        }
    };
    Some(values).filter(|values| !values.is_empty())
}
