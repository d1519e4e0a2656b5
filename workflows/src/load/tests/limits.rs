//! Each input here would take minutes or all of the memory, were it not refused first.

use super::*;
use crate::{
    infrakit,
    limits::{DEFINITION_BYTES, EXPRESSION_OPERATORS, LISTING_BYTES, TITLE_ROWS},
    member::{self, Member, Shape},
};

#[track_caller]
fn assert_refused(text: &str, words: &str) {
    let error = load_all(&[(MAIN, text)], &[]).map(drop).unwrap_err();
    assert!(error.message().contains(words) && error.line().is_some(), "{error}");
}

#[track_caller]
fn assert_unlisted(bytes: &[u8], words: &str) {
    let error = member::parse(bytes, &Shape::default()).map(drop).unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn a_file_that_is_too_big_is_not_parsed() {
    assert_refused(&"[".repeat(DEFINITION_BYTES + 1), "it is over 64 MiB");
    assert_unlisted(&vec![0; LISTING_BYTES + 1], "it is over 256 MiB");
}

#[test]
fn deep_nesting_is_refused_in_every_format() {
    let deep = "[".repeat(100_000);
    for text in [workflow(&deep), workflow(&format!("\n{}x", "- ".repeat(100_000)))] {
        assert_refused(&text, "nested over 48 deep");
    }
    assert_unlisted(format!("{deep}{}", "]".repeat(100_000)).as_bytes(), "nested over 48 deep");
}

#[test]
fn children_that_multiply_are_refused_before_they_are_made() {
    let level = |n: usize| {
        let step = if n == 6 { "{run: x},".to_owned() } else { format!("{{use: d{}}},", n + 1) };
        format!("{{kind: workflow, name: d{n}, steps: [{}]}}\n---\n", step.repeat(101))
    };
    assert_refused(&(0..=6).map(level).collect::<String>(), "there are over 1000000 steps");
}

#[test]
fn a_template_that_is_too_long_or_makes_too_much_is_refused() {
    let asks = |text: &str| workflow(&format!("[{{approve: '{text}'}}]"));
    assert_refused(
        &asks(&format!("{{{{ 1{} }}}}", " + 1".repeat(EXPRESSION_OPERATORS + 1))),
        "over 200 operators",
    );
    let doubles =
        r#"{% set n = namespace(s="x") %}{% for i in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}"#;
    assert_refused(&asks(doubles), "takes over 1000000 operations");
}

#[test]
fn a_go_template_that_makes_too_much_is_stopped() {
    let member = Member { id: "a".into(), fields: Default::default() };
    for source in [
        r#"{{$s := "x"}}{{range 99}}{{$s = print $s $s}}{{end}}"#.to_owned(),
        format!("{{{{range 999999}}}}{}{{{{end}}}}", "x".repeat(100_000)),
        r#"{{$s := printf "%60000d" 1}}{{replace " " $s $s}}"#.to_owned(),
    ] {
        let error = infrakit::template::render(&source, &member).map(drop).unwrap_err();
        assert!(error.contains("over 16 MiB"), "{error}");
    }
    let error = infrakit::template::render("{{range 9999999999}}{{end}}", &member).unwrap_err();
    assert!(error.contains("range iteration"), "{error}");
}

#[test]
fn an_inventory_that_stands_for_too_much_is_refused() {
    assert_unlisted(b"w[0:999]-[0:999]-[0:9]", "there are over 1000000 members");
    let long = "x".repeat(1 << 20);
    assert_unlisted(format!("w[0:999]-[0:99] a={long}").as_bytes(), "stands for over 256 MiB");
    assert_unlisted(format!("[web]\nw[0:999]\n[web:vars]\na={long}").as_bytes(), "stands for over 256 MiB");
}

#[test]
fn a_header_is_looked_for_only_near_the_top() {
    let titled = |rows| format!("{}name,zone\na,1\n", "A title,\n".repeat(rows));
    assert_eq!(member::parse(titled(TITLE_ROWS).as_bytes(), &Shape::default()).unwrap().len(), 1);
    assert_unlisted(titled(TITLE_ROWS + 1).as_bytes(), "none of the fields (a_title) holds the id");
}
