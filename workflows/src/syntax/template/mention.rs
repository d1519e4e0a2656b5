//! Finds rollbook's variables in text that need not be a valid template, such as a command.

use std::ops::Range;

use super::Root;

/// `ROOT.NAME` or `ROOT["NAME"]`, outside any string.
pub(crate) struct Mention<'a> {
    pub root: Root,
    /// After a dot it takes in hyphens, which Jinja would read as subtraction.
    pub name: &'a str,
    pub range: Range<usize>,
}

/// The mentions between `{{ }}` and `{% %}`, or in all of the text if that is an expression.
pub(crate) fn mentions(text: &str, is_expression: bool) -> Vec<Mention<'_>> {
    let is_word = |byte: u8| byte.is_ascii_alphanumeric() || b"_.$".contains(&byte);
    let bytes = text.as_bytes();
    let mut found = Vec::new();
    // Those of a tag count once it closes.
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

/// The text with each mention replaced for which `replacement` gives something.
pub(crate) fn replace_mentions(
    text: &str,
    is_expression: bool,
    replacement: impl Fn(&Mention) -> Option<String>,
) -> String {
    let mut replaced = String::with_capacity(text.len());
    let mut done = 0;
    let last_raw_end = text.rfind("endraw");
    for mention in mentions(text, is_expression) {
        // What follows `{% raw %}` may only look like a mention.
        let is_raw = last_raw_end.is_some_and(|end| end >= mention.range.end);
        if let Some(new) = replacement(&mention).filter(|_| mention.range.start >= done && !is_raw) {
            replaced.extend([&text[done..mention.range.start], &new]);
            done = mention.range.end;
        }
    }
    replaced + &text[done..]
}
