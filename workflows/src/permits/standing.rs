//! The work that an asker does for a standing budget: listing its members, polling them, and running its `allow`.

use std::{sync::Arc, time::Duration};

use rollbook_engine::CheckedNote;
use sha2::{Digest, Sha256};

use super::{
    Change, ChangeState, Ledger, Limit, MemberList, Outside, PermitCache, budget_notes, ledger::Version,
};
use crate::{
    effect::{HealthPolls, Polling},
    kinds::budget::StandingBudget,
    limits::{POLLED_IN_TURN, SMALL_FLEET},
    prelude::*,
    rollout::{HEALTH_STEP, listing_life},
    run::{Context, parse},
    steps::Pass,
    syntax::template::budget::WorkBudget,
};

/// A budget's last good list. It is stored, as JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct StoredList {
    /// The hash of the source. A budget whose owner changes the source starts a new list.
    source: String,
    members: Vec<Member>,
    /// Those of the members that a later listing lacked. They count as down.
    missing: BTreeSet<String>,
    /// The number of members that the limit is worked out from. It does not grow while a member is out or missing,
    /// because a newcomer may then be a successor that is not ready.
    size: usize,
    /// The same for each value of the fields that `max_per` names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sizes: Vec<((usize, String), usize)>,
    /// The number of the last confirmation in [`BudgetEntry::gone`](super::BudgetEntry) that has been acted on.
    confirmed: u64,
}

/// A standing budget with its list, as one process has read them.
pub struct LoadedBudget {
    pub name: String,
    submission: Arc<Submission>,
    def: Arc<StandingBudget>,
    /// The versions of the budget's entry and of its list, at which this was read.
    versions: [u64; 2],
    /// When a listing must be made again, by the steady clock.
    stale_at: Duration,
    stored: StoredList,
    positions: HashMap<String, usize>,
    pub list: MemberList,
    pub limit: Limit,
    /// Why this process cannot list the members.
    pub error: Option<String>,
}

/// What a budget's polls have found.
#[derive(Clone, Default)]
pub struct Health {
    /// The members that are down, each with the cause.
    pub down: BTreeMap<String, String>,

    /// Where the next polls start.
    pub cursor: usize,
}

/// The prefix of the notes that [`stored_budget`] takes.
pub fn budget_prefix(name: &str) -> String {
    format!("budget/{name}/")
}

/// A standing budget with its last good list, as the store has them.
pub struct StoredBudget {
    /// The budget.
    pub budget: StandingBudget,
    /// Its limit for that list.
    pub limit: Limit,
    /// The list.
    pub members: Vec<Member>,
    /// Those of the members that a later listing lacked.
    pub missing: BTreeSet<String>,
}

/// A standing budget and its last good list, from the notes under its prefix. There is none if it has just ended.
pub fn stored_budget(notes: &BTreeMap<String, String>) -> Result<Option<StoredBudget>, String> {
    let submission: Option<Submission> =
        notes.get("definition").map(|text| parse("definition", text)).transpose()?;
    let list: Option<StoredList> = notes.get("list").map(|text| parse("list", text)).transpose()?;
    let budget = submission.and_then(|submission| StandingBudget::of(&submission.definition).cloned());
    let StoredList { members, missing, size, .. } = list.unwrap_or_default();
    Ok(budget.map(|budget| StoredBudget { limit: budget.limit(size), budget, members, missing }))
}

async fn read_note<T: serde::de::DeserializeOwned>(
    key: &str,
    outside: &impl Outside,
) -> Result<Option<T>, String> {
    outside.notes(key).await?.get("").map(|(_, text)| parse(key, text)).transpose()
}

