//! Property tests of the parsers. The seed is fixed, so every run tests the same cases.

use std::collections::BTreeMap;

use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::{Value, json};

use crate::{
    kinds::{
        infrakit::{duration, template},
        node_group::thousandths,
    },
    load::tests::{MAIN, load_all},
    members::{self, Member, Shape},
    syntax::{
        source::SourceText,
        template::{Template, Variables},
        yaml,
    },
};

const DEFINITIONS: [&str; 7] = [
    include_str!("../../examples/release.yaml"),
    include_str!("../../examples/quickstart.yaml"),
    include_str!("../../examples/web/servers.yaml"),
    include_str!("../../examples/web/sync.yaml"),
    include_str!("../../examples/kubernetes/workers.yaml"),
    include_str!("../../examples/kubernetes/node-group.yaml"),
    include_str!("../../examples/aws/instance-group.yaml"),
];

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() }
}

/// How an editor or a spreadsheet writes text to disk.
#[derive(Debug, Clone)]
struct FileEncoding {
    line_end: &'static str,
    encoding: &'static str,
    ends_last_line: bool,
}

impl FileEncoding {
    fn any() -> impl Strategy<Value = Self> {
        (select(vec!["\n", "\r\n", "\r"]), select(vec!["plain", "marked", "le", "be"]), any::<bool>())
            .prop_map(|(line_end, encoding, ends_last_line)| Self { line_end, encoding, ends_last_line })
    }

    fn bytes(&self, text: &str) -> Vec<u8> {
        let text = if self.ends_last_line { text } else { text.trim_end_matches('\n') };
        let text = text.replace('\n', self.line_end);
        let marked = format!("\u{feff}{text}");
        match self.encoding {
            "plain" => text.into_bytes(),
            "marked" => marked.into_bytes(),
            "le" => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }
}

/// Generates a fleet, as a map from each member's id to a free-text note.
fn fleet() -> impl Strategy<Value = BTreeMap<String, String>> {
    btree_map("[a-z]{1,5}-[0-9]{1,3}", "([a-zø][a-z ,;\"#\n]{0,8}[a-z])?", 1..6)
}

fn every_format(fleet: &BTreeMap<String, String>) -> Vec<String> {
    let lines = |head: &str, line: &dyn Fn(&str, &str) -> String| {
        fleet.iter().fold(head.to_owned(), |text, (id, note)| text + &line(id, note) + "\n")
    };
    let records: Value = fleet.iter().map(|(id, note)| json!({"id": id, "note": note})).collect();
    vec![
        lines("", &|id, _| id.to_owned()),
        lines("[web]\n", &|id, _| format!("{id} a=b")),
        lines("all:\n  hosts:\n", &|id, _| format!("    {id}:")),
        lines("", &|id, note| format!("- name: {id}\n  note: {}", json!(note))),
        lines("", &|id, note| json!({"host": id, "note": note}).to_string()),
        format!("{records:#}"),
    ]
}

fn ids(bytes: &[u8]) -> Option<Vec<String>> {
    Some(members::parse(bytes, &Shape::default()).ok()?.into_iter().map(|member| member.id).collect())
}

fn json_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "[ -~é😀\n\t]{0,8}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        let map = btree_map("[ -~]{0,4}", inner.clone(), 0..4).prop_map(|map| json!(map));
        prop_oneof![vec(inner, 0..4).prop_map(Value::from), map]
    })
}

