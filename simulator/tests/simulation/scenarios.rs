//! What the seeds run: a definition of each kind, with its options drawn.

use std::{cell::RefCell, collections::HashMap, io, path::Path};

use rollbook_simulator::{Rng, World};
use rollbook_workflows::{
    definition::Definition,
    kinds::{Body, freeze::FreezeOrder, hand_permit::HandPermit},
    load::{Files, load},
    members::Member,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Workflow,
    InPlace,
    CrossedLocks,
    Group,
    Sync,
    Withdrawal,
    NodeReplacement,
    Infrakit,
    NodeGroup,
    Provisioning,
    Destroy,
    Schedule,
    Shared,
}

pub const KINDS: [Kind; 13] = {
    use Kind::*;
    [
        Workflow,
        InPlace,
        CrossedLocks,
        Group,
        Sync,
        Withdrawal,
        NodeReplacement,
        Infrakit,
        NodeGroup,
        Provisioning,
        Destroy,
        Schedule,
        Shared,
    ]
};

impl Kind {
    pub fn of(seed: u64) -> Self {
        KINDS[seed as usize % KINDS.len()]
    }
}

#[derive(Default)]
pub struct Scenario {
    /// Definitions that have converged once before the trial begins.
    pub earlier: Vec<String>,
    /// Definitions that are submitted at its start.
    pub first: Vec<String>,
    /// A definition that may be submitted at any moment, or given to a looping run of its name.
    pub rival: Option<String>,
    /// Whether the first are submitted to be destroyed.
    pub destroys: bool,
    /// Whether members come and go.
    pub has_churn: bool,
    /// Whether a member may be unhealthy from the start.
    pub may_ail: bool,
    /// Whether it has guards, so that the release may be bad and the monitoring may go down.
    pub is_guarded: bool,
    /// Runs, standing budgets, permits by hand and freezes over the same members, which may each come at any moment.
    pub neighbours: Vec<Definition>,
}

struct Only<'a>(&'a str);

impl Files for Only<'_> {
    fn read(&self, _: &Path) -> io::Result<Vec<u8>> {
        Ok(self.0.into())
    }
}

pub fn definition(text: &str) -> Definition {
    thread_local!(static LOADED: RefCell<HashMap<String, Definition>> = RefCell::default());
    let read = || {
        load(Path::new("job.yaml"), &[], &[], &Only(text)).unwrap_or_else(|error| panic!("{error}\n{text}"))
    };
    LOADED.with_borrow_mut(|loaded| loaded.entry(text.to_owned()).or_insert_with(read).clone())
}

pub fn member(id: &str) -> Member {
    Member { id: id.into(), fields: [("zone".into(), (id < "c").to_string().into())].into() }
}

pub const MEMBERS: [&str; 4] = ["a", "b", "c", "d"];

/// The world in which a definition is first run.
pub fn world(first: &Definition) -> World {
    let mut world = World::default();
    world.inventory = MEMBERS.map(member).into();
    world.needless = ["a".into()].into();
    match &first.body {
        Body::Sync(sync) => world.add_entry(&sync.target, "foreign"),
        Body::NodeGroup(group) if group.cloud.is_none() => {
            MEMBERS[..3].iter().for_each(|id| world.add_node(id, Some(&group.name)))
        }
        _ if first.kind() == "node-replacement" => MEMBERS.iter().for_each(|id| world.add_node(id, None)),
        _ => {}
    }
    world
}

fn pick<'a>(rng: &mut Rng, options: &[&'a str]) -> &'a str {
    rng.pick(options).unwrap()
}

fn on_failure(rng: &mut Rng) -> &'static str {
    pick(rng, &["pause", "pause", "fail", "rollback"])
}

const HEALTH: &str = "health: {run: healthy, timeout: 30s, interval: 5s}";
const PREPARATION: &str = "\nonly_if: {ssh: is-old}\nprepare: [{ssh: download, retry: 2}]\nmax_parallel: 2";
const LISTED: &str = "[{id: a, zone: 1}, {id: b, zone: 1}, {id: c, zone: 2}, {id: d, zone: 2}]";