impl LoadedBudget {
    /// Reads a budget, and lists its members if that is due. With `may_write`, a list that has changed is stored.
    /// Returns `None` if the ledger must be read again.
    pub async fn load(
        name: &String,
        ledger: &Ledger,
        may_write: bool,
        outside: &impl Outside,
        cache: &PermitCache,
    ) -> Result<Option<Arc<Self>>, String> {
        let (keys, began) = (budget_notes(name), outside.steady_clock());
        let versions = [&keys.entry, &keys.listed].map(|key| ledger.version_of(key));
        if let Some(cached) =
            cache.budgets.get(name).filter(|it| it.versions == versions && began < it.stale_at)
            && !cached.has_lost_destroyed(&ledger.budgets[name].scope, outside).await?
        {
            return Ok(Some(cached));
        }
        let Some(submission) = read_note::<Submission>(&keys.definition, outside).await? else {
            return Ok(None);
        };
        let def =
            StandingBudget::of(&submission.definition).ok_or(format!("budget {name} cannot be read"))?;
        let stored: StoredList = read_note(&keys.list, outside).await?.unwrap_or_default();
        let mut budget = Self {
            name: name.clone(),
            def: def.clone().into(),
            submission: submission.into(),
            versions,
            stale_at: Duration::MAX,
            stored: StoredList::default(),
            positions: HashMap::new(),
            list: MemberList::default(),
            limit: Limit { max_unavailable: 0, max_per: BTreeMap::new() },
            error: None,
        };
        let listed = budget.list_members(&stored, ledger, outside).await;
        let is_changed =
            listed.as_ref().is_ok_and(|listed| budget.essence(listed) != budget.essence(&stored));
        if budget.def.members.fixed_members().is_none() {
            let took =
                outside.steady_clock().saturating_sub(began).as_millis().try_into().unwrap_or(u64::MAX);
            budget.stale_at = outside.steady_clock() + Duration::from(listing_life(Period::millis(took)));
        }
        budget.error = listed.clone().err();
        budget.set_list(listed.unwrap_or(stored));
        if !is_changed {
            return Ok(Some(cache.budgets.put(name.clone(), budget.into())));
        }
        if !may_write {
            return Ok(Some(budget.into()));
        }
        let list_version = outside.notes(&keys.list).await?.get("").map_or(0, |(version, _)| *version);
        let text = serde_json::to_string(&budget.stored).ok();
        let writes = [
            ledger.touch(keys.entry),
            CheckedNote { key: keys.list, version: list_version, text },
            CheckedNote { key: keys.listed, version: versions[1], text: Some("true".into()) },
            ledger.raise(&keys.owner, &ledger.version(&keys.owner)),
        ];
        outside.write(&writes).await.map(|_| None)
    }

