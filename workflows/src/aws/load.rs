//! The `ec2` and `elb` providers, and EC2 as a source of members and as the end of a node.

use super::{Access, Ec2, Elb, Launch, STATE_FILTER};
use crate::{
    load::value::whole_number, prelude::*, provider::Backend, steps::WrittenRetry, syntax::forms::Named,
};

/// How to reach EC2. `{}` leaves it all to the environment.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Ec2", deny_unknown_fields)]
pub struct WrittenEc2 {
    /// The region. By default, that of the environment or the profile.
    pub region: Option<Text>,
    /// A profile of the AWS config. By default, the standard chain of credentials.
    pub profile: Option<Text>,
}

/// The running EC2 instances that meet all of `tags`, `filters` and `scaling_group`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Instances", deny_unknown_fields)]
pub struct WrittenInstances {
    /// Tags, each with a value or a list of values. `*` and `?` are wildcards.
    pub tags: Option<Named<Several>>,
    /// Filters of DescribeInstances, each with a value or a list of values.
    pub filters: Option<Named<Several>>,
    /// The name of a scaling group that has them in service.
    pub scaling_group: Option<Text>,
    /// The region. By default, that of the environment or the profile.
    pub region: Option<Text>,
    /// A profile of the AWS config. By default, the standard chain of credentials.
    pub profile: Option<Text>,
}

/// The targets of a load balancer's target group.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Elb", deny_unknown_fields)]
pub struct WrittenElb {
    /// Its ARN or its name.
    pub target_group: Text,
    /// The port to register on. Targets on other ports are then left alone. By default, the group's.
    pub port: Option<Text>,
    /// The region. By default that of the ARN, the environment or the profile.
    pub region: Option<Text>,
    /// A profile of the AWS config. By default, the standard chain of credentials.
    pub profile: Option<Text>,
}

/// Terminates the EC2 instance in the node's provider id. Its scaling group keeps its capacity.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "TerminateEc2", deny_unknown_fields)]
pub struct WrittenTerminateEc2 {
    /// How to reach EC2.
    pub ec2: WrittenEc2,
    /// The time that one attempt has. By default, 5m.
    pub timeout: Option<Text>,
    /// A number of attempts, or a policy. By default 3, with a backoff of 2s.
    pub retry: Option<Spanned<Short<WrittenRetry>>>,
}

pub fn access(place: Place, region: &Option<Text>, profile: &Option<Text>) -> Result<Access, Problem> {
    let region = optional(region, |text| place.non_empty(text))?;
    if let Some(region) = region.as_ref().filter(|region| !Access::is_region(region)) {
        let problem = region.span.problem(format!("`{region}` is not the name of a region"));
        return Err(problem.suggest("write one such as `eu-west-1`"));
    }
    let profile = optional(profile, |text| Ok(place.non_empty(text)?.value))?;
    Ok(Access { region: region.map(|text| text.value), profile })
}

pub fn ec2(place: Place, written: &WrittenEc2) -> Result<Backend, Problem> {
    Ok(Backend::Ec2(Ec2 { access: access(place, &written.region, &written.profile)?, ..Ec2::default() }))
}

pub fn elb(place: Place, written: &Short<WrittenElb>) -> Result<Backend, Problem> {
    let (name, port, mut access) = match written {
        Short::Text(name) => (name, &None, Access::default()),
        Short::Map(map) => (&map.target_group, &map.port, access(place, &map.region, &map.profile)?),
    };
    let name = place.non_empty(name)?;
    match name.split(':').collect::<Vec<_>>()[..] {
        [_] => {}
        ["arn", _, "elasticloadbalancing", region, _, resource] if resource.starts_with("targetgroup/") => {
            if access.region.get_or_insert_with(|| region.into()) != region {
                let problem = name.span.problem(format!("this target group is in {region}"));
                return Err(problem.suggest("leave `region` out"));
            }
        }
        _ => {
            let problem = name.span.problem("this is not the ARN of a target group");
            return Err(problem.suggest("write the ARN that has `:targetgroup/` in it, or the group's name"));
        }
    }
    let port = optional(port, |text| whole_number(&place.fixed(text)?, text.span, 1..=u16::MAX.into()))?;
    Ok(Backend::Elb(Elb { access, target_group: name.value, port: port.map(|port| port as u16) }))
}

pub fn source(place: Place, written: &Spanned<WrittenInstances>) -> Result<Source, Problem> {
    let mut filters = BTreeMap::new();
    add_filters(place, "tag:", &written.tags, &mut filters)?;
    add_filters(place, "", &written.filters, &mut filters)?;
    let scaling_group = optional(&written.scaling_group, |text| Ok(place.non_empty(text)?.value))?;
    if filters.is_empty() && scaling_group.is_none() {
        let problem = written.span.problem("this would select every instance in the region");
        return Err(problem.suggest("add `tags`, `filters` or `scaling_group`"));
    }
    filters.entry(STATE_FILTER.into()).or_insert_with(|| vec!["running".into()]);
    Ok(Source::Ec2(Ec2 { access: access(place, &written.region, &written.profile)?, filters, scaling_group }))
}

fn add_filters(
    place: Place,
    prefix: &str,
    written: &Option<Named<Several>>,
    filters: &mut BTreeMap<String, Vec<String>>,
) -> Result<(), Problem> {
    for (name, values) in written.iter().flat_map(|named| &named.0) {
        let values = values.as_slice().iter().map(|text| Ok(place.non_empty(text)?.value));
        let values = values.collect::<Result<Vec<_>, Problem>>()?;
        if values.is_empty() {
            return Err(name.span.problem(format!("`{name}` has no value")).suggest("give it at least one"));
        }
        if filters.insert(format!("{prefix}{name}"), values).is_some() {
            return Err(name.span.problem(format!("`{name}` is in `tags` too")).suggest("keep one of them"));
        }
    }
    Ok(())
}

/// Checks a group's spec, whose templates have been rendered. `group` is where to point if there is none.
pub fn launch(spec: Option<&Node>, group: Span) -> Result<Value, Problem> {
    let missing = || group.problem("a group on EC2 needs a `spec`");
    let spec = spec.ok_or_else(|| missing().suggest("add `spec: {image: …, instance_type: …}`"))?;
    let launch: Launch = spec.read()?;
    let Some([field, fault, remedy]) = launch.flaw() else { return Ok(json!(launch)) };
    Err(spec.get(field).unwrap_or(spec).span.problem(fault).suggest(remedy))
}
