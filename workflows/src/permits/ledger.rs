//! The notes in which runs keep their permits. They are JSON, and part of the stored format.
//!
//! | Key | Value |
//! |---|---|
//! | `permits/holder/KEY` | [`Holder`]. `KEY` is its run's uid and the number of the event that registered it |
//! | `permits/out/KEY/MEMBER` | [`Permit`] |
//! | `permits/queue/KEY` | [`Waiter`] |
//! | `permits/version/KEY`, `permits/version/budget/NAME` | [`Version`] |
//! | `permits/budget/NAME` | [`BudgetEntry`] |
//! | `permits/listed/NAME` | nothing; it is rewritten with the budget's list, and tells a cache that it is stale |
//! | `permits/freeze/KEY` | [`Freeze`] |
//! | `list/LIST/` | a holder's [`MemberList`](super::MemberList), which never changes |
//! | `budget/NAME/definition`, `budget/NAME/list` | a standing budget's submission, and its last good list |
//! | `changed/["ID","SCOPE"]FLEET` | [`Change`] |
//!
//! Everything under `permits/` is read at once for each request, so it names only members that are out, down or skipped.

use rollbook_engine::CheckedNote;

use super::{Limit, VersionedNotes, budget_prefix};
use crate::{prelude::*, run::parse};

/// The prefix of the notes that [`Ledger::read`] takes.
pub const LEDGER: &str = "permits/";
/// The prefix of the notes that [`Freeze::in_force`] takes.
pub const FREEZES: &str = "permits/freeze/";

/// This note exists while any freeze may be in force. A run's first commit checks that it does not.
pub const FREEZE_MARKER: &str = "permits/freeze/any";

/// A part of a run that takes members out of service.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    /// The id of its run.
    pub run: String,
    /// The fleet that it changes. Permits that are taken by hand have none.
    pub fleet: Option<String>,
    /// The scope of its members' ids. The default scope is empty.
    pub scope: String,
    /// Names its list of members.
    pub list: String,
    /// Its own limit, which binds others while it has a member out.
    pub limit: Option<Limit>,
    /// Holders of one team, such as the zones of a node group, keep to a common limit by themselves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// The `permit run` whose command has started its run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub under: Option<String>,
    /// The members that it has last seen down.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub down: BTreeSet<String>,
    /// The members that a person has taken out of its count.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub skipped: BTreeSet<String>,
}

impl Holder {
    /// True if a person takes its permits, with `rollbook permit`.
    pub fn is_by_hand(&self) -> bool {
        self.fleet.is_none()
    }
}

/// The record that a holder has a member out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Permit {
    /// The member's id in its scope. For an instance in a cluster, that is the name of its node.
    pub id: String,
    /// When it was taken.
    pub since: Time,
    /// What keeps the member out.
    pub state: PermitState,
    /// Whether the member is really out of service. It is only worked out while nothing is being done to the member.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outage: Outage,
}

/// Whether a member whose permit is held is really out of service.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outage {
    /// No step has disrupted it yet.
    NotBegun,
    /// It may be out of service, or it may be serving.
    #[default]
    Possible,
    /// A hold is known to be in force on it.
    Certain,
}

/// What keeps a member out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PermitState {
    /// The holder is working on it.
    Working,
    /// A command is working on it, under `permit run`. These are the command and the process that waits for it.
    Command(Vec<ProcessId>),
    /// It has failed, and its run goes on with other members.
    Failed,
    /// Its run goes on but will do no more for it, and a hold is in force.
    Stranded,
    /// A person must act before it can return.
    Waiting,
    /// A person has acted, and the holder is asking whether the member may go on.
    Rechecking,
    /// The holder's own work is done, and it is having the holds that it inherited released.
    HandingBack,
    /// The run has ended, and has left a hold in force.
    Left,
}

impl PermitState {
    /// True if no step will disrupt the member until its holder has asked again.
    pub(crate) fn stands_still(&self) -> bool {
        matches!(self, Self::Failed | Self::Stranded | Self::Waiting | Self::Rechecking | Self::Left)
    }

    /// True if the permit is not given back while its holder waits for another. A failed member's permit only goes
    /// back when its rollout ends, and a member that has waited for a person only goes on once its own request is granted.
    pub(super) fn lasts_while_holder_waits(&self) -> bool {
        matches!(self, Self::Failed | Self::Rechecking)
    }
}

/// Names a process for as long as it lives.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProcessId {
    /// The name of its host.
    pub host: String,
    /// Its process id there.
    pub pid: i32,
    /// When it started, in the host's own unit, which tells it from a later process with the same id.
    pub start_time: u64,
}

/// What a version note says, besides being the subject of a compare-and-set.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// Members that were taken since their health was last seen to be good, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taken: Vec<String>,
    /// For a standing budget, the members that were down at the last grant.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub down: BTreeSet<String>,
    /// For a standing budget, the place in its list at which the next polls start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cursor: usize,
    /// For a standing budget, when its members were last polled for a grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub polled: Option<Time>,
}

