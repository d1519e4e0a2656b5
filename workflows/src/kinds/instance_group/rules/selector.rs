//! Kubernetes label selectors, which a conditional applies to a group's annotations.

use crate::kubernetes::{is_label_key, is_label_value};

/// Terms that must all hold.
#[derive(Debug, PartialEq)]
pub struct Selector(Vec<(String, Test)>);

#[derive(Debug, PartialEq)]
enum Test {
    Present,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Selector {
    /// The error says which term is wrong, and how.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self(Vec::new()));
        }
        let mut is_in_set = false;
        let terms = text.split(|c| {
            is_in_set = c == '(' || is_in_set && c != ')';
            c == ',' && !is_in_set
        });
        let read = |text: &str| term(text.trim()).map_err(|cause| format!("in `{}`, {cause}", text.trim()));
        terms.map(read).collect::<Result<_, _>>().map(Self)
    }

    pub fn matches<'a>(&self, annotation: &dyn Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = annotation(key);
            let is_among = |values: &[String]| values.iter().any(|other| Some(other.as_str()) == value);
            let number = value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::Present => value.is_some(),
                Test::Absent => value.is_none(),
                Test::In(values) => is_among(values),
                Test::NotIn(values) => !is_among(values),
                Test::Above(bound) => number.is_some_and(|number| number > *bound),
                Test::Below(bound) => number.is_some_and(|number| number < *bound),
            }
        })
    }
}

fn term(text: &str) -> Result<(String, Test), String> {
    let (key, test) = match text.strip_prefix('!') {
        Some(key) => (key.trim_start(), Test::Absent),
        None => {
            let end = text.find(|c: char| c.is_whitespace() || "=!<>(".contains(c)).unwrap_or(text.len());
            (&text[..end], test(text[end..].trim_start())?)
        }
    };
    if is_label_key(key) { Ok((key.to_owned(), test)) } else { Err(format!("`{key}` is not a key")) }
}

fn test(text: &str) -> Result<Test, String> {
    let operators = ["==", "=", "!=", ">", "<", "in", "notin"];
    let Some((operator, rest)) =
        operators.into_iter().find_map(|it| Some((it, text.strip_prefix(it)?.trim())))
    else {
        let unknown = || format!("expected one of {} after the key", operators.join(" "));
        return text.is_empty().then_some(Test::Present).ok_or_else(unknown);
    };
    let value = |text: &str| match text.trim() {
        value if is_label_value(value) => Ok(value.to_owned()),
        other => Err(format!("`{other}` is not a value")),
    };
    let set = || {
        let inside = rest.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let inside = inside.ok_or_else(|| format!("the values after `{operator}` go in parentheses"))?;
        inside.split(',').map(value).collect::<Result<Vec<_>, _>>()
    };
    let bound = || rest.parse().map_err(|_| format!("`{rest}` is not a whole number"));
    Ok(match operator {
        "==" | "=" => Test::In(vec![value(rest)?]),
        "!=" => Test::NotIn(vec![value(rest)?]),
        ">" => Test::Above(bound()?),
        "<" => Test::Below(bound()?),
        "in" => Test::In(set()?),
        _ => Test::NotIn(set()?),
    })
}

/// Whether a kubelet may give its node a label with this key. It exits on most that Kubernetes keeps for itself.
pub fn is_kubelet_label(key: &str) -> bool {
    const ALLOWED: [&str; 10] = [
        "kubernetes.io/hostname",
        "kubernetes.io/os",
        "kubernetes.io/arch",
        "beta.kubernetes.io/os",
        "beta.kubernetes.io/arch",
        "beta.kubernetes.io/instance-type",
        "topology.kubernetes.io/zone",
        "topology.kubernetes.io/region",
        "failure-domain.beta.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/region",
    ];
    let domain = format!(".{}", key.split_once('/').map_or("", |(domain, _)| domain));
    let is_under = |parents: [&str; 2]| parents.iter().any(|parent| domain.ends_with(parent));
    !is_under([".kubernetes.io", ".k8s.io"])
        || is_under([".node.kubernetes.io", ".kubelet.kubernetes.io"])
        || ALLOWED.contains(&key)
}