/// Generates random sequences of syntax fragments, which reach deeper into a parser than random characters do.
fn fragments(pieces: &'static str) -> impl Strategy<Value = String> {
    vec(select(pieces.split('·').collect::<Vec<_>>()), 0..14).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_list_has_the_same_members_in_every_format_however_it_is_saved(fleet in fleet(), saving in FileEncoding::any()) {
        for text in every_format(&fleet) {
            prop_assert_eq!(ids(&saving.bytes(&text)), Some(fleet.keys().cloned().collect()), "{}", text);
        }
    }

    #[test]
    fn a_table_has_the_same_members_however_a_spreadsheet_lays_it_out(
        fleet in fleet(),
        saving in FileEncoding::any(),
        separator in select(vec![",", ";", "\t"]),
        top in select(vec!["", "# exported\n", "Fleet report|\n|\n", "Details|\n"]),
        heading in select(vec!["id", " Host Name ", "\"NAME\""]),
        end in select(vec!["\n", "|\n", "\n|\n", "\n\n"]),
        id_is_first in any::<bool>(),
    ) {
        let row = |id: &str, note: &str| {
            if id_is_first { format!("{id}|{note}{end}") } else { format!("{note}|{id}{end}") }
        };
        let rows: String = fleet.iter().map(|(id, note)| row(id, &format!("\"{}\"", note.replace('"', "\"\"")))).collect();
        let text = format!("{top}{}{rows}", row(heading, "Note")).replace('|', separator);
        let members = members::parse(&saving.bytes(&text), &Shape::default()).unwrap();
        let note = |member: &Member| (member.id.clone(), member.text("note").unwrap().into_owned());
        prop_assert_eq!(members.iter().map(note).collect::<BTreeMap<_, _>>(), fleet);
    }

    #[test]
    fn json_that_is_cut_off_is_never_a_shorter_list(fleet in fleet(), cut in any::<Index>()) {
        let text = every_format(&fleet).pop().unwrap();
        prop_assert_eq!(ids(&text.as_bytes()[..1 + cut.index(text.len() - 1)]), None);
    }

    #[test]
    fn any_list_is_refused_or_has_ids_that_are_filled_and_differ(
        text in fragments("id·name·a·b·é·,·;·\t·\n·\n·\"·#· ·- ·: ·[·]·{·}·[1:3]·=·Title·sep="),
    ) {
        let ids = ids(text.as_bytes()).unwrap_or_default();
        for (index, id) in ids.iter().enumerate() {
            prop_assert!(!id.trim().is_empty() && !ids[..index].contains(id));
        }
    }

    #[test]
    fn the_yaml_reader_reads_json_as_json_does(value in json_value(), saving in FileEncoding::any()) {
        let (source, decoded) = SourceText::decode(0, &saving.bytes(&format!("{:#}\n", json!([value]))), usize::MAX);
        decoded.unwrap();
        prop_assert_eq!(yaml::parse(&source, &source.text).unwrap()[0].read::<Value>().unwrap(), json!([value]));
    }

    #[test]
    fn a_damaged_definition_loads_or_is_refused_with_a_place_in_it(
        text in select(DEFINITIONS.to_vec()),
        (at, length) in (any::<Index>(), 0..12_usize),
        typed in fragments(" ·\n·:·-·'·{{·}}·[·*a·&a·é·%·0·\t·\u{a0}"),
    ) {
        let start = text.floor_char_boundary(at.index(text.len()));
        let mut damaged = text.to_owned();
        damaged.replace_range(start..text.floor_char_boundary(start + length), &typed);
        let quickstart = ("ops/quickstart.yaml", DEFINITIONS[1]);
        if let Err(error) = load_all(&[(MAIN, &damaged), quickstart], &[]) {
            prop_assert!(error.line().is_some_and(|line| line <= damaged.split('\n').count()), "{}", error);
        }
    }

    #[test]
    fn any_text_can_be_a_literal_template(text in fragments("{{·}}·{%·%}·{#·\"·\\·\n·é·x")) {
        let variables = Variables { params: &BTreeMap::new(), member: None, secrets: None, steps: &|_| None };
        prop_assert_eq!(Template::literal(&text).render(&variables).unwrap(), text);
    }

    #[test]
    fn a_go_template_that_fails_its_check_never_renders(
        text in fragments("{{·}}·.ID·.Tags.a·.Nothing· ·|·\"a\"·if ·end·(·)·$·printf ·1"),
    ) {
        let member = Member { id: "a".into(), fields: BTreeMap::new() };
        let rendered = template::render(&text, &member);
        prop_assert!(template::check(&text).is_ok() || rendered.is_err());
    }

    #[test]
    fn durations_and_quantities_add_up(hours in 0..9999_i64, seconds in 0..9999_i64, amount in 0..1_000_000_u64) {
        let nanoseconds = (hours * 3600 + seconds) * 1_000_000_000 + 500_000_000;
        prop_assert_eq!(duration::nanoseconds(&format!("{hours}h{seconds}.5s")), Ok(nanoseconds));
        for (unit, scale) in [("m", 1), ("", 1000), ("k", 1_000_000), ("Mi", 1000 << 20)] {
            prop_assert_eq!(thousandths(&format!("{amount}{unit}")), Some(amount * scale));
        }
    }
}