fn workflow(rng: &mut Rng) -> String {
    let policy = on_failure(rng);
    format!(
        "kind: workflow
on_failure: {policy}
secrets: [TOKEN]
notify: http://chat/hook
steps:
  quiet: {{run: mute, release: unmute}}
  a: {{needs: [quiet], ssh: migrate, host: h, undo: back, retry: 2, on_unknown: {{probe: is-done}}}}
  b: {{needs: [quiet], approve: go?, timeout: 10m}}
  c: {{needs: [a], reboot: true, host: h}}
  d:
    needs: [a, b]
    retry: 2
    timeout: 10m
    use: {{kind: rolling-update, on_failure: fail, members: [p, q], each: [{{run: out, release: in}}, {{run: patch, undo: back}}]}}
  e:
    needs: [c]
    use:
      kind: workflow
      on_failure: rollback
      steps: [{{http: {{method: POST, url: 'http://h/{{{{ secrets.TOKEN }}}}'}}, undo: {{run: back}}}}, {{sleep: 1s}}, {{run: last}}]
      secrets: [TOKEN]
"
    )
}

fn in_place(rng: &mut Rng) -> String {
    let members = pick(rng, &[LISTED, "{run: inventory}"]);
    let budget = pick(
        rng,
        &[
            "{max_unavailable: 1}",
            "{max_unavailable: 50%, max_failures: 1}",
            "{max_unavailable: 2, canary: 1, approve_after_canary: true, max_failures: 1, one_at_a_time: zone}",
        ],
    );
    let each = pick(
        rng,
        &[
            "[{run: out, release: in}, {ssh: patch, undo: back, on_unknown: repeat}]",
            "[{run: out, release: in}, {check: {run: idle, timeout: 20s}}, {use: {kind: workflow, steps: [{run: stop, release: start}, {run: patch, undo: back}]}}]",
            "[{run: patch, undo: back, retry: 2}, {reboot: true}]",
        ],
    );
    let around =
        pick(rng, &["", "windows: [{from: '00:00', to: '00:02'}]\naround: [{run: mute, release: unmute}]"]);
    let policy = on_failure(rng);
    format!(
        "kind: rolling-update\nsecrets: [TOKEN]\non_failure: {policy}\nmembers: {members}\nbudget: {budget}\neach: {each}\n{HEALTH}\n{around}"
    )
}

/// An update of some of the members that all runs of a shared scenario draw from.
fn shared_update(rng: &mut Rng, fleet: &str) -> String {
    let members = pick(rng, &["[a, b, c]", "[d, c, b]", "[c, a]", "{run: inventory}"]);
    let budget = pick(
        rng,
        &["{max_unavailable: 1}", "{max_unavailable: 2, max_failures: 1}", "{max_unavailable: 100%}"],
    );
    let each = pick(
        rng,
        &[
            "[{run: out, release: in}, {run: patch, undo: back}]",
            "[{run: out, release: in}, {run: patch, undo: back}]",
            "[{run: patch, undo: back}]",
            "[{approve: go?}, {run: patch, undo: back}]",
        ],
    );
    let (policy, health) =
        (pick(rng, &["pause", "fail", "fail", "rollback"]), pick(rng, &[HEALTH, HEALTH, ""]));
    format!(
        "kind: rolling-update\nname: {fleet}\non_failure: {policy}\nmembers: {members}\nbudget: {budget}\neach: {each}\n{health}"
    )
}

fn standing_budget(rng: &mut Rng, name: &str) -> String {
    let limit = pick(
        rng,
        &[
            "members: [a, b, c, d]\nmin_available: 3",
            "members: [a, b, c]",
            "members: [b, c, d]\nmax_unavailable: 2",
        ],
    );
    let (health, allow) = (pick(rng, &[HEALTH, HEALTH, ""]), pick(rng, &["", "allow: {run: ok-to-stop}"]));
    format!("kind: budget\nname: {name}\n{limit}\n{health}\n{allow}")
}

