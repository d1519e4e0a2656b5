//! What the runs of a group know of its instances. It is kept in the store's notes, under the fleet's lock.

use super::{Goal, Group};
use crate::{
    prelude::*,
    provider::KEY_TAG,
    run::{difference, note, parse, present, revise, section},
};

const HEAD: &str = "head";
const INSTANCE: &str = "instance/";
const CREATE: &str = "create/";

/// The prefix of the notes that name, by id, the instances which any group has lately set out to destroy.
pub const RETIRED: &str = "retired/";

/// How long syncs are told of an instance that was destroyed on purpose.
const RETIREMENT: Period = Period::seconds(24 * 3600);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupRecord {
    /// What the group last converged to.
    pub version: Option<Version>,
    pub instances: BTreeMap<String, Instance>,
    /// Creates whose instance may yet appear, by key, with the time until which it may.
    pub creates: BTreeMap<String, Time>,
    /// When a run set out to destroy each instance. A sync does not brake on the removal of their entries.
    pub retired: BTreeMap<String, Time>,
}

/// A goal, with the parameters that its provider's commands saw.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub goal: Goal,
    pub params: BTreeMap<String, String>,
}

/// What is known of one instance.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    /// The instance as it was last listed.
    pub member: Member,
    pub service: Service,
    /// Since when the listing has lacked it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub down: Option<Down>,
}

/// Since when an instance's health poll has been failing, and why it first failed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Down {
    pub since: Time,
    pub cause: String,
}

/// Where an instance is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    /// No run made it, and its health is not known yet.
    Found,
    /// A run made it, and it has not passed its gate.
    Warming,
    Serving,
    /// Its destroy has begun.
    Leaving,
    /// It was destroyed at this time, and may stay in the listing for a while.
    Destroyed(Time),
}

impl Instance {
    pub fn new(member: &Member, service: Service) -> Self {
        Self { member: member.clone(), service, missing: None, down: None }
    }

    /// True if the instance is in service, and was in the last listing.
    pub fn is_serving(&self) -> bool {
        self.service == Service::Serving && self.missing.is_none()
    }

    /// True until the instance's destroy has begun.
    pub fn is_live(&self) -> bool {
        matches!(self.service, Service::Found | Service::Warming | Service::Serving)
    }
}

/// A change to a record. An entry that is `None` is removed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub version: Option<Option<Version>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub instances: BTreeMap<String, Option<Instance>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub creates: BTreeMap<String, Option<Time>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub retired: BTreeMap<String, Option<Time>>,
}

impl GroupRecord {
    pub fn prefix(group: &str) -> String {
        format!("group/{}/", json!(group))
    }

    pub fn read(notes: &BTreeMap<String, String>) -> Result<Self, String> {
        let head = notes.get(HEAD).map(|text| parse(HEAD, text)).transpose()?;
        Ok(Self {
            version: head.flatten(),
            instances: section(notes, INSTANCE)?,
            creates: section(notes, CREATE)?,
            retired: section(notes, RETIRED)?,
        })
    }

    pub(super) fn live(&self) -> impl Iterator<Item = &Instance> + Clone {
        self.instances.values().filter(|instance| instance.is_live())
    }

    pub(super) fn is_live(&self, id: &str) -> bool {
        self.instances.get(id).is_some_and(Instance::is_live)
    }

    /// The members that a sync may enroll.
    pub fn serving(self) -> Vec<Member> {
        self.instances.into_values().filter(|it| it.service == Service::Serving).map(|it| it.member).collect()
    }

    /// The changes that turn both `self` and `other` into `next`.
    pub fn changes(&self, other: &Self, next: &Self) -> Changes {
        Changes {
            version: None,
            instances: difference([&self.instances, &other.instances], &next.instances),
            creates: difference([&self.creates, &other.creates], &next.creates),
            retired: difference([&self.retired, &other.retired], &next.retired),
        }
    }

    pub fn change(&mut self, group: &str, changes: &Changes, notes: &mut Notes) {
        let prefix = Self::prefix(group);
        if let Some(version) = &changes.version {
            self.version.clone_from(version);
            notes.push(note(format!("{prefix}{HEAD}"), Some(version)));
        }
        revise(&mut self.instances, &changes.instances, &format!("{prefix}{INSTANCE}"), notes);
        revise(&mut self.creates, &changes.creates, &format!("{prefix}{CREATE}"), notes);
        revise(&mut self.retired, &changes.retired, &format!("{prefix}{RETIRED}"), notes);
        // These notes are written without the group's prefix too, so that a sync need not know its members' groups.
        notes.extend(changes.retired.iter().map(|(id, at)| note(format!("{RETIRED}{id}"), at.as_ref())));
    }

