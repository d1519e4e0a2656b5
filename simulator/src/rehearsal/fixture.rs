//! The world in which a definition is rehearsed, and the variants of the definition that are run in it.

use rollbook_workflows::{
    kinds::{budget::StandingBudget, group::Allocation},
    members::MemberOrigin,
    rollout::{Budget, HEALTH_STEP},
};

use super::{
    MemberOut, RehearsalOptions, ledger,
    made_up::{self, Values},
};
use crate::{
    kinds::{self, PartsMut},
    limits::{CLEAN_WORK, HEALTH_CHECKED_MEMBERS, SAMPLE_MEMBERS},
    parts,
    prelude::*,
    simulation::{Simulation, suggested_fix},
};

/// The spec hash of made-up instances. No real spec has it, so they all count as outdated.
pub const EARLIER_HASH: &str = "earlier";

/// A definition, with the world that it starts in.
pub struct Fixture {
    pub definition: Definition,
    past: Simulation,
    /// What was assumed in building that world, in words.
    pub assumptions: BTreeSet<String>,
}

fn submission(id: &str, definition: Definition, seed: u64, purpose: Purpose) -> Submission {
    Submission { purpose, ..Submission::new(id.into(), format!("{id}-{seed}"), definition, ".".into()) }
}

impl Fixture {
    /// `count` is how many members to make up for each source that the definition does not list itself.
    pub fn new(mut definition: Definition, count: usize, now: Time) -> Self {
        let values = Values::of(&definition);
        let mut world = World::default();
        world.inventory = values.members(count);
        world.fields = values.fields;
        world.outputs = values.outputs;
        let mut setup = Setup { world, count, ..Setup::default() };
        parts::rewrite(&mut definition, &mut |part| setup.simplify(part));
        setup.world.register(&submission("", definition.clone(), 0, Purpose::Keep));
        setup.populate(&definition);
        setup.add_syncs(&definition);

        let Setup { world, earlier, assumptions, .. } = setup;
        let mut past = Simulation::new(0, world, now - std::time::Duration::from_secs(3600));
        for (number, definition) in earlier.into_iter().enumerate() {
            // If an earlier run fails, the rehearsal itself shows the problem.
            let earlier = submission(&format!("earlier-{number}"), definition, 0, Purpose::Once);
            if let Ok(run) = past.submit(earlier) {
                past.run_until(CLEAN_WORK, &mut suggested_fix, &|past| past.has_ended(run));
            }
        }
        Self { definition, past, assumptions }
    }

    /// Takes these members out, and puts these standing budgets into force.
    pub fn limited(mut self, out: &[&MemberOut], budgets: &[&StandingBudget]) -> Self {
        let holders = ledger::holders(out).into_iter().map(|definition| (ledger::HOLDER, definition));
        let budgets = budgets.iter().map(|budget| ("budget", (*budget).clone().definition()));
        for (number, (name, definition)) in holders.chain(budgets).enumerate() {
            if let Ok(run) =
                self.past.submit(submission(&format!("{name}-{number}"), definition, 0, Purpose::Keep))
            {
                let is_settled = |past: &Simulation| past.core(run).standing() != Standing::Working;
                self.past.run_until(CLEAN_WORK, &mut |_| None, &is_settled);
            }
        }
        // Their permits say that they are out, and nothing is known of their health.
        self.past.world.heal();
        self
    }

    /// Starts a simulation whose only run is this variant of the definition.
    pub fn begin(&self, definition: Definition, options: &RehearsalOptions, seed: u64) -> Option<Simulation> {
        let mut simulation = self.past.fork(seed, options.now);
        simulation.timings = options.timings.medians();
        simulation.submit(submission("RUN", definition, options.seed, Purpose::Keep)).ok()?;
        Some(simulation)
    }
}

/// The starting world of a rehearsal, while it is being built.
#[derive(Default)]
pub struct Setup {
    pub world: World,
    /// How many members to make up for each source that the definition does not list itself.
    pub count: usize,
    /// The definitions to run before the rehearsal, so that the store has the records that earlier runs would have left.
    pub earlier: Vec<Definition>,
    assumptions: BTreeSet<String>,
}

impl Setup {
    pub fn assume(&mut self, assumption: String) {
        self.assumptions.insert(assumption);
    }

