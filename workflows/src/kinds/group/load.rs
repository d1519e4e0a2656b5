//! A group as users write it, and its loader.

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use super::{Allocation, CREATE_STEP, DESTROY_STEP, Goal, Group};
use crate::{
    aws,
    kinds::rolling_update::WrittenRollingUpdate,
    limits::MEMBERS,
    load::{KnownMembers, value},
    prelude::*,
    provider::{self, Dialect, ProviderRole, ProviderUse, SpecForm},
    rollout::{self, AROUND, HEALTH_STEP},
    steps::{UncheckedSteps, WrittenSteps, one_of},
    syntax::forms::Later,
};

const RESERVED: [&str; 4] = [CREATE_STEP, HEALTH_STEP, DESTROY_STEP, AROUND];
const MAX_PARALLEL: u32 = 16;
const HASH_BYTES: usize = 8;

/// Instances that are replaced, not changed.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Group", deny_unknown_fields)]
pub struct WrittenGroup {
    /// How many instances there are.
    pub size: Option<Text>,
    /// In place of `size`: one instance for each of these.
    pub logical_ids: Option<Spanned<Vec<Text>>>,
    /// What the provider makes each instance from. Members whose hash of this differs are replaced.
    pub spec: Option<Later<serde_json::Value>>,
    /// Steps before a member is destroyed.
    pub drain: Option<WrittenSteps>,
    /// Whether a member that is replaced goes without `drain`. One that is only removed never does.
    pub skip_drain: Option<Text>,
    /// Members that may be under way at once. By default, 16.
    pub max_parallel: Option<Text>,
    /// The id or logical id of the member that runs rollbook.
    pub own_host: Option<Text>,
    /// What lists, creates and destroys the instances: a provider, or the name of one.
    pub provider: ProviderUse,
}

/// Loads the update at `node`, whose `group` is at `group_node`.
pub fn load(
    library: &mut Library,
    place: Place,
    name: &str,
    update: &WrittenRollingUpdate,
    node: &Node,
    group_node: &Node,
) -> Result<Group, Problem> {
    refuse_in_place_fields(update)?;
    let written: WrittenGroup = group_node.read()?;
    let allocation = allocation(place, &written, group_node.span)?;
    let spec = optional(&written.spec, |spec| place.fixed_tree(spec.node(group_node)))?;
    let provider_node = written.provider.node(group_node);
    let provider = provider::load(library, place, provider_node, ProviderRole::Instances)?;
    let spec = match provider.capabilities().spec {
        SpecForm::Ec2Launch => aws::launch(spec.as_ref(), group_node.span)?,
        SpecForm::Free | SpecForm::Address | SpecForm::TargetId => {
            optional(&spec, Node::read)?.unwrap_or_else(|| json!({}))
        }
    };

    let surge = update.budget.as_ref().and_then(|budget| budget.max_surge.as_ref());
    let max_surge = optional(&surge, |text| place.count(text))?.unwrap_or(Count::Number(0));
    if let Some(Text { span, .. }) = surge
        && written.logical_ids.is_some()
        && !value::is_zero(max_surge)
    {
        let problem = span.problem("a group with `logical_ids` cannot surge: two instances would share one");
        return Err(problem.suggest("use `max_unavailable`"));
    }
    let fleet = KnownMembers::new(&[]);
    let per_member = Place::new(place.scope, Some(&fleet), place.need);
    let mut rollout = rollout::rollout(library, place, name, &fleet, update.into(), node, &RESERVED)?;
    let drain = optional(&written.drain, |steps| {
        let steps = UncheckedSteps::load(library, per_member, steps.node(group_node), &RESERVED)?;
        steps.finish(&mut rollout.around)
    })?;
    if drain.is_none() {
        refuse("skip_drain", written.skip_drain.as_ref().map(|text| text.span), "there is no `drain`")?;
    }
    let health = optional(&update.health, |gate| {
        let mut draft = UncheckedSteps::default();
        draft.push_health(per_member, gate)?;
        Ok(draft.finish(&mut rollout.around)?[0].task.clone())
    })?;
    let skip_drain = optional(&written.skip_drain, |text| place.flag(text))?.unwrap_or(false);
    let max_parallel = optional(&written.max_parallel, |text| place.positive(text))?;
    let own_host = optional(&written.own_host, |text| Ok(place.fixed(text)?.value))?;
    Ok(Group {
        steps_cache: Default::default(),
        name: name.to_owned(),
        goal: Goal { allocation, hash: hash(&spec), spec, flavor: None },
        max_size: None,
        provider,
        dialect: Dialect::Rollbook,
        drain: drain.unwrap_or_default(),
        skip_drain,
        health,
        max_surge,
        max_parallel: max_parallel.unwrap_or(MAX_PARALLEL) as usize,
        own_host: own_host.filter(|host| !host.is_empty()),
        every: optional(&update.every, |text| place.positive_period(text))?,
        plugins: Vec::new(),
        rollout,
    })
}

fn refuse_in_place_fields(update: &WrittenRollingUpdate) -> Result<(), Problem> {
    let advice = "put the steps before a member is destroyed in the group's `drain`";
    refuse("each", update.each.as_ref().map(Later::span), "a group's members are replaced, not changed")
        .map_err(|problem| problem.suggest(advice))?;
    let order = "a group chooses the order of its members";
    refuse("last", update.last.as_ref().map(|text| text.span), order)?;
    let field = update.budget.as_ref().and_then(|budget| budget.one_at_a_time.as_ref());
    refuse("one_at_a_time", field.map(|text| text.span), order)
}

fn allocation(place: Place, written: &WrittenGroup, span: Span) -> Result<Allocation, Problem> {
    let size = |text: &Text| {
        let size = value::whole_number(&place.fixed(text)?, text.span, 0..=MEMBERS as u32)?;
        Ok(Allocation::Size(size as usize))
    };
    let ids = |ids: &[Text]| logical_ids(ids.iter().map(|id| place.fixed(id)).collect::<Result<_, _>>()?);
    let choices = [
        ("size", written.size.as_ref().map(|text| (text.span, size(text)))),
        ("logical_ids", written.logical_ids.as_ref().map(|list| (list.span, ids(list)))),
    ];
    one_of("allocation", span, choices)?
}

/// One instance for each id, none of which is blank or listed twice.
pub fn logical_ids(ids: Vec<Text>) -> Result<Allocation, Problem> {
    let mut seen = HashSet::new();
    for id in &ids {
        if id.trim().is_empty() || id.contains(char::is_control) {
            let problem = id.span.problem(format!("{:?} cannot be a logical id", id.value));
            return Err(problem.suggest("write a name or an address"));
        }
        if !seen.insert(&id.value) {
            let problem = id.span.problem(format!("duplicate logical id `{id}`"));
            return Err(problem.suggest("list each one once"));
        }
    }
    Ok(Allocation::LogicalIds(ids.into_iter().map(|id| id.value).collect()))
}

/// The hash of a spec. Live instances carry it in a tag, so a change to this function would replace them all.
pub fn hash(spec: &Value) -> String {
    let mut canonical = spec.clone();
    canonical.sort_all_objects();
    HEXLOWER.encode(&Sha256::digest(canonical.to_string())[..HASH_BYTES])
}
