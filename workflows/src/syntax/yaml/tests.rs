use serde_json::{Value, json};

use super::{Node, parse};
use crate::syntax::source::SourceText;

fn read(bytes: &[u8]) -> Result<Value, String> {
    let (source, decoded) = SourceText::decode(0, bytes, usize::MAX);
    let documents = decoded.and_then(|()| parse(&source, &source.text));
    documents.and_then(|documents| documents.iter().map(Node::read::<Value>).collect()).map_err(|problem| {
        let (line, column) = source.position(problem.span.unwrap());
        format!("{line}:{column}: {problem}")
    })
}

#[test]
fn documents_are_read_with_their_merges_and_scalars_as_typed() {
    for (text, documents) in [
        ("# nothing\n---\n", json!([])),
        ("a: 1\n---\n---\n- b\n", json!([{"a": 1}, ["b"]])),
        ("{\n\t\"a\":[1.5,true,null,\"\\ud83d\\ude00\\/\"]\n}", json!([{"a": [1.5, true, null, "😀/"]}])),
        (
            "[1.20, 010, NO, 22:00, 1e3, '7', !!str 8]",
            json!([["1.20", "010", "NO", "22:00", "1e3", "7", "8"]]),
        ),
        ("\u{feff}a: |\r\n  x\r\n  y\r\n", json!([{"a": "x\ny\n"}])),
        (
            "[&a {x: 1, y: 1}, &b {y: 2, z: 2}, {<<: [*a, *b], x: 3}]",
            json!([[{"x": 1, "y": 1}, {"y": 2, "z": 2}, {"x": 3, "y": 1, "z": 2}]]),
        ),
    ] {
        assert_eq!(read(text.as_bytes()), Ok(documents), "{text}");
    }
}

#[test]
fn utf_16_is_read_by_its_byte_order_mark() {
    let bytes: Vec<u8> = "\u{feff}é: ø".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(&bytes), Ok(json!([{"é": "ø"}])));
    assert!(read(b"a\0:\0").unwrap_err().contains("NUL"));
    assert_eq!(read(b"a: b\nc: \xe9\n"), Err("2:4: this is not UTF-8".into()));
}

#[test]
fn a_fault_has_its_line_and_column() {
    for (text, start) in [
        ("é: 1\nb: {é: 1, é: 2}", "2:11: duplicate key `é`"),
        ("a: {{ params.x }}", "1:5: expected text as a key"),
        ("run: ! grep x", "1:6: `!` starts a YAML tag"),
        ("a: \"\\0\"", "1:4: there is a NUL"),
        ("a: &a [*a]", "1:8: an alias is inside"),
        ("a: {<<: 1}", "1:9: expected a map to merge"),
        ("a: b\nc: d: e", "2:5: this is not valid YAML"),
    ] {
        let error = read(text.as_bytes()).unwrap_err();
        assert!(error.starts_with(start), "{text}: {error}");
    }
}

#[test]
fn damaged_or_pasted_text_is_refused() {
    for text in [r#"{"a": "\ud800"}"#, r#"{"a": "\udc00x"}"#, "```yaml\na: b\n```", "PK\u{3}\u{4}\0"] {
        assert!(read(text.as_bytes()).is_err(), "{text}");
    }
}

#[test]
fn aliases_and_nesting_are_limited() {
    let levels = |count: usize, width: usize| {
        let level = |n: usize| format!("- &a{} [{}]\n", n + 1, format!("*a{n},").repeat(width));
        format!("- &a0 x\n{}", (0..count).map(level).collect::<String>())
    };
    for (text, cause) in [
        (levels(30, 9), "aliases expand to over"),
        (levels(500, 1), "nested over"),
        (format!("{}{}", "[".repeat(100), "]".repeat(100)), "nested over"),
        ("[".repeat(100_000), "nested over"),
    ] {
        let error = read(text.as_bytes()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