    /// The assumption that the members called `what` are made up.
    pub fn made_up(&self, what: &str) -> String {
        format!("The {} {what} are made up; --members N sets how many.", self.count)
    }

    /// Removes from a definition what only the real world could satisfy.
    fn simplify(&mut self, definition: &mut Definition) {
        definition.schedule = None;
        definition.notify = Default::default();
        kinds::simplify(&mut definition.body, self);
        if let Some(source) =
            kinds::parts_mut(&mut definition.body).source.filter(|source| *source.whole() != **source)
        {
            self.assume("Every made-up member passes `where` and `limit`.".into());
            *source = source.whole().clone();
        }
        // The simulated world answers a command or a URL with its inventory. Any other inventory is replaced by a command.
        if let Some(source) = kinds::parts_mut(&mut definition.body).source
            && is_inventory(source)
            && !matches!(source, Source::Live { .. })
        {
            *source = made_up::inventory_source();
        }
    }

    /// Creates the instances and nodes that a definition and its children work on.
    fn populate(&mut self, root: &Definition) {
        let (parts, mut known_groups) = (parts::definitions(root), BTreeSet::new());
        for &part in &parts {
            for group in kinds::facts(&part.body).groups {
                let (name, size) = (group.name.as_str(), group.goal.allocation.size());
                if known_groups.insert(name) {
                    let group = as_before(group);
                    self.world.add_instances(&group);
                    self.assume(format!("Group {name} has {size} made-up instances, all of an older spec."));
                    self.earlier.push(Definition { body: kinds::group_body(group), ..part.clone() });
                }
            }
        }
        for part in parts {
            match origin(part) {
                Some(MemberOrigin::Inventory) => self.assume(self.made_up("members")),
                Some(MemberOrigin::Cluster(_)) => {
                    (1..=self.count).for_each(|number| self.world.add_node(&format!("node-{number}"), None));
                    self.assume(self.made_up("nodes"));
                }
                Some(MemberOrigin::Group(name)) if known_groups.insert(name) => self.add_group(name),
                Some(MemberOrigin::Group(_) | MemberOrigin::Definition(_)) | None => {}
            }
            kinds::populate(part, self);
        }
    }

    /// Makes up a group that a source of members names.
    fn add_group(&mut self, name: &str) {
        if let Some(definition) = made_up::group(name, self.count) {
            self.world.register(&submission("", definition.clone(), 0, Purpose::Keep));
            kinds::facts(&definition.body).groups.iter().for_each(|group| self.world.add_instances(group));
            self.earlier.push(definition);
        }
        self.assume(self.made_up(&format!("members of group {name}")));
    }

    /// Makes up the syncs that `withdraw` steps name, unless the definition runs them itself.
    fn add_syncs(&mut self, root: &Definition) {
        let parts = parts::definitions(root);
        let own: Vec<_> = parts.iter().filter_map(|part| kinds::facts(&part.body).sync).collect();
        for name in withdrawn_from(root).into_iter().filter(|name| own.iter().all(|sync| sync.name != **name))
        {
            let (mut ids, mut group) = (BTreeSet::new(), None);
            for part in parts.iter().filter(|part| withdrawn_from(part).contains(name)) {
                match origin(part) {
                    Some(MemberOrigin::Definition(members)) => ids.extend(members.iter().map(|it| &it.id)),
                    Some(MemberOrigin::Inventory) => ids.extend(self.world.inventory.iter().map(|it| &it.id)),
                    Some(MemberOrigin::Cluster(_)) => ids.extend(self.world.cluster.names()),
                    Some(MemberOrigin::Group(name)) => group = Some(name),
                    None => group = kinds::facts(&part.body).groups.pop().map(|own| &*own.name).or(group),
                }
            }
            let listed = ids.into_iter().map(|id| Member { id: id.clone(), fields: Default::default() });
            let source = group.map_or(Source::List(listed.collect()), |group| Source::Group(group.into()));
            self.earlier.extend(made_up::sync(name, source));
            self.assume(format!("Sync {name} already has every member, and its brake stops no removal."));
        }
    }
}

fn origin(definition: &Definition) -> Option<MemberOrigin<'_>> {
    Some(definition.body.source()?.capabilities().origin)
}

fn is_inventory(source: &Source) -> bool {
    matches!(source.capabilities().origin, MemberOrigin::Inventory)
}

