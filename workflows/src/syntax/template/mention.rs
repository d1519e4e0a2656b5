//! Finds rollbook's variables in text that need not be a valid template, such as a command.

use std::ops::Range;

use super::Root;

/// `ROOT.NAME` or `ROOT["NAME"]`, outside any string.
pub(crate) struct Mention<'a> {
    pub root: Root,
    /// The name. After a dot it includes hyphens, although Jinja would read those as subtraction.
    pub name: &'a str,
    pub range: Range<usize>,
}

/// Finds the variables between `{{ }}` and `{% %}`, or in the whole text if `is_expression` is true.
pub(crate) fn mentions(text: &str, is_expression: bool) -> Vec<Mention<'_>> {
    let is_word = |byte: u8| byte.is_ascii_alphanumeric() || b"_.$".contains(&byte);
    let bytes = text.as_bytes();
    let mut found = Vec::new();
    // Variables inside a tag stay pending until the tag is closed.
    let mut pending = Vec::new();
    let (mut inside, mut quote, mut escaped) = (is_expression, None, false);
    for (at, &byte) in bytes.iter().enumerate() {
        match (quote, &bytes[at..]) {
            (Some(_), _) if escaped || byte == b'\\' => escaped = !escaped,
            (Some(closer), _) => quote = (byte != closer).then_some(closer),
            (None, [b'{', b'{' | b'%', ..]) => inside = true,
            _ if !inside => {}
            (None, [b'}' | b'%', b'}', ..]) => {
                inside = is_expression;
                found.append(&mut pending);
            }
            (None, [b'"' | b'\'', ..]) => quote = Some(byte),
            _ if byte.is_ascii_lowercase() && (at == 0 || !is_word(bytes[at - 1])) => {
                pending.extend(mention_at(text, at));
            }
            _ => {}
        }
    }
    if is_expression {
        found.append(&mut pending);
    }
    found
}

fn mention_at(text: &str, start: usize) -> Option<Mention<'_>> {
    let (root, rest) =
        Root::ALL.into_iter().find_map(|root| Some((root, text[start..].strip_prefix(root.word())?)))?;
    let (name, punctuation) = match rest.as_bytes() {
        [b'.', ..] => {
            let name = rest[1..].split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).next()?;
            (name.trim_end_matches('-'), ".".len())
        }
        [b'[', quote @ (b'"' | b'\''), ..] => {
            let (name, after) = rest[2..].split_once(char::from(*quote))?;
            (after.starts_with(']').then_some(name)?, "[\"\"]".len())
        }
        _ => return None,
    };
    Some(Mention { root, name, range: start..start + root.word().len() + punctuation + name.len() })
}

/// Replaces each variable for which `replacement` returns text.
pub(crate) fn replace_mentions(
    text: &str,
    is_expression: bool,
    replacement: impl Fn(&Mention) -> Option<String>,
) -> String {
    let mut replaced = String::with_capacity(text.len());
    let mut done = 0;
    let last_raw_end = text.rfind("endraw");
    for mention in mentions(text, is_expression) {
        // Text before the last `endraw` may be inside a raw block, so it is left alone.
        let is_raw = last_raw_end.is_some_and(|end| end >= mention.range.end);
        if mention.range.start >= done
            && !is_raw
            && let Some(new) = replacement(&mention)
        {
            replaced.extend([&text[done..mention.range.start], &new]);
            done = mention.range.end;
        }
    }
    replaced + &text[done..]
}