/// A holder's place in the queue for permits.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Waiter {
    /// When it first asked.
    pub since: Time,
    /// True if it goes before all others that are not rollbacks.
    pub is_rollback: bool,
    /// The members that it asks for.
    pub members: Vec<String>,
    /// True if nothing stood in its way, so that it is about to take them.
    pub is_ready: bool,
    /// The permits that stand in its way, each with the time at which it was taken.
    pub blockers: BTreeMap<String, Time>,
    /// The members that stand in its way by being down.
    pub down: BTreeSet<String>,
    /// The fleet locks and the permits that it cannot give back while it waits.
    pub within: Vec<String>,
}

/// A standing budget that is in force.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BudgetEntry {
    /// The id of its run.
    pub run: String,
    /// The scope of its members' ids.
    pub scope: String,
    /// The members that a person has confirmed to be gone, each with the number of the event that says so.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub gone: BTreeMap<String, u64>,
}

/// A freeze that is in force.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Freeze {
    /// The id of its run.
    pub run: String,
    /// The one fleet that it is for.
    pub fleet: Option<String>,
    /// When it began.
    pub since: Time,
    /// When it ends by itself.
    pub until: Option<Time>,
    /// Why it was set.
    pub reason: Option<String>,
}

impl Freeze {
    /// Reads the notes under [`FREEZES`], and leaves out the freezes whose time is over.
    pub fn in_force(notes: VersionedNotes, now: Time) -> Result<Vec<Self>, String> {
        let mut freezes = Ledger::of_freezes(notes)?.freezes;
        freezes.retain(|freeze| !freeze.is_over(now));
        Ok(freezes)
    }

    /// True once its time has run out.
    pub(super) fn is_over(&self, now: Time) -> bool {
        self.until.is_some_and(|until| until <= now)
    }
}

/// The last time that a run of one fleet changed a member.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// The id of the run.
    pub run: String,
    /// What became of the member.
    pub state: ChangeState,
    /// When its turn ended.
    #[serde(with = "chrono::serde::ts_microseconds")]
    pub time: Time,
}

/// What became of a member in a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeState {
    /// The run has destroyed it, and its successor has passed.
    Destroyed,
    /// It ended in this state.
    #[serde(untagged)]
    Ended(State),
}

impl Change {
    /// The prefix of the notes with every member's changes.
    pub const PREFIX: &str = "changed/";

    /// The prefix of the notes with one member's changes. The rest of a key is the fleet.
    pub fn prefix(scope: &str, id: &str) -> String {
        format!("{}{}", Self::PREFIX, json!([id, scope]))
    }

    /// The prefix of the notes with the changes of the members that have this id, in any scope. The rest of a key
    /// starts with the scope, as JSON.
    pub fn prefix_of_id(id: &str) -> String {
        format!("{}[{},", Self::PREFIX, json!(id))
    }

    /// The scope and the member's id in a key from which [`PREFIX`](Self::PREFIX) has been removed.
    pub fn subject(key: &str) -> Option<(String, String)> {
        let (id, scope) = serde_json::Deserializer::from_str(key).into_iter().next()?.ok()?;
        Some((scope, id))
    }
}

pub(super) fn holder_key(holder: &str) -> String {
    format!("{LEDGER}holder/{holder}")
}

pub(super) fn permit_key(holder: &str, member: &str) -> String {
    format!("{LEDGER}out/{holder}/{member}")
}

pub(super) fn queue_key(holder: &str) -> String {
    format!("{LEDGER}queue/{holder}")
}

pub(super) fn version_key(owner: &str) -> String {
    format!("{LEDGER}version/{owner}")
}

pub(super) fn list_key(list: &str) -> String {
    format!("list/{list}/")
}

pub fn freeze_key(uid: &str) -> String {
    format!("{FREEZES}{uid}-0")
}

/// The keys of a standing budget's notes.
pub struct BudgetNotes {
    pub entry: String,
    pub definition: String,
    pub list: String,
    pub listed: String,
    /// The owner of its version, for [`version_key`].
    pub owner: String,
}

pub fn budget_notes(name: &str) -> BudgetNotes {
    BudgetNotes {
        entry: format!("{LEDGER}budget/{name}"),
        definition: budget_prefix(name) + "definition",
        list: budget_prefix(name) + "list",
        listed: format!("{LEDGER}listed/{name}"),
        owner: format!("budget/{name}"),
    }
}

impl BudgetNotes {
    pub fn all(self) -> [String; 5] {
        [self.entry, self.definition, self.list, self.listed, version_key(&self.owner)]
    }
}

/// Names a permit among the fleet locks, in the search for waits that would never end. A lock's name has no newline.
pub fn permit_resource(run: &str, member: &str) -> String {
    format!("{run}\n{member}")
}

/// Names all the permits of a `permit run` in that search, with those of the ones that it was started under.
pub fn all_permits_resource(run: &str) -> String {
    permit_resource(run, "")
}

/// Whether the note with this key belongs to a holder or a freeze of the run with this uid.
pub fn is_note_of(key: &str, uid: &str) -> bool {
    let in_ledger = key.strip_prefix(LEDGER).and_then(|rest| Some(rest.split_once('/')?.1));
    let owner = in_ledger.or(key.strip_prefix("list/"));
    owner.and_then(|owner| owner.strip_prefix(uid)).is_some_and(|rest| rest.starts_with('-'))
}

