//! Ansible's host patterns, such as `web:&eu:!canary`.

use regex::Regex;

use crate::prelude::*;

/// The field with a host's groups, if a variable has taken the name `groups`.
pub const TRUE_GROUPS: &str = "_groups";

/// One part of a pattern.
struct Term<'a> {
    /// `&`, `!`, or nothing.
    sign: &'a str,
    text: &'a str,
    regex: Regex,
}

pub struct HostPattern<'a>(Vec<Term<'a>>);

/// A name in which `*` stands for any text.
pub fn wildcard(name: &str) -> Result<Regex, String> {
    compile(name, &format!("^{}$", regex::escape(name).replace(r"\*", ".*")))
}

fn compile(written: &str, regex: &str) -> Result<Regex, String> {
    Regex::new(regex).map_err(|error| {
        format!(
            "`{written}` is not a valid pattern: {}",
            error.to_string().lines().last().unwrap_or_default()
        )
    })
}

/// The regular expression for a shell's pattern, with `*`, `?` and `[…]`.
fn glob(text: &str) -> Result<String, String> {
    let (mut regex, mut rest) = (String::from("^"), text);
    let plain = |text: &str| regex::escape(text).replace(r"\*", ".*").replace(r"\?", ".");
    while let Some((before, (set, after))) =
        rest.split_once('[').and_then(|(before, it)| Some((before, it.split_once(']')?)))
    {
        let is_index = set
            .trim_start_matches('-')
            .split([':', '-'])
            .all(|part| part.bytes().all(|it| it.is_ascii_digit()));
        if is_index && after.is_empty() {
            return Err(format!(
                "`{text}` takes hosts by their position in a group, which is not supported; name them"
            ));
        }
        let (negation, set) = set.strip_prefix('!').map_or(("", set), |set| ("^", set));
        regex += &format!("{}[{negation}{}]", plain(before), regex::escape(set).replace(r"\-", "-"));
        rest = after;
    }
    Ok(regex + &plain(rest) + "$")
}

impl<'a> HostPattern<'a> {
    pub fn new(pattern: &'a str) -> Result<Self, String> {
        let mut depth = 0;
        let is_separator = |character: char| {
            depth += i32::from(character == '[') - i32::from(character == ']');
            depth <= 0 && (character == ':' || character.is_whitespace())
        };
        let parts: Vec<&str> = match pattern.contains(',') || pattern.parse::<std::net::Ipv6Addr>().is_ok() {
            true => pattern.split(',').collect(),
            false => pattern.split(is_separator).collect(),
        };
        let term = |part: &'a str| {
            let (sign, text) = part.split_at(part.starts_with(['&', '!']).into());
            let regex =
                text.strip_prefix('~').map_or_else(|| glob(text), |regex| Ok(format!("^(?:{regex})")))?;
            Ok(Term { sign, text, regex: compile(text, &regex)? })
        };
        let terms: Vec<Term> = parts
            .into_iter()
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .map(term)
            .collect::<Result<_, String>>()?;
        if terms.is_empty() { Err("the pattern is empty".into()) } else { Ok(Self(terms)) }
    }

    /// Whether the pattern has each of these members. A part that matches none is an error, since a typo in
    /// `!canary` would change the wrong hosts.
    pub fn matches(&self, members: &[Member]) -> Result<Vec<bool>, String> {
        let mut chosen = vec![self.0.iter().all(|term| !term.sign.is_empty()); members.len()];
        let mut allowed = vec![true; members.len()];
        for term in &self.0 {
            for (index, is_match) in term.matches(members)?.into_iter().enumerate() {
                match term.sign {
                    "" => chosen[index] |= is_match,
                    sign => allowed[index] &= is_match == (sign == "&"),
                }
            }
        }
        Ok(chosen.into_iter().zip(allowed).map(|(chosen, allowed)| chosen && allowed).collect())
    }
}

impl Term<'_> {
    fn matches(&self, members: &[Member]) -> Result<Vec<bool>, String> {
        let is_in_group = |member: &Member| {
            let groups = member
                .fields
                .get(TRUE_GROUPS)
                .or(member.fields.get("groups"))
                .and_then(Value::as_array)
                .map_or(&[][..], Vec::as_slice);
            let mut names = groups
                .iter()
                .filter_map(Value::as_str)
                .chain(["all"])
                .chain(groups.is_empty().then_some("ungrouped"));
            names.any(|name| self.regex.is_match(name))
        };
        // In a part without a sign, a host's own name wins over a group's.
        let is_host = self.sign.is_empty() && members.iter().any(|member| member.id == self.text);
        let is_wild = self.text.starts_with('~') || self.text.contains(['.', '?', '*', '[']);
        let is_group = members.iter().any(is_in_group);
        let is_match = |member: &Member| match is_host {
            true => member.id == self.text,
            false => is_in_group(member) || (is_wild || !is_group) && self.regex.is_match(&member.id),
        };
        let matches = Vec::from_iter(members.iter().map(is_match));
        matches
            .contains(&true)
            .then_some(matches)
            .ok_or_else(|| format!("`{}` in `limit` matches no host", self.text))
    }
}