fn neighbour(rng: &mut Rng) -> Definition {
    match rng.below(8) {
        0..4 => {
            let fleet = pick(rng, &["x", "y", "z"]);
            definition(&shared_update(rng, fleet))
        }
        4..7 => {
            let members = pick(rng, &["a", "b", "c", "d", "a d"]).split(' ').map(Into::into).collect();
            HandPermit { members, waits: rng.chance(0.5), ..HandPermit::default() }.definition()
        }
        _ => {
            FreezeOrder { fleet: rng.chance(0.3).then(|| "x".into()), until: None, reason: None }.definition()
        }
    }
}

fn schedule(rng: &mut Rng) -> String {
    let (overlap, missed) = (pick(rng, &["skip", "queue", "allow"]), pick(rng, &["run", "skip, grace: 20s"]));
    format!(
        "kind: rolling-update\nschedule: {{cron: '*/2 * * * *', overlap: {overlap}, missed: {missed}}}\n\
             members: [a, b]\neach: [{{run: out, release: in}}, {{run: patch, undo: back}}]"
    )
}

fn crossed(outer: &str, inner: &str) -> String {
    let update = |fleet, around| {
        format!(
            "{{kind: rolling-update, fleet: {fleet}, members: [{fleet}1], each: [{{run: patch, undo: back}}]{around}}}"
        )
    };
    update(
        outer,
        format!(", around: [{{run: mute, release: unmute}}, {{use: {}}}]", update(inner, String::new())),
    )
}

fn provider(rng: &mut Rng, name: &str) -> String {
    let commands = format!("commands: {{list: {name}, create: create, destroy: destroy}}, settle: 30s");
    match rng.below(4) {
        0 => format!("{{infrakit: {name}, settle: 30s}}"),
        1 => format!("{{{commands}, deduplicates: true}}"),
        _ => format!("{{{commands}}}"),
    }
}

/// A group as it was, and as two later definitions have it.
fn groups(rng: &mut Rng, drain: &str) -> [String; 3] {
    let provider = provider(rng, "cloud");
    let (size, budget) = *rng
        .pick(&[
            ("size: 3", "{max_surge: 1, max_unavailable: 0}"),
            ("size: 3", "{max_surge: 1, max_unavailable: 1, canary: 1, max_failures: 1}"),
            ("size: 2", "{max_unavailable: 1}"),
            ("logical_ids: [x, y]", "{max_unavailable: 1}"),
        ])
        .unwrap();
    let (every, policy) = (pick(rng, &["", "every: 20s"]), on_failure(rng));
    let group = |version, drain: &str| {
        format!(
            "kind: rolling-update\nname: web\ngroup: {{{size}, spec: {{v: {version}}}, provider: {provider}{drain}}}\n"
        )
    };
    let later = |version| {
        let head = group(version, &format!(", drain: [{drain}]"));
        format!("{head}secrets: [TOKEN]\non_failure: {policy}\nbudget: {budget}\n{HEALTH}\n{every}")
    };
    [group(1, ""), later(2), later(3)]
}

fn sync(rng: &mut Rng, members: &str) -> String {
    let target = provider(rng, "dns");
    let key = pick(rng, &["", "entry_key: \"{{ entry.tags['rollbook.member'] }}\""]);
    let brakes = pick(rng, &["{max_removals: 1, per: 10m}", "{min_members: 2, max_removals: 50%}"]);
    format!(
        "kind: enrollment-sync\nname: dns\nsecrets: [TOKEN]\nmembers: {members}\ntarget: {target}\nevery: 20s\nbrakes: {brakes}\n{key}\n"
    )
}

fn node_replacement(rng: &mut Rng) -> String {
    let budget = pick(rng, &["{max_unavailable: 1}", "{max_unavailable: 2, max_failures: 1}"]);
    let (every, policy) = (pick(rng, &["", "every: 1m"]), on_failure(rng));
    format!(
        "kind: node-replacement\non_failure: {policy}\nnodes: {{older_than: 1000d, order: random}}\n\
         terminate: {{run: terminate}}\nreplacement_timeout: 3m\nbudget: {budget}\n{every}"
    )
}

fn infrakit_group(version: u8) -> String {
    format!(
        "{{ID: web, Properties: {{Allocation: {{Size: 2}}, Instance: {{Plugin: vm, Properties: {{v: {version}}}}}, Flavor: {{Plugin: plain}}}}}}"
    )
}

