//! Each input here would take minutes or all of the memory, were it not refused first.

use super::{MAIN, load_all, workflow};
use crate::{
    kinds::infrakit::template,
    limits::{DEFINITION_BYTES, EXPRESSION_OPERATORS, ITEMS, LISTING_BYTES, MESSAGE_BYTES, TITLE_ROWS},
    members::{self, Member, Shape},
};

#[track_caller]
fn assert_refused(text: &str, words: &str) {
    let error = load_all(&[(MAIN, text)], &[]).map(drop).unwrap_err();
    assert!(error.message().contains(words) && error.line().is_some(), "{error}");
}

#[track_caller]
fn assert_unlisted(bytes: &[u8], words: &str) {
    let error = members::parse(bytes, &Shape::default()).map(drop).unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn files_and_folders_that_are_too_large_are_refused() {
    /// `wide` has very many files, `deep` has itself, and any other file is too large.
    struct Vast(&'static str);

    impl crate::load::Files for Vast {
        fn read(&self, path: &std::path::Path) -> std::io::Result<Vec<u8>> {
            let definition =
                format!("{{kind: workflow, steps: [{{copy: {{from: {}, to: x}}, host: h}}]}}", self.0);
            Ok(if path.ends_with("a.yaml") {
                definition.into()
            } else {
                vec![0; crate::limits::STORED_FILE_BYTES + 1]
            })
        }

        fn list(&self, folder: &std::path::Path) -> std::io::Result<Vec<crate::load::FolderEntry>> {
            let entry =
                |name: String| crate::load::FolderEntry { is_folder: name == "deep", name: name.into() };
            match folder.file_name().and_then(|name| name.to_str()) {
                Some("wide") => {
                    Ok((0..=crate::limits::FOLDER_FILES).map(|number| entry(number.to_string())).collect())
                }
                Some("deep") => Ok(vec![entry("deep".into())]),
                _ => Err(std::io::ErrorKind::NotFound.into()),
            }
        }
    }

    for (from, limit) in
        [("large", "over 16 MiB in all"), ("wide", "over 10000 files"), ("deep", "nested over 32 deep")]
    {
        let error = crate::load::load("a.yaml".as_ref(), &[], &[], &Vast(from)).unwrap_err();
        assert!(error.message().contains(limit), "{error}");
    }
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
    let long = r#"{{$s := printf "%60000d" 1}}"#;
    for source in [
        r#"{{$s := "x"}}{{range 99}}{{$s = print $s $s}}{{end}}"#.to_owned(),
        format!("{{{{range 999999}}}}{}{{{{end}}}}", "x".repeat(100_000)),
        r#"{{$s := printf "%60000d" 1}}{{replace " " $s $s}}"#.to_owned(),
        r#"{{$s := "x"}}{{range 99}}{{if $s = print $s $s}}{{end}}{{end}}"#.to_owned(),
        format!("{{{{`\\`{}}}}}", " | js".repeat(99)),
        format!("{long}{{{{print{}}}}}", " $s".repeat(999)),
        format!(r#"{long}{{{{printf (replace " " "%[1]s" $s) $s}}}}"#),
        format!(r#"{long}{{{{printf "%60000s" (splitList "" $s)}}}}"#),
        format!(r#"{long}{{{{join $s (splitList "" $s)}}}}"#),
        format!(r#"{long}{{{{split "" (replace " " "{}" $s)}}}}"#, "x".repeat(99)),
    ] {
        let error = template::render(&source, &member).map(drop).unwrap_err();
        assert!(error.contains("over 16 MiB"), "{error}");
    }
    let error = template::render("{{range 9999999999}}{{end}}", &member).unwrap_err();
    assert!(error.contains("range iteration"), "{error}");
    for (source, words) in [
        (
            format!("{long}{{{{range 999999}}}}{{{{if eq $s $s}}}}{{{{end}}}}{{{{end}}}}"),
            "over 256 MiB in all",
        ),
        (
            format!("{{{{range 999999}}}}{{{{if and{}}}}}{{{{end}}}}{{{{end}}}}", " 0".repeat(9999)),
            "over 256 MiB in all",
        ),
        (format!("{{{{if 0}}}}{}{{{{end}}}}", "{{else if 0}}".repeat(50_000)), "over 200 of `else if`"),
        ("{{1}}".repeat(300_000), "over 1 MiB long"),
    ] {
        let error = template::render(&source, &member).map(drop).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
    let chain = format!("{{{{if 0}}}}{}{{{{else}}}}a{{{{end}}}}", "{{else if 0}}".repeat(190));
    assert_eq!(template::render(&chain, &member).as_deref(), Ok("a"));
}

#[test]
fn an_inventory_that_stands_for_too_much_is_refused() {
    assert_unlisted(b"w[0:999]-[0:999]-[0:9]", "there are over 1000000 members");
    let long = "x".repeat(1 << 20);
    assert_unlisted(format!("w[0:999]-[0:99] a={long}").as_bytes(), "expands to over 256 MiB");
    assert_unlisted(format!("[web]\nw[0:999]\n[web:vars]\na={long}").as_bytes(), "expands to over 256 MiB");
}

#[test]
fn a_header_is_looked_for_only_near_the_top() {
    let titled = |rows| format!("{}name,zone\na,1\n", "A title,\n".repeat(rows));
    assert_eq!(members::parse(titled(TITLE_ROWS).as_bytes(), &Shape::default()).unwrap().len(), 1);
    assert_unlisted(titled(TITLE_ROWS + 1).as_bytes(), "none of the fields (a_title) holds the id");
}

#[test]
fn the_templates_of_a_definition_share_a_budget() {
    let steps = "{approve: '{{ \"x\" * 20000000 }}'},".repeat(999);
    assert_refused(&workflow(&format!("[{steps}]")), "take too much work together");
}

#[test]
fn a_child_counts_again_at_each_use() {
    let uses = workflow(&format!("[{}]", "{use: child},".repeat(999)));
    let child = format!(
        "{{kind: workflow, name: child, params: {{a: {}}}, steps: [{{run: x}}]}}",
        "x".repeat(1 << 20)
    );
    assert_refused(&format!("{uses}---\n{child}"), "the definition expands to over 512 MiB");

    let child = "{kind: rolling-update, name: child, members: {file: hosts.ini}, each: [{run: x}]}";
    let hosts = format!("w[0:999] a={}", "x".repeat(100_000));
    let error = load_all(&[(MAIN, &format!("{uses}---\n{child}")), ("ops/hosts.ini", &hosts)], &[])
        .map(drop)
        .unwrap_err();
    assert!(error.message().contains("before this one take over 384 MiB"), "{error}");
}

#[test]
fn a_list_with_too_many_items_is_refused() {
    assert_refused(
        &workflow(&format!("[{}]", "1,".repeat(ITEMS + 1))),
        "this list or map has over 1000000 items",
    );
}

#[test]
fn a_list_that_would_take_too_much_memory_is_refused() {
    assert_unlisted(
        format!("id,{}\na,1", "h".repeat(1025)).as_bytes(),
        "line 1: the name of a field has over 1024",
    );
    assert_unlisted(
        format!("- ? {}\n  : 1", "h".repeat(1025)).as_bytes(),
        "the name of a field has over 1024",
    );
    assert_unlisted(format!("id{}", ",".repeat(16_384)).as_bytes(), "over 16384 cells");
    assert_unlisted(
        format!("[a]\nb{}", " c=1".repeat(2 << 20)).as_bytes(),
        "line 2: this line is over 4 MiB",
    );
    let header: String = (0..999).map(|n| format!(",{n}{}", "h".repeat(999))).collect();
    let rows: String = (0..999).map(|n| format!("\nm{n}{}", ",".repeat(999))).collect();
    assert_unlisted(format!("id{header}{rows}").as_bytes(), "would take over 768 MiB of memory");
}

#[test]
fn groups_count_for_each_host_in_them() {
    let chain: String =
        (0..300).map(|n| format!("[{0}{1}:children]\n{0}{n}\n", "g".repeat(999), n + 1)).collect();
    let text = format!("[{}0]\nw[0:9999]\n{chain}", "g".repeat(999));
    assert_unlisted(text.as_bytes(), "expands to over 256 MiB");
}

#[test]
fn a_message_quotes_only_the_start_of_something_vast() {
    let (a, b) = ("a".repeat(1 << 20), "b".repeat(1 << 20));
    let text = format!("[{a}]\nw\n[all:children]\n{b}");
    let error = members::parse(text.as_bytes(), &Shape::default()).unwrap_err().to_string();
    assert!(error.starts_with("line 4: there is no group `bbb") && error.len() < 3 * MESSAGE_BYTES);
}

#[test]
fn a_large_list_of_an_ordinary_kind_is_read() {
    let rows: String = (0..100_000).map(|n| format!("\nweb-{n},10.0.0.1,eu-west-1a,web")).collect();
    let members = members::parse(format!("name,ip,zone,role{rows}").as_bytes(), &Shape::default()).unwrap();
    assert_eq!((members.len(), members[99_999].id.as_str()), (100_000, "web-99999"));
}
