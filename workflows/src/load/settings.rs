//! Settings that another system's controller takes from its flags, so that its resources have no field for them.

use crate::prelude::*;

/// The values of `--set`, or of a parent's `params`.
pub struct Settings(BTreeMap<String, Text>);

impl Settings {
    pub fn read(includer: &Includer, kind: &str, known: &[&str], here: Span) -> Result<Self, Problem> {
        let mut settings = BTreeMap::new();
        for (name, value, span) in includer.params(here) {
            if !known.contains(&name) {
                let problem = span.problem(format!("this {kind} has no setting `{name}`"));
                return Err(problem.choose(name, known.iter().copied()));
            }
            let Some(value) = value.filter(|value| !value.is_empty()) else {
                return Err(span.problem(format!("the setting `{name}` needs a value before the run starts")));
            };
            settings.insert(name.to_owned(), Text { value: value.clone(), span });
        }
        Ok(Self(settings))
    }

    pub fn get(&self, name: &str) -> Option<&Text> {
        self.0.get(name)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.0.get(name).map(|text| text.value.clone())
    }

    pub fn period(&self, place: Place, name: &str, default: Period) -> Result<Period, Problem> {
        self.0.get(name).map_or(Ok(default), |text| place.positive_period(text))
    }
}
