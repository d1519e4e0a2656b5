use std::collections::BTreeMap;

use proptest::{
    collection::{btree_map, vec},
    prelude::*,
};
use serde_json::{Value, json};

use super::{Boundary, Layer, Rule, Selector, Tree, is_retryable, merge::merge};
use crate::{properties::seeded, syntax::source::Span};

const TAGS: &str = "spec.eks.configuration.tags";
const LABELS: &str = "spec.eks.configuration.labels";
const SUBNETS: &str = "spec.eks.configuration.subnets";
const RULES: [Rule; 4] = [Rule::Replace, Rule::Merge, Rule::MergeOverride, Rule::Restricted];

/// The recorded answers of instance-manager itself.
pub fn vectors(group: &str) -> Vec<Value> {
    let mut all: Value = serde_json::from_str(include_str!("vectors.json")).unwrap();
    serde_json::from_value(all[group].take()).unwrap()
}

fn tree(value: &Value) -> Tree {
    Tree::from_json(value, Span::default(), &Layer::Group)
}

#[test]
fn merges_agree_with_instance_manager_and_two_shapes_are_an_error() {
    for case in vectors("merge") {
        let input = &case["input"];
        let path = input["path"].as_str().unwrap();
        let merged = merge(tree(&input["x"]), tree(&input["y"]), path, input["override"] == true);
        assert_eq!(merged.ok().map(|it| it.to_json()).as_ref(), case["expected"].get("result"), "{case}");
    }
}

#[test]
fn only_the_four_resting_states_are_not_retryable() {
    for case in vectors("is_retryable") {
        assert_eq!(
            is_retryable(case["input"]["state"].as_str().unwrap()),
            case["expected"]["retryable"],
            "{case}"
        );
    }
}

#[test]
fn selectors_follow_kubernetes() {
    let annotations = BTreeMap::from([("os", "linux"), ("a.io/gen", "6"), ("blank", ""), ("in", "in")]);
    let matches = |text| Selector::parse(text).map(|it| it.matches(&|key| annotations.get(key).copied()));
    for text in [
        " ",
        "os",
        "! gone",
        "os = linux",
        "os==linux,blank=",
        "gone!=x",
        "os in (a, linux),os notin(a,b)",
        "gone notin (a)",
        "a.io/gen>5, a.io/gen < 7",
        "in in (in)",
    ] {
        assert_eq!(matches(text), Ok(true), "{text}");
    }
    for text in ["gone", "!blank", "os=Linux", "gone=", "os,gone", "os notin (linux)", "os>1", "a.io/gen>6"] {
        assert_eq!(matches(text), Ok(false), "{text}");
    }
    for text in ["os in linux", "os,", "=x", "os linux", "os in (a", "os>x", "!os=x", "os=a b", "a/b/c"] {
        assert!(matches(text).is_err(), "{text}");
    }
}

type Pairs = BTreeMap<String, String>;

fn pairs() -> impl Strategy<Value = Pairs> {
    btree_map("[abcAB]", "[xyz]", 1..4)
}

fn as_tags(pairs: &Pairs) -> Value {
    pairs.iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
}

fn applied(rule: Rule, path: &str, own: Option<Value>, offers: &[Value]) -> Option<Value> {
    let mut resource = tree(&json!({}));
    resource.put(path, own.as_ref().map(tree));
    Boundary { rule, path: path.into() }.apply(&mut resource, offers.iter().map(tree).collect()).unwrap();
    resource.at(path).map(Tree::to_json)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn tags_labels_and_scalars_have_one_order_of_precedence(
        own in proptest::option::of(pairs()),
        offers in vec(pairs(), 0..4),
    ) {
        for rule in RULES {
            let (theirs, last) = (offers.iter(), offers.last());
            let weakest_first: Vec<&Pairs> = match rule {
                Rule::Replace => own.as_ref().or(last).into_iter().collect(),
                Rule::Restricted => last.into_iter().collect(),
                Rule::Merge => own.iter().chain(theirs).collect(),
                Rule::MergeOverride => theirs.chain(&own).collect(),
            };
            let expected: Pairs = weakest_first.iter().flat_map(|pairs| (*pairs).clone()).collect();
            let result = |path, form: &dyn Fn(&Pairs) -> Value| {
                applied(rule, path, own.as_ref().map(form), &offers.iter().map(form).collect::<Vec<_>>())
            };
            prop_assert_eq!(result(LABELS, &|pairs| json!(pairs)).unwrap_or(json!({})), json!(expected));

            let mut tags = result(TAGS, &as_tags).unwrap_or(json!([]));
            tags.as_array_mut().unwrap().sort_by_key(|tag| tag["key"].to_string());
            prop_assert_eq!(tags, as_tags(&expected));

            let scalar = |pairs: &Pairs| json!(format!("{pairs:?}"));
            prop_assert_eq!(result("spec.eks.type", &scalar), weakest_first.last().map(|pairs| scalar(pairs)));
        }
    }

    #[test]
    fn a_plain_list_loses_nothing_and_keeps_the_defaults_first(
        own in vec("[a-e]", 1..5),
        default in vec("[a-e]", 1..5),
    ) {
        let mut expected = default.clone();
        for item in &own {
            if !expected.contains(item) {
                expected.push(item.clone());
            }
        }
        for rule in [Rule::Merge, Rule::MergeOverride] {
            prop_assert_eq!(applied(rule, SUBNETS, Some(json!(own)), &[json!(default)]), Some(json!(expected)));
        }
    }

    #[test]
    fn applying_a_boundary_twice_changes_nothing_more(own in pairs(), offers in vec(pairs(), 0..4)) {
        let offers: Vec<Value> = offers.iter().map(as_tags).collect();
        for rule in RULES {
            let once = applied(rule, TAGS, Some(as_tags(&own)), &offers);
            prop_assert_eq!(applied(rule, TAGS, once.clone(), &offers), once);
        }
    }

    #[test]
    fn a_term_and_its_opposite_never_agree(annotations in pairs(), key in "[abc]", set in "[xyz](,[xyz]){0,2}") {
        let matches = |text: String| {
            Selector::parse(&text).unwrap().matches(&|key| annotations.get(key).map(String::as_str))
        };
        prop_assert_ne!(matches(format!("{key} in ({set})")), matches(format!("{key} notin ({set})")));
        prop_assert_ne!(matches(format!("{key}=x")), matches(format!("{key}!=x")));
        prop_assert_ne!(matches(format!("!{key}")), matches(key));
    }
}
