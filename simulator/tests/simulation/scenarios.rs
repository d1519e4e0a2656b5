//! What the seeds run: a definition of each kind, with its options drawn.

use std::{cell::RefCell, collections::HashMap, io, path::Path};

use rollbook_simulator::{Dice, World};
use rollbook_workflows::{
    definition::Definition,
    kinds::Body,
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
}

pub const KINDS: [Kind; 12] = {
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
    ]
};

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

fn pick<'a>(dice: &mut Dice, options: &[&'a str]) -> &'a str {
    dice.pick(options).unwrap()
}

fn on_failure(dice: &mut Dice) -> &'static str {
    pick(dice, &["pause", "pause", "fail", "rollback"])
}

const HEALTH: &str = "health: {run: healthy, timeout: 30s, interval: 5s}";
const LISTED: &str = "[{id: a, zone: 1}, {id: b, zone: 1}, {id: c, zone: 2}, {id: d, zone: 2}]";

fn workflow(dice: &mut Dice) -> String {
    let policy = on_failure(dice);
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

fn in_place(dice: &mut Dice) -> String {
    let members = pick(dice, &[LISTED, "{run: inventory}"]);
    let budget = pick(
        dice,
        &[
            "{max_unavailable: 1}",
            "{max_unavailable: 50%, max_failures: 1}",
            "{max_unavailable: 2, canary: 1, approve_after_canary: true, max_failures: 1, one_at_a_time: zone}",
        ],
    );
    let each = pick(
        dice,
        &[
            "[{run: out, release: in}, {ssh: patch, undo: back, on_unknown: repeat}]",
            "[{run: out, release: in}, {check: {run: idle, timeout: 20s}}, {use: {kind: workflow, steps: [{run: stop, release: start}, {run: patch, undo: back}]}}]",
            "[{run: patch, undo: back, retry: 2}, {reboot: true}]",
        ],
    );
    let around =
        pick(dice, &["", "windows: [{from: '00:00', to: '00:02'}]\naround: [{run: mute, release: unmute}]"]);
    let policy = on_failure(dice);
    format!(
        "kind: rolling-update\nsecrets: [TOKEN]\non_failure: {policy}\nmembers: {members}\nbudget: {budget}\neach: {each}\n{HEALTH}\n{around}"
    )
}

fn schedule(dice: &mut Dice) -> String {
    let (overlap, missed) =
        (pick(dice, &["skip", "queue", "allow"]), pick(dice, &["run", "skip, grace: 20s"]));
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

fn provider(dice: &mut Dice, name: &str) -> String {
    let commands = format!("commands: {{list: {name}, create: create, destroy: destroy}}, settle: 30s");
    match dice.below(4) {
        0 => format!("{{infrakit: {name}, settle: 30s}}"),
        1 => format!("{{{commands}, deduplicates: true}}"),
        _ => format!("{{{commands}}}"),
    }
}

/// A group as it was, and as two later definitions have it.
fn groups(dice: &mut Dice, drain: &str) -> [String; 3] {
    let provider = provider(dice, "cloud");
    let (size, budget) = *dice
        .pick(&[
            ("size: 3", "{max_surge: 1, max_unavailable: 0}"),
            ("size: 3", "{max_surge: 1, max_unavailable: 1, canary: 1, max_failures: 1}"),
            ("size: 2", "{max_unavailable: 1}"),
            ("logical_ids: [x, y]", "{max_unavailable: 1}"),
        ])
        .unwrap();
    let (every, policy) = (pick(dice, &["", "every: 20s"]), on_failure(dice));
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

fn sync(dice: &mut Dice, members: &str) -> String {
    let target = provider(dice, "dns");
    let key = pick(dice, &["", "entry_key: \"{{ entry.tags['rollbook.member'] }}\""]);
    let brakes = pick(dice, &["{max_removals: 1, per: 10m}", "{min_members: 2, max_removals: 50%}"]);
    format!(
        "kind: enrollment-sync\nname: dns\nsecrets: [TOKEN]\nmembers: {members}\ntarget: {target}\nevery: 20s\nbrakes: {brakes}\n{key}\n"
    )
}

fn node_replacement(dice: &mut Dice) -> String {
    let budget = pick(dice, &["{max_unavailable: 1}", "{max_unavailable: 2, max_failures: 1}"]);
    let (every, policy) = (pick(dice, &["", "every: 1m"]), on_failure(dice));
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

fn static_nodes(dice: &mut Dice) -> String {
    let (mode, most) = (pick(dice, &["Automatic", "Automatic", "Manual"]), 1 + dice.below(2));
    node_group(
        &format!(
            "{{nodeType: Static, update: {{maxConcurrent: {most}}}, disruptions: {{approvalMode: {mode}}}}}"
        ),
        1,
    )
}

fn instance_group(instance_type: &str, most: u64) -> String {
    format!(
        "apiVersion: instancemgr.keikoproj.io/v1alpha1
kind: InstanceGroup
metadata: {{name: web}}
spec:
  provisioner: eks
  strategy: {{rollingUpdate: {{maxUnavailable: {most}}}}}
  eks:
    minSize: {size}
    maxSize: 3
    configuration: {{clusterName: c, subnets: [a], securityGroups: [b], instanceType: {instance_type}, image: latest}}
",
        size = most + 1
    )
}

impl Scenario {
    pub fn drawn(kind: Kind, dice: &mut Dice) -> Self {
        let of = |first: String| Self { first: vec![first], ..Self::default() };
        let after = |earlier: String, first| Self { earlier: vec![earlier], ..of(first) };
        match kind {
            Kind::Workflow => of(workflow(dice)),
            Kind::InPlace => {
                let update = in_place(dice);
                Self { rival: dice.chance(0.3).then(|| update.clone()), may_ail: true, ..of(update) }
            }
            Kind::CrossedLocks => Self {
                first: vec![crossed("x", "y"), crossed("y", "x")],
                rival: Some(crossed("x", "z")),
                ..Self::default()
            },
            Kind::Group => {
                let [earlier, update, rival] = groups(dice, "{run: out, release: in}");
                let scenario = if dice.chance(0.2) { of(update) } else { after(earlier, update) };
                Self { rival: dice.chance(0.3).then_some(rival), ..scenario }
            }
            Kind::Sync => {
                let earlier = sync(dice, "{run: inventory}");
                let first = earlier.clone() + pick(dice, &["", "", "destroy_on_terminate: true"]);
                let scenario = if dice.chance(0.3) { of(first) } else { after(earlier.clone(), first) };
                Self { rival: Some(earlier), has_churn: true, ..scenario }
            }
            Kind::Withdrawal if dice.chance(0.3) => {
                let ([earlier, update, _], sync) =
                    (groups(dice, "{withdraw: dns}"), sync(dice, "{group: web}"));
                Self { earlier: vec![earlier, sync.clone()], first: vec![update, sync], ..Self::default() }
            }
            Kind::Withdrawal => {
                let (sync, most) = (sync(dice, "[a, b, c]"), 1 + dice.below(2));
                let update = format!(
                    "kind: rolling-update\nmembers: [a, b]\nbudget: {{max_unavailable: {most}}}\n\
                     each: [{{withdraw: dns}}, {{run: patch, undo: back}}]\n{HEALTH}"
                );
                Self { earlier: vec![sync.clone()], first: vec![update, sync], ..Self::default() }
            }
            Kind::Schedule => of(schedule(dice)),
            Kind::NodeReplacement => of(node_replacement(dice)),
            Kind::Infrakit => Self {
                earlier: vec![infrakit_group(1), ENROLLMENT.into()],
                first: vec![infrakit_group(2), ENROLLMENT.into()],
                rival: dice.chance(0.3).then(|| infrakit_group(3)),
                ..Self::default()
            },
            Kind::NodeGroup if dice.chance(0.4) => after(cloud_nodes(1), cloud_nodes(2)),
            Kind::NodeGroup => of(static_nodes(dice)),
            Kind::Provisioning => {
                let most = 1 + dice.below(2);
                let [earlier, update] = ["m5.large", "m6i.large"].map(|it| instance_group(it, most));
                if dice.chance(0.3) { of(update) } else { after(earlier, update) }
            }
            Kind::Destroy => {
                let (earlier, doomed) = match dice.below(6) {
                    5 => (instance_group("m5.large", 1), instance_group("m5.large", 1)),
                    0 => (cloud_nodes(1), cloud_nodes(1)),
                    1 | 2 => {
                        let sync = sync(dice, "{run: inventory}");
                        (sync.clone(), sync)
                    }
                    _ => {
                        let [earlier, doomed, _] = groups(dice, "{run: out, release: in}");
                        (earlier, doomed)
                    }
                };
                Self { destroys: true, ..after(earlier, doomed) }
            }
        }
    }
}
