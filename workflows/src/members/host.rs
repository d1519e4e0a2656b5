//! Refuses numeric hosts that the resolver would expand to the address of some other machine.

use std::net::Ipv4Addr;

use super::Member;
use crate::syntax::source::Problem;

/// A host that is made of numbers, but is not an IPv4 address in its usual form.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is a number, not a host name or a full IPv4 address, so it could reach the wrong machine")]
pub struct NumericHost(pub String);

impl Member {
    /// Refuses this member if `field`, which steps connect to, holds a number in place of a host.
    pub(crate) fn check_host(&self, field: &str) -> Result<(), Problem> {
        let host = self.text(field).filter(|_| field != "id" || !self.has_address());
        let Some(Err(error)) = host.map(|host| check_host(&host)) else { return Ok(()) };
        let suggestion = match field {
            "id" => "name the field that holds the host, as with `id: name` under `members`",
            _ => "use the field that holds the host's name or address",
        };
        let message = format!("a step connects to the `{field}` of the member `{}`, but {error}", self.id);
        Err(Problem { span: None, message, suggestion: Some(suggestion.to_owned()) })
    }
}

/// Refuses a host that must not be dialled: `17` would be read as 0.0.0.17, `10.1` as 10.0.0.1, `0x7f000001` as
/// 127.0.0.1 and `010.0.0.1` as 8.0.0.1.
///
/// `target` is `HOST`, `USER@HOST`, `HOST:PORT` or a URL. Pass a URL as it was written, because a URL parser would
/// already have turned such a number into an address.
pub fn check_host(target: &str) -> Result<(), NumericHost> {
    let target = target.trim();
    let after_scheme = target.split_once("://").map_or(target, |(_, rest)| rest);
    // A URL parser takes `\` for `/`, and skips extra ones before the host.
    let authority =
        after_scheme.split(['/', '\\', '?', '#']).find(|part| !part.is_empty()).unwrap_or_default();
    let address = authority.rsplit('@').next().unwrap_or_default();
    // An IPv6 address has several colons.
    let host =
        address.split_once(':').filter(|(_, port)| !port.contains(':')).map_or(address, |(host, _)| host);
    let numbers = host.strip_suffix('.').unwrap_or(host);
    if numbers.split('.').all(is_number) && numbers.parse::<Ipv4Addr>().is_err() {
        return Err(NumericHost(host.to_owned()));
    }
    Ok(())
}

fn is_number(part: &str) -> bool {
    match part.strip_prefix("0x").or_else(|| part.strip_prefix("0X")) {
        Some(digits) => digits.bytes().all(|digit| digit.is_ascii_hexdigit()),
        None => !part.is_empty() && part.bytes().all(|digit| digit.is_ascii_digit()),
    }
}
