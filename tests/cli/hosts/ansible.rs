//! Generated inventories and host patterns, as rollbook reads them and as the real `ansible-inventory` does.

use std::collections::{BTreeMap, BTreeSet};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Map, Value, json};

use crate::harness::*;

const SEEDS: u64 = 16;
const GROUPS: [&str; 6] = ["web", "db", "eu", "prod", "web_old", "canary"];
const HOSTS: [&str; 8] =
    ["w1", "w2", "w[3:5]", "db-[a:b]", "db1.example.org", "x[08:11:2]", "127.0.0.9", "cache"];
const NAMED_HOSTS: [&str; 5] = ["w1", "w4", "db-a", "db1.example.org", "x10"];
const KEYS: [&str; 4] = ["role", "zone", "ansible_user", "ansible_port"];

/// Values as they are typed on the line of a host, and in a `vars` section.
const ON_HOST_LINE: [&str; 8] =
    ["'two words'", "a#b", "'a#b'", "7 # note", r#""['x', 2]""#, r#""'quoted'""#, "0644", r"a\ b"];
const IN_SECTION: [&str; 9] = [
    "two words",
    "a # b",
    "7 # note",
    r#""a # b" # note"#,
    "['x', 2]",
    "[x, y]",
    "{'k': [1]}",
    "a;b",
    r"'it\'s'",
];

const TERMS: [&str; 14] = [
    "all",
    "*",
    "web",
    "db",
    "eu",
    "prod",
    "canary",
    "ungrouped",
    "w*",
    "w?",
    "db-[ab]*",
    "~(w|x)\\d",
    "w1",
    "*.org",
];

struct Generator<'a> {
    bed: &'a Bed,
    rng: StdRng,
    count: usize,
}

