//! What another system's controller takes from its flags, and its resources therefore do not say.

use crate::prelude::*;

/// The values of `--set`, or of a parent's `params`.
pub struct Settings(BTreeMap<String, Text>);

impl Settings {
    pub fn read(caller: &Includer, kind: &str, known: &[&str], here: Span) -> Result<Self, Problem> {
        let given: Vec<(&str, Option<&String>, Span)> = match caller {
            Includer::User(set) => {
                set.iter().map(|(name, value)| (name.as_str(), Some(value), here)).collect()
            }
            Includer::Parent { params, .. } => {
                params.iter().map(|(name, value)| (name.value.as_str(), value.as_ref(), name.span)).collect()
            }
        };
        let read = |(name, value, span): (&str, Option<&String>, Span)| match value {
            _ if !known.contains(&name) => Err(span
                .problem(format!("this {kind} has no setting `{name}`"))
                .choose(name, known.iter().copied())),
            Some(value) if !value.is_empty() => Ok((name.to_owned(), Text { value: value.clone(), span })),
            _ => Err(span.problem(format!("the setting `{name}` needs a value before the run starts"))),
        };
        given.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    pub fn get(&self, name: &str) -> Option<&Text> {
        self.0.get(name)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.0.get(name).map(|text| text.value.clone())
    }

    pub fn period(&self, place: Place, name: &str, default: Period) -> Result<Period, Problem> {
        self.0.get(name).map_or(Ok(default), |text| place.lasting(text))
    }
}
