//! Refuses, before the run starts, a number that a step would connect to as if it were a host.
//!
//! A host that depends on a step's output, or that is behind a condition, is checked only when it is rendered.

use crate::{
    load::Checked,
    members::{NumericHost, check_host},
    prelude::*,
    syntax::template::{Compiled, Need, Reference, Root, Variables},
};

/// Checks a host, a `host:port` or a URL.
pub fn check(place: Place, target: &Checked, span: Span) -> Result<(), Problem> {
    if !place.is_reached() {
        return Ok(());
    }
    match &target.value {
        Some(text) => check_host(text).map_err(|error| {
            span.problem(error.to_string()).suggest("write the host's name or its full address")
        }),
        None => host_field(place, &target.template).map_or(Ok(()), |field| check_field(place, &field, span)),
    }
}

/// Checks every member's own address.
pub fn check_member(place: Place, span: Span) -> Result<(), Problem> {
    check_field(place, "id", span)?;
    match place.fleet {
        Some(fleet) if place.is_reached() => fleet.check_addresses(span),
        _ => Ok(()),
    }
}

/// Checks a field that a step connects to, in every member.
pub fn check_field(place: Place, field: &str, span: Span) -> Result<(), Problem> {
    match place.fleet {
        Some(fleet) if place.is_reached() => fleet.use_as_host(field, span),
        _ => Ok(()),
    }
}

/// The member's field that is the whole host in a template, as `ip` is in `http://{{ member.ip }}/health`.
///
/// It is found by rendering the template for a made-up member, with a number in one field at a time.
fn host_field(place: Place, template: &Template) -> Option<String> {
    const NUMBER: &str = "1234567";
    /// No real address is made of more fields.
    const FIELDS: usize = 16;
    let compiled = Compiled::of(template.as_str()).ok()?;
    let references = compiled.analysis.references.iter().filter(|reference| reference.root == Root::Member);
    let fields: BTreeSet<&str> = references.clone().filter_map(Reference::name).collect();
    let secrets = place.scope.secrets.iter().map(|name| (name.clone(), "x".to_owned())).collect();
    let is_host = |field: &&str| {
        let value = |name: &str| if name == *field { NUMBER } else { "x" };
        let member = Member {
            id: value("id").to_owned(),
            fields: fields.iter().map(|&name| (name.to_owned(), value(name).into())).collect(),
        };
        let params = &place.scope.params;
        let variables =
            Variables { params, member: Some(&member), secrets: Some(&secrets), steps: &|_| None };
        template.render(&variables).is_ok_and(|text| check_host(&text) == Err(NumericHost(NUMBER.to_owned())))
    };
    let always_read =
        references.filter(|reference| reference.need == Need::Always).filter_map(Reference::name);
    always_read.take(FIELDS).find(is_host).map(str::to_owned)
}