impl Generator<'_> {
    fn some<'a>(&mut self, of: &[&'a str], chance: f64) -> Vec<&'a str> {
        of.iter().copied().filter(|_| self.rng.random_bool(chance)).collect()
    }

    /// Some variables, each with a value that no other place has.
    fn vars(&mut self) -> Map<String, Value> {
        self.count += 1;
        let count = self.count;
        self.some(&KEYS[..3], 0.4)
            .into_iter()
            .map(|key| (key.to_owned(), json!(format!("v{count}"))))
            .collect()
    }

    fn ini_vars(&mut self, odd: &[&str]) -> Vec<String> {
        let plain = self.vars().into_iter().map(|(key, value)| format!("{key}={}", text(&value)));
        plain
            .chain(self.rng.random_bool(0.5).then(|| format!("odd={}", odd.choose(&mut self.rng).unwrap())))
            .collect()
    }

    /// A group's children come later in [`GROUPS`], so there is no cycle.
    fn children(&mut self, index: usize) -> Vec<&'static str> {
        self.some(&GROUPS[index + 1..], 0.2)
    }

    fn ini(&mut self) -> String {
        let mut lines = vec!["# generated".to_owned(), "; for a test".into()];
        for (index, group) in ["", "all"].into_iter().chain(GROUPS).enumerate() {
            lines.extend((index > 0).then(|| format!("[{group}] # hosts")));
            for host in self.some(&HOSTS, if index < 2 { 0.15 } else { 0.3 }) {
                let port = if host == "cache" { ":2222" } else { "" };
                lines.push(format!("{host}{port} {}", self.ini_vars(&ON_HOST_LINE).join(" ")));
            }
        }
        for (index, group) in GROUPS.into_iter().enumerate() {
            lines.push(format!("[{group}:children]\n{}", self.children(index).join("\n")));
        }
        for group in GROUPS.into_iter().chain(["all", "ungrouped"]) {
            lines.push(format!("[{group}:vars]\n{}", self.ini_vars(&IN_SECTION).join("\n")));
            lines.extend(
                self.rng
                    .random_bool(0.2)
                    .then(|| format!("ansible_group_priority={}", self.rng.random_range(0..4))),
            );
        }
        lines.join("\n") + "\n[web]\nw0\n"
    }

    fn yaml(&mut self) -> String {
        let mut groups = Map::new();
        for (index, group) in GROUPS.into_iter().enumerate() {
            let hosts = Map::from_iter(
                self.some(&HOSTS, 0.3).into_iter().map(|host| (host.to_owned(), self.vars().into())),
            );
            let children =
                Map::from_iter(self.children(index).into_iter().map(|child| (child.to_owned(), Value::Null)));
            groups.insert(group.into(), json!({"hosts": hosts, "children": children, "vars": self.vars()}));
        }
        format!("{:#}", json!({"all": {"hosts": {"w0": null}, "vars": self.vars(), "children": groups}}))
    }

    fn vars_folders(&mut self, beside: &str) {
        let groups = [&GROUPS[..], &["all", "ungrouped", "absent"]].concat();
        for (folder, owners) in [("group_vars", &groups[..]), ("host_vars", &NAMED_HOSTS)] {
            for owner in self.some(owners, 0.5) {
                for ending in self.some(
                    &[".yml", ".yaml", ".json", "/b.yml", "/a/z", "/.hidden", "/c.yml~", "/d.txt"],
                    0.25,
                ) {
                    let vars = json!(self.vars()).to_string();
                    self.bed.write(&format!("{beside}/{folder}/{owner}{ending}"), &vars);
                }
            }
        }
    }

    /// Writes an inventory, and returns its path.
    fn inventory(&mut self, seed: u64) -> &'static str {
        let (ini, yaml) = (self.ini(), self.yaml());
        self.vars_folders("site");
        self.vars_folders(".");
        self.bed.write("site/hosts.ini", &ini);
        self.bed.write("site/more/hosts.yml", &yaml);
        self.bed.write("site/hosts.yml", &yaml);
        self.bed.write("site/README.md", "not an inventory");
        ["site/hosts.ini", "site/hosts.yml", "site", "site/hosts.ini"][seed as usize % 4]
    }

    fn pattern(&mut self) -> String {
        let separator = *[":", ","].choose(&mut self.rng).unwrap();
        let count = self.rng.random_range(1..=3);
        let term = |_| {
            format!(
                "{}{}",
                ["", "", "&", "!"].choose(&mut self.rng).unwrap(),
                TERMS.choose(&mut self.rng).unwrap()
            )
        };
        Vec::from_iter((0..count).map(term)).join(separator)
    }
}

fn ansible(bed: &Bed, program: &str, arguments: &str) -> Said {
    let folder =
        std::env::var("ANSIBLE_BIN").expect("ANSIBLE_BIN names the folder with ansible-core's programs");
    bed.set_env("LC_ALL", "C.UTF-8");
    bed.set_env("ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED", "true");
    Process::start(bed, bed.program(&format!("{folder}/{program}"), arguments)).exits(0)
}

/// A value with each scalar as text, which is how rollbook keeps it.
fn as_text(value: &Value) -> Value {
    match value {
        Value::Object(entries) if entries.contains_key("__ansible_unsafe") => {
            entries["__ansible_unsafe"].clone()
        }
        Value::Object(entries) => entries.iter().map(|(key, item)| (key.clone(), as_text(item))).collect(),
        Value::Array(items) => items.iter().map(as_text).collect(),
        Value::String(_) => value.clone(),
        other => other.to_string().into(),
    }
}

type Hosts = BTreeMap<String, (BTreeSet<String>, Value)>;

/// Each host's groups and variables, from what `ansible-inventory --list` prints.
fn listed(list: &Value) -> Hosts {
    fn visit(list: &Value, path: &[&str], hosts: &mut Hosts) {
        let names = |key: &str| list[path[path.len() - 1]][key].as_array().into_iter().flatten().map(text);
        for host in names("hosts") {
            let vars = list["_meta"]["hostvars"].get(host).map_or(json!({}), as_text);
            let groups =
                path[1..].iter().filter(|group| **group != "ungrouped").map(|group| (*group).to_owned());
            hosts.entry(host.into()).or_insert((BTreeSet::new(), vars)).0.extend(groups);
        }
        names("children").for_each(|child| visit(list, &[path, &[child]].concat(), hosts));
    }
    let mut hosts = Hosts::new();
    visit(list, &["all"], &mut hosts);
    hosts
}