const ENROLLMENT: &str =
    "{kind: enrollment, metadata: {name: dns}, properties: {List: group/web, Instance: {Plugin: dns}}}";

fn node_group(spec: &str, rollout: u8) -> String {
    format!(
        "apiVersion: deckhouse.io/v1\nkind: NodeGroup\nmetadata: {{name: web, annotations: {{manual-rollout-id: r{rollout}}}}}\nspec: {spec}\n"
    )
}

fn cloud_nodes(rollout: u8) -> String {
    node_group(
        "{nodeType: CloudEphemeral, cloudInstances: {zones: [a, b], minPerZone: 1, maxPerZone: 1}}",
        rollout,
    ) + "---\nkind: provider\nname: web\ncommands: {list: cloud, create: create, destroy: destroy}\nsettle: 30s"
}

fn static_nodes(rng: &mut Rng) -> String {
    let (mode, most) = (pick(rng, &["Automatic", "Automatic", "Manual"]), 1 + rng.below(2));
    node_group(
        &format!(
            "{{nodeType: Static, update: {{maxConcurrent: {most}}}, disruptions: {{approvalMode: {mode}}}}}"
        ),
        1,
    )
}

/// A group of `size` instances, of which `most` may be down.
fn instance_group(instance_type: &str, most: u64, size: u64) -> String {
    format!(
        "apiVersion: instancemgr.keikoproj.io/v1alpha1
kind: InstanceGroup
metadata: {{name: web}}
spec:
  provisioner: eks
  strategy: {{rollingUpdate: {{maxUnavailable: {most}}}}}
  eks:
    minSize: {size}
    maxSize: {size}
    configuration: {{clusterName: c, subnets: [a], securityGroups: [b], instanceType: {instance_type}, image: latest}}
"
    )
}

fn guards(rng: &mut Rng, has_members: bool) -> String {
    let label = if has_members { pick(rng, &["}", ", member_label: host}, warm_up: 20s"]) } else { "}" };
    let second =
        pick(rng, &["", ", smoke: {run: smoke, failures: 1}", ", pages: {alertmanager: {url: 'http://am'}}"]);
    format!(
        "\nguards: {{errors: {{prometheus: {{url: 'http://p', query: q{label}, max: 1, no_data_timeout: 2m}}{second}}}"
    )
}