    /// True if a listing has any instance that is known, or that a create has asked for.
    pub fn recognizes(&self, def: &Group, listed: &[Member]) -> bool {
        let was_asked_for = |it: &Member| it.tag(KEY_TAG).is_some_and(|key| self.creates.contains_key(key));
        listed.iter().any(|it| def.owns(it) && (self.instances.contains_key(&it.id) || was_asked_for(it)))
    }

    /// The record after a listing, and the listed instances that no run accounts for.
    ///
    /// An instance only counts as gone once every listing has lacked it for the provider's `settle`.
    /// `is_noise` says whether a change to these fields of an instance can be left unrecorded.
    pub fn after_listing(
        &self,
        def: &Group,
        listed: &[Member],
        now: Time,
        is_noise: impl Fn(&str, &BTreeSet<String>) -> bool,
    ) -> (Self, Vec<String>) {
        let settled = |since: Time| now >= since + def.provider.settle;
        let listed: BTreeMap<&String, &Member> =
            listed.iter().filter(|it| def.owns(it)).map(|it| (&it.id, it)).collect();
        let (mut next, mut unaccounted) = (self.clone(), Vec::new());
        next.instances.retain(|id, instance| {
            let is_listed = listed.contains_key(id);
            let Service::Destroyed(at) = instance.service else {
                instance.missing = if is_listed { None } else { instance.missing.or(Some(now)) };
                return !instance.missing.is_some_and(settled);
            };
            instance.missing = None;
            // An instance that is still listed after `settle` must be destroyed again.
            if is_listed && settled(at) {
                instance.service = Service::Leaving;
            }
            is_listed || !settled(at)
        });
        for (id, member) in listed {
            let was_asked_for = member.tag(KEY_TAG).is_some_and(|key| next.creates.remove(key).is_some());
            let service = if was_asked_for { Service::Warming } else { Service::Found };
            if !was_asked_for && !next.instances.contains_key(id) {
                unaccounted.push(id.clone());
            }
            let instance = next.instances.entry(id.clone()).or_insert_with(|| Instance::new(member, service));
            // A field such as an uptime changes with every listing, and must not make a quiet round write.
            let changed = self.instances.get(id).map(|known| changed_fields(&known.member, member));
            if changed.is_some_and(|fields| fields.is_empty() || is_noise(id, &fields)) {
                continue;
            }
            instance.member = member.clone();
        }
        next.creates.retain(|_, until| now < *until);
        // A provider may give the id to a new instance.
        next.retired.retain(|id, at| {
            now < *at + RETIREMENT && !next.instances.get(id).is_some_and(Instance::is_live)
        });
        (next, unaccounted)
    }
}

/// The ids in the notes under [`RETIRED`]. A group that no longer runs leaves old notes behind, which do not count.
pub fn recently_retired(notes: &BTreeMap<String, String>, now: Time) -> Result<BTreeSet<String>, String> {
    let retired = section::<Time>(notes, "")?.into_iter();
    Ok(retired.filter(|(_, at)| now < *at + RETIREMENT).map(|(id, _)| id).collect())
}

/// What differs between two listings of an instance, among its tags, addresses, logical id and new fields.
pub fn changed_fields(known: &Member, listed: &Member) -> BTreeSet<String> {
    const ADDRESS_WORDS: [&str; 8] = ["ip", "address", "addr", "host", "hostname", "port", "dns", "url"];
    let is_address = |name: &str| name.split('_').any(|word| ADDRESS_WORDS.contains(&word));
    let matters = |name: &str| is_address(name) || name == "logical_id" || !known.fields.contains_key(name);
    let differs = |name: &str| known.fields.get(name) != listed.fields.get(name);
    let fields = listed.fields.keys().filter(|name| matters(name) && differs(name));
    let [old, new] = [known, listed].map(|member| member.fields.get("tags").and_then(Value::as_object));
    let names = old.into_iter().chain(new).flat_map(|tags| tags.keys());
    let tags = names.filter(|name| old.and_then(|it| it.get(*name)) != new.and_then(|it| it.get(*name)));
    fields.cloned().chain(tags.map(|name| format!("tags.{name}"))).collect()
}