/// A permit, with its holder.
#[derive(Clone, Copy)]
pub struct HeldPermit<'a> {
    /// The holder's key.
    pub key: &'a str,
    /// The holder.
    pub holder: &'a Holder,
    /// The member's id in the holder's run.
    pub member: &'a str,
    /// The permit.
    pub permit: &'a Permit,
}

impl HeldPermit<'_> {
    pub(super) fn resource(&self) -> String {
        permit_resource(&self.holder.run, self.member)
    }
}

/// The ledger at one moment.
#[derive(Default)]
pub struct Ledger {
    pub(super) holders: BTreeMap<String, Holder>,
    permits: Vec<(String, String, Permit)>,
    pub(super) waiters: BTreeMap<String, Waiter>,
    versions: BTreeMap<String, Version>,
    /// The standing budgets, by name.
    pub budgets: BTreeMap<String, BudgetEntry>,
    /// The freezes, including those whose time is over.
    pub freezes: Vec<Freeze>,
    notes: VersionedNotes,
}

impl Ledger {
    /// Reads the notes under [`LEDGER`].
    pub fn read(notes: VersionedNotes) -> Result<Self, String> {
        let mut ledger = Self::default();
        for (key, (_, text)) in &notes {
            let (section, name) = key.split_once('/').unwrap_or_default();
            match section {
                "holder" => _ = ledger.holders.insert(name.into(), parse(key, text)?),
                "out" => {
                    let (holder, member) = name.split_once('/').unwrap_or_default();
                    ledger.permits.push((holder.into(), member.into(), parse(key, text)?));
                }
                "queue" => _ = ledger.waiters.insert(name.into(), parse(key, text)?),
                "version" => _ = ledger.versions.insert(name.into(), parse(key, text)?),
                "budget" => _ = ledger.budgets.insert(name.into(), parse(key, text)?),
                "freeze" if !FREEZE_MARKER.ends_with(key) => ledger.freezes.push(parse(key, text)?),
                _ => {}
            }
        }
        Ok(Self { notes, ..ledger })
    }

    /// Reads the notes under [`FREEZES`], as a ledger that has nothing else.
    pub(super) fn of_freezes(notes: VersionedNotes) -> Result<Self, String> {
        Self::read(notes.into_iter().map(|(key, note)| (format!("freeze/{key}"), note)).collect())
    }

    /// Every permit that is held.
    pub fn permits(&self) -> impl Iterator<Item = HeldPermit<'_>> {
        self.permits.iter().filter_map(|(key, member, permit)| {
            Some(HeldPermit { key, holder: self.holders.get(key)?, member, permit })
        })
    }

    /// The permits that cover the command of a `permit run`, and the commands of those that it was started under.
    pub(super) fn covering<'a>(&'a self, run: Option<&'a str>) -> Vec<HeldPermit<'a>> {
        let outer = |run: &&str| self.holders.values().find(|it| it.run == *run)?.under.as_deref();
        let runs = BTreeSet::from_iter(std::iter::successors(run, outer).take(self.holders.len()));
        let covers = |it: &HeldPermit| {
            runs.contains(&*it.holder.run) && matches!(it.permit.state, PermitState::Command(_))
        };
        self.permits().filter(covers).collect()
    }

    /// Each holder's scope, with the key of the note that has its [`MemberList`](super::MemberList).
    pub fn lists(&self) -> impl Iterator<Item = (&str, String)> {
        self.holders.values().map(|holder| (holder.scope.as_str(), list_key(&holder.list)))
    }

    /// How many holders have something in their way.
    pub fn waiting(&self) -> usize {
        self.waiters.values().filter(|waiter| !waiter.is_ready).count()
    }

    fn note(&self, key: &str) -> Option<&(u64, String)> {
        self.notes.get(key.strip_prefix(LEDGER)?)
    }

    /// The store's version of the note with this key, or 0 if there is none.
    pub(super) fn version_of(&self, key: &str) -> u64 {
        self.note(key).map_or(0, |(version, _)| *version)
    }

    /// A write that changes nothing but the note's version, and fails if somebody else has done so.
    pub(super) fn touch(&self, key: String) -> CheckedNote {
        CheckedNote {
            version: self.version_of(&key),
            text: self.note(&key).map(|(_, text)| text.clone()),
            key,
        }
    }

    pub(super) fn version(&self, owner: &str) -> Version {
        self.versions.get(owner).cloned().unwrap_or_default()
    }

    /// The write that raises a version, and makes the note say this.
    pub(super) fn raise(&self, owner: &str, next: &Version) -> CheckedNote {
        let key = version_key(owner);
        CheckedNote { version: self.version_of(&key), text: Some(json!(next).to_string()), key }
    }

    /// The writes that make a holder ask again before its next take. They fail if the holder has gone meanwhile.
    pub(super) fn alert(&self, holder: &str) -> [CheckedNote; 2] {
        [self.touch(holder_key(holder)), self.raise(holder, &self.version(holder))]
    }
}