fn define(bed: &Bed, members: Value) {
    bed.write(
        "job.yaml",
        &json!({"kind": "rolling-update", "members": members, "each": [{"run": "true"}]}).to_string(),
    );
}

fn read(bed: &Bed, file: &str) -> Hosts {
    define(bed, json!({"file": file}));
    let members = bed.json("validate job.yaml")["resolved"]["body"]["in_place"]["members"]["list"].take();
    let host = |member: &Value| {
        let mut vars = member["fields"].clone();
        let groups = vars.as_object_mut().unwrap().remove("groups").unwrap();
        (text(&member["id"]).to_owned(), (serde_json::from_value(groups).unwrap(), vars))
    };
    members.as_array().unwrap().iter().map(host).collect()
}

#[test]
#[ignore = "needs ansible-core"]
fn hosts_groups_variables_and_patterns_are_those_of_ansible() {
    let (mut compared, first) =
        (0, std::env::var("ROLLBOOK_TEST_SEED").map_or(0, |seed| seed.parse().unwrap()));
    for seed in first..first + SEEDS {
        let bed = Bed::new();
        let mut generator = Generator { bed: &bed, rng: StdRng::seed_from_u64(seed), count: 0 };
        let inventory = generator.inventory(seed);
        let printed = ansible(&bed, "ansible-inventory", &format!("-i {inventory} --playbook-dir . --list"));
        let expected = listed(&printed.json());
        assert_eq!(read(&bed, inventory), expected, "seed {seed}");
        bed.write("listed/list.json", &printed.stdout);
        bed.write("listed/job.yaml", "kind: rolling-update\nmembers: {file: list.json}\neach: [{run: x}]");
        assert_eq!(
            bed.json("plan listed/job.yaml")["rollouts"][0]["order"].as_array().unwrap().len(),
            expected.len()
        );

        let patterns = Vec::from_iter((0..12).map(|_| generator.pattern()));
        let plays = Vec::from_iter(patterns.iter().map(|pattern| json!({"hosts": pattern})));
        bed.write("plays.yml", &json!(plays).to_string());
        let printed =
            ansible(&bed, "ansible-playbook", &format!("-i {inventory} --list-hosts plays.yml")).stdout;
        let matched = Vec::from_iter(printed.split("\n  play #").skip(1));
        assert_eq!(matched.len(), patterns.len(), "{printed}");
        for (pattern, play) in patterns.iter().zip(matched) {
            let expected = BTreeSet::from_iter(play.lines().filter_map(|line| line.strip_prefix("      ")));
            define(&bed, json!({"file": inventory, "limit": pattern}));
            let plan = bed.command("plan job.yaml --json").output().unwrap();
            let refusal = String::from_utf8(plan.stderr).unwrap();
            // rollbook refuses a part that matches no host, where Ansible goes on.
            if let Some((before, _)) = refusal.split_once("` in `limit` matches no host") {
                let term = before.rsplit('`').next().unwrap();
                ansible(&bed, "ansible", &format!("-i {inventory} --list-hosts '{term}'")).says("hosts (0)");
                continue;
            }
            let plan: Value = serde_json::from_slice(&plan.stdout).unwrap_or_default();
            let order =
                BTreeSet::from_iter(plan["rollouts"][0]["order"].as_array().into_iter().flatten().map(text));
            assert_eq!(order, expected, "seed {seed}, pattern {pattern}: {refusal}");
            compared += usize::from(!order.is_empty());
        }
    }
    assert!(compared > 80, "only {compared} patterns matched any host");
}