/// The names of the syncs that a definition or its children withdraw members from.
fn withdrawn_from(definition: &Definition) -> BTreeSet<&String> {
    parts::definitions(definition).iter().filter_map(|part| kinds::facts(&part.body).withdraws_from).collect()
}

/// The group as an earlier run left it: with an older spec, and with nothing that would slow that run down.
fn as_before(group: &Group) -> Group {
    let mut before = group.clone();
    before.goal.hash = EARLIER_HASH.into();
    before.health = None;
    before.every = None;
    before.rollout.around = Steps::default();
    before.rollout.guards.clear();
    before.rollout.budget.bake = None;
    before
}

pub fn without_windows(mut definition: Definition) -> Definition {
    parts::rewrite(&mut definition, &mut |part| kinds::clear_windows(&mut part.body));
    definition
}

/// The variant for the run without faults. A step that fails in it waits, so that it can be skipped and the rest
/// rehearsed.
pub fn for_clean_run(fixture: &mut Fixture) -> Definition {
    let mut definition = fixture.definition.clone();
    parts::rewrite(&mut definition, &mut |part| {
        part.on_failure = None;
        let PartsMut { source: Some(source), each: Some(each), .. } = kinds::parts_mut(&mut part.body) else {
            return;
        };
        if is_inventory(source) {
            *source = Source::List(fixture.past.world.inventory.clone());
        }
        if source.fixed_members().is_some_and(|members| members.len() > HEALTH_CHECKED_MEMBERS) {
            // Fleet health checks poll only the gate of this name. Renaming is safe: no step needs the gate, and no
            // user's step can have the new name.
            parts::rewrite_steps(each, &mut |step| {
                if step.name == HEALTH_STEP {
                    step.name = UNCHECKED_GATE.into();
                    fixture
                        .assumptions
                        .insert("The time for health checks of the whole fleet is left out.".into());
                }
            });
        }
    });
    definition
}

/// The name given to a health gate to leave it out of fleet health checks.
pub const UNCHECKED_GATE: &str = "\u{0}health";

/// The variant for the runs with faults: a few members, including those in `needed`, with the budget of the whole
/// fleet. The flag is true if any member is left out.
pub fn sample(mut definition: Definition, count: usize, needed: &BTreeSet<&String>) -> (Definition, bool) {
    let mut sampler = Sampler { count, needed, is_cut: false };
    parts::rewrite(&mut definition, &mut |part| kinds::shrink(&mut part.body, &mut sampler));
    (without_windows(definition), sampler.is_cut)
}

/// Reduces fleets to about [`SAMPLE_MEMBERS`] members.
pub struct Sampler<'a> {
    /// The size of a fleet whose members are made up.
    count: usize,
    /// The members to keep in any case.
    needed: &'a BTreeSet<&'a String>,
    /// True once a fleet has been too large to keep whole.
    is_cut: bool,
}

impl Sampler<'_> {
    /// The size of the sample for a fleet of this size.
    pub fn cap(&mut self, size: usize) -> usize {
        self.is_cut |= size > SAMPLE_MEMBERS;
        size.min(SAMPLE_MEMBERS)
    }

    pub fn source(&mut self, source: &mut Source, budget: Option<&mut Budget>) {
        let size = source.fixed_members().map_or(self.count, <[Member]>::len);
        let mut places = 0..self.cap(size);
        if let Source::List(members) = source {
            members.retain(|member| places.next().is_some() || self.needed.contains(&member.id));
        }
        if let Some(budget) = budget {
            resolve(budget, size);
        }
    }

    pub fn group(&mut self, group: &mut Group) {
        let size = group.goal.allocation.size();
        resolve(&mut group.rollout.budget, size);
        group.max_surge = Count::Number(group.max_surge.ceil(size));
        match &mut group.goal.allocation {
            Allocation::Size(kept) => *kept = self.cap(size),
            Allocation::LogicalIds(ids) => ids.truncate(self.cap(size)),
        }
    }
}

/// Turns the percentages of a budget into numbers, for a fleet of this size.
fn resolve(budget: &mut Budget, size: usize) {
    let beyond_least = budget.min_available.take().map(|least| size.saturating_sub(least.ceil(size)));
    budget.max_unavailable = Count::Number(beyond_least.unwrap_or(budget.max_unavailable.floor(size)));
    budget.max_failures = Count::Number(budget.max_failures.floor(size));
    budget.canary = Count::Number(budget.canary.ceil(size));
}