impl Scenario {
    /// Adds waves, guards and silences, to the kinds that can have them.
    pub fn guard(&mut self, kind: Kind, rng: &mut Rng) {
        const SILENCE: &str = "silence: {alertmanager: 'http://am', match: {service: web}}";
        let waves = pick(
            rng,
            &[
                "waves: [1, 2], bake: 1m",
                "waves: [1, 75%], bake: 40s, approve_after_wave: true",
                "waves: [2]",
                "bake: 1m",
            ],
        );
        let guards = match kind {
            Kind::InPlace | Kind::Group if rng.chance(0.15) => String::new(),
            Kind::InPlace | Kind::Group => guards(rng, true),
            Kind::Workflow | Kind::NodeReplacement => guards(rng, false),
            _ => return,
        };
        let has_silences = rng.chance(0.6);
        for text in self.first.iter_mut().chain(&mut self.rival) {
            let waves = if text.contains("approve_after_canary") {
                waves.replace(", approve_after_wave: true", "")
            } else {
                waves.into()
            };
            *text = text.replace("\nbudget: {", &format!("\nbudget: {{{waves}, ")) + &guards;
            if kind == Kind::Workflow {
                *text += "\nfleet: app";
            }
            if has_silences {
                *text = text
                    .replace("\neach: [", &format!("\neach: [{{{SILENCE}}}, "))
                    .replace("{run: stop, release: start}", &format!("{{{SILENCE}}}"))
                    .replace("drain: [", &format!("drain: [{{{SILENCE}}}, "))
                    .replace("run: mute, release: unmute", SILENCE);
            }
        }
        self.is_guarded = true;
    }
    pub fn random(kind: Kind, rng: &mut Rng) -> Self {
        let of = |first: String| Self { first: vec![first], ..Self::default() };
        let after = |earlier: String, first| Self { earlier: vec![earlier], ..of(first) };
        match kind {
            Kind::Workflow => of(workflow(rng)),
            Kind::InPlace => {
                let mut update = in_place(rng);
                // The draw is made on a copy, so that it does not change what the rest of the seed is.
                if rng.clone().chance(0.4) {
                    update = update.replace("undo: back", "undo: back, only_if: is-old") + PREPARATION;
                }
                Self { rival: rng.chance(0.3).then(|| update.clone()), may_ail: true, ..of(update) }
            }
            Kind::CrossedLocks => Self {
                first: vec![crossed("x", "y"), crossed("y", "x")],
                rival: Some(crossed("x", "z")),
                ..Self::default()
            },
            Kind::Group => {
                let [earlier, update, rival] = groups(rng, "{run: out, release: in}");
                let scenario = if rng.chance(0.2) { of(update) } else { after(earlier, update) };
                Self { rival: rng.chance(0.3).then_some(rival), ..scenario }
            }
            Kind::Sync => {
                let earlier = sync(rng, "{run: inventory}");
                let first = earlier.clone() + pick(rng, &["", "", "destroy_on_terminate: true"]);
                let scenario = if rng.chance(0.3) { of(first) } else { after(earlier.clone(), first) };
                Self { rival: Some(earlier), has_churn: true, ..scenario }
            }
            Kind::Withdrawal if rng.chance(0.3) => {
                let ([earlier, update, _], sync) =
                    (groups(rng, "{withdraw: dns}"), sync(rng, "{group: web}"));
                Self { earlier: vec![earlier, sync.clone()], first: vec![update, sync], ..Self::default() }
            }
            Kind::Withdrawal => {
                let (sync, most) = (sync(rng, "[a, b, c]"), 1 + rng.below(2));
                let update = format!(
                    "kind: rolling-update\nmembers: [a, b]\nbudget: {{max_unavailable: {most}}}\n\
                     each: [{{withdraw: dns}}, {{run: patch, undo: back}}]\n{HEALTH}"
                );
                Self { earlier: vec![sync.clone()], first: vec![update, sync], ..Self::default() }
            }
            Kind::Schedule => of(schedule(rng)),
            Kind::Shared => {
                let (mut first, mut neighbours) =
                    (vec![shared_update(rng, "x"), shared_update(rng, "y")], Vec::new());
                for name in ["one", "two"] {
                    match (standing_budget(rng, name), rng.below(3)) {
                        (budget, 0) => first.push(budget),
                        (budget, 1) => neighbours.push(definition(&budget)),
                        _ => {}
                    }
                }
                neighbours.extend((0..4).map(|_| neighbour(rng)));
                Self { first, neighbours, may_ail: true, ..Self::default() }
            }
            Kind::NodeReplacement => of(node_replacement(rng)),
            Kind::Infrakit => Self {
                earlier: vec![infrakit_group(1), ENROLLMENT.into()],
                first: vec![infrakit_group(2), ENROLLMENT.into()],
                rival: rng.chance(0.3).then(|| infrakit_group(3)),
                ..Self::default()
            },
            Kind::NodeGroup if rng.chance(0.4) => after(cloud_nodes(1), cloud_nodes(2)),
            Kind::NodeGroup => of(static_nodes(rng)),
            Kind::Provisioning => {
                let most = 1 + rng.below(2);
                let earlier = instance_group("m5.large", most, most + 1 + rng.below(3));
                let update = instance_group("m6i.large", most, most + 1);
                if rng.chance(0.3) { of(update) } else { after(earlier, update) }
            }
            Kind::Destroy => {
                let (earlier, doomed) = match rng.below(6) {
                    5 => (instance_group("m5.large", 1, 2), instance_group("m5.large", 1, 2)),
                    0 => (cloud_nodes(1), cloud_nodes(1)),
                    1 | 2 => {
                        let sync = sync(rng, "{run: inventory}");
                        (sync.clone(), sync)
                    }
                    _ => {
                        let [earlier, doomed, _] = groups(rng, "{run: out, release: in}");
                        (earlier, doomed)
                    }
                };
                Self { destroys: true, ..after(earlier, doomed) }
            }
        }
    }
}