    /// What of a list matters to the limit. Other fields, such as a time of last contact, may differ in every listing.
    fn essence<'a>(&self, list: &'a StoredList) -> impl PartialEq + use<'a> {
        let members =
            Vec::from_iter(list.members.iter().map(|it| (&it.id, Limit::values(&self.def.max_per, it))));
        (&list.source, members, &list.missing, list.size, &list.sizes, list.confirmed)
    }

    /// True if a member that the list is missing has turned out to be destroyed by a run.
    async fn has_lost_destroyed(&self, scope: &str, outside: &impl Outside) -> Result<bool, String> {
        for id in self.stored.missing.iter().filter(|_| self.error.is_none()) {
            if was_destroyed(scope, id, outside).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn member_list(&self, members: &[Member], sizes: &[((usize, String), usize)]) -> MemberList {
        let values =
            |member| Limit::values(&self.def.max_per, member).into_iter().map(String::from).collect();
        let mut list: MemberList = members.iter().map(|member| (member.id.clone(), values(member))).collect();
        list.limit_sizes(sizes);
        list
    }

    fn set_list(&mut self, stored: StoredList) {
        self.list = self.member_list(&stored.members, &stored.sizes);
        self.positions = stored.members.iter().map(|member| member.id.clone()).zip(0..).collect();
        self.limit = self.def.limit(stored.size);
        self.stored = stored;
    }

    /// Lists the members, and keeps those of the last good list that have gone missing.
    async fn list_members(
        &self,
        earlier: &StoredList,
        ledger: &Ledger,
        outside: &impl Outside,
    ) -> Result<StoredList, String> {
        let entry = &ledger.budgets[&self.name];
        let mut members = match self.def.members.fixed_members() {
            Some(members) => members.to_vec(),
            None => {
                let listing =
                    self.render(&self.context(outside)?, |renderer| self.def.members.effect(renderer));
                self.def.listed(&outside.read(listing).await)?
            }
        };
        if self.def.scope_of(&members) != entry.scope {
            return Err("the kubeconfig leads to another cluster than the budget's".into());
        }
        let source = data_encoding::HEXLOWER.encode(&Sha256::digest(json!(self.def.members).to_string()));
        let (listed, mut missing) =
            (BTreeSet::from_iter(members.iter().map(|it| it.id.clone())), BTreeSet::new());
        for member in earlier.members.iter().filter(|it| earlier.source == source && !listed.contains(&it.id))
        {
            let is_confirmed = entry.gone.get(&member.id).is_some_and(|seq| *seq > earlier.confirmed);
            if !is_confirmed && !was_destroyed(&entry.scope, &member.id, outside).await? {
                missing.insert(member.id.clone());
                members.push(member.clone());
            }
        }
        members.sort_by(|a, b| a.id.cmp(&b.id));
        let confirmed = entry.gone.values().copied().max().unwrap_or_default();
        let mut out = ledger.permits().filter(|it| it.holder.scope == entry.scope);
        let is_whole = missing.is_empty() && !out.any(|it| listed.contains(&it.permit.id));
        let (size, sizes) = match is_whole || earlier.source != source {
            true => (members.len(), &[][..]),
            false => (members.len().min(earlier.size), &earlier.sizes[..]),
        };
        let sizes = self.member_list(&members, sizes).sizes();
        Ok(StoredList { source, members, missing, size, sizes, confirmed })
    }

    /// Names this list for as long as it does not change.
    pub fn list_name(&self) -> String {
        format!("{} {:?}", self.name, self.versions)
    }

    /// True if a later listing may have other members.
    pub fn is_live(&self) -> bool {
        self.def.members.fixed_members().is_none()
    }

    /// True if the budget has the member, or has never been listed and so may have any.
    pub fn may_have(&self, id: &str) -> bool {
        self.list.contains(id) || self.stored.members.is_empty()
    }

    /// True if the last listing had this member.
    pub fn is_listed(&self, id: &str) -> bool {
        self.list.contains(id) && !self.stored.missing.contains(id)
    }

    /// True if one good poll is not enough to pass the budget's gate.
    pub fn has_slow_gate(&self) -> bool {
        self.def.gate().is_some_and(|gate| gate.pass != Pass::Count(1))
    }

    pub fn missing(&self) -> &BTreeSet<String> {
        &self.stored.missing
    }

    /// The pause before a refusal is checked again.
    pub fn interval(&self) -> Period {
        self.def.gate().map_or(Period::seconds(2), |gate| gate.interval)
    }

    /// How long a member that was given back may take to pass before a person is needed.
    pub fn time_to_pass(&self) -> Duration {
        self.def.health.as_ref().and_then(|health| health.timeout).unwrap_or_default().into()
    }

    fn context(&self, outside: &impl Outside) -> Result<Context, String> {
        let context = outside.context(&self.submission);
        context.lacking.clone().map_or(Ok(context), Err)
    }

    /// Renders an effect as the budget's own run would, with its folder, its params and its secrets.
    fn render(&self, context: &Context, effect: impl FnOnce(Renderer) -> EffectRequest) -> EffectRequest {
        let facts = RunFacts::new(&self.submission, &context.host, Time::default());
        let at = Address::default().join(Segment::Step(HEALTH_STEP.into()));
        effect(Renderer::new(Scope::new(&facts, &self.submission.definition.params), &at, context))
    }

    fn request(&self, renderer: Renderer, id: &str, call: &Call, timeout: Period) -> Result<Request, String> {
        let member = self.positions.get(id).map(|&position| &self.stored.members[position]);
        Renderer { scope: Scope { member, ..renderer.scope }, ..renderer }.request(call, timeout)
    }

    /// Polls the members that are not `out`. Of a large list it polls only the `wanted`, the `suspects`, those that were
    /// taken or down, and a few more in turn, unless `polls_all` is set.
    pub async fn poll(
        &self,
        version: &Version,
        out: &BTreeSet<&str>,
        wanted: &[&str],
        suspects: Vec<&str>,
        polls_all: bool,
        outside: &impl Outside,
    ) -> Result<Health, String> {
        let Some(gate) = self.def.gate() else { return Ok(Health::default()) };
        let (context, members) = (self.context(outside)?, &self.stored.members);
        let count = if polls_all || members.len() <= SMALL_FLEET { members.len() } else { POLLED_IN_TURN };
        let in_turn = (0..count).map(|offset| members[(version.cursor + offset) % members.len()].id.as_str());
        let unproven = version.taken.iter().chain(&version.down).map(String::as_str);
        let mut ids: BTreeSet<&str> =
            in_turn.chain(unproven).chain(suspects).chain(wanted.iter().copied()).collect();
        ids.retain(|id| self.is_listed(id) && !out.contains(id));
        let check = self.render(&context, |renderer| {
            renderer.effect(|renderer| {
                let _budget = WorkBudget::for_members(members.len());
                let poll =
                    |id: &&str| (id.to_string(), self.request(renderer, id, &gate.poll, gate.poll_timeout));
                let (polls, known_down) = (ids.iter().map(poll).collect(), version.down.clone());
                let doubts_known_down = wanted.iter().any(|id| version.down.contains(*id));
                Ok(Work::HealthCheck(HealthPolls {
                    polls,
                    known_down,
                    doubts_known_down,
                    until_recovery: None,
                }))
            })
        });
        match outside.read(check).await {
            Outcome::HealthChecked(down) => {
                Ok(Health { down, cursor: (version.cursor + count) % members.len().max(1) })
            }
            outcome => Err(outcome.error_message()),
        }
    }

    /// Has a member pass the budget's whole gate. That is given no time to spare, so it fails at the first bad poll.
    pub async fn pass_gate(&self, id: &str, outside: &impl Outside) -> Result<Outcome, String> {
        let gate = self.def.gate().ok_or("it has no `health`")?;
        let passing = self.render(&self.context(outside)?, |renderer| {
            renderer.effect(|renderer| {
                let poll = self.request(renderer, id, &gate.poll, gate.poll_timeout)?;
                let (pass, interval, time_left) = (gate.pass, gate.interval, Period::default());
                Ok(Work::Gate(Polling { poll, pass, interval, time_left, unlike: None }))
            })
        });
        Ok(outside.read(passing).await)
    }

    /// What the version note says once `wanted` have been granted.
    pub fn next_version(
        &self,
        version: &Version,
        health: &Health,
        out: &BTreeSet<&str>,
        wanted: &[&str],
    ) -> Version {
        if self.def.health.is_none() {
            return Version::default();
        }
        let unproven = version.taken.iter().map(String::as_str);
        let unproven = unproven.filter(|id| out.contains(id) || health.down.contains_key(*id));
        let taken: BTreeSet<&str> =
            unproven.chain(out.iter().copied()).chain(wanted.iter().copied()).collect();
        let taken = taken.into_iter().filter(|id| self.list.contains(id)).map(str::to_owned).collect();
        Version { taken, down: health.down.keys().cloned().collect(), cursor: health.cursor, polled: None }
    }

    /// Asks the budget's `allow` whether a member may go. Returns why not, if it refuses.
    pub async fn veto(
        &self,
        id: &str,
        others: &BTreeSet<&str>,
        outside: &impl Outside,
    ) -> Result<Option<String>, String> {
        let Some((call, timeout)) = &self.def.allow else { return Ok(None) };
        let asking = self.render(&self.context(outside)?, |renderer| {
            renderer.effect(|renderer| {
                let mut request = self.request(renderer, id, call, *timeout)?;
                let out = Vec::from_iter(others.iter().copied()).join(" ");
                if let Target::Http { headers, .. } = &mut request.target {
                    headers.push(("Rollbook-Members-Out".into(), out.clone()));
                }
                request.env.insert("MEMBERS_OUT".into(), out);
                Ok(Work::Probe(request))
            })
        });
        Ok(match outside.read(asking).await {
            Outcome::Done(_) => None,
            outcome => Some(outcome.error_message()),
        })
    }
}

/// True if the last thing that a run did to this member was to destroy it, so that nobody needs to confirm that.
async fn was_destroyed(scope: &str, id: &str, outside: &impl Outside) -> Result<bool, String> {
    let changes = outside.notes(&Change::prefix(scope, id)).await?;
    let last = changes.iter().max_by_key(|(_, (version, _))| *version);
    let last = last.map(|(key, (_, text))| parse::<Change>(key, text)).transpose()?;
    Ok(last.is_some_and(|change| change.state == ChangeState::Destroyed))
}
