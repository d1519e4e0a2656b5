//! Settings that another system's controller takes from its flags, so that its resources have no field for them.

use crate::{prelude::*, syntax::template::Root};

/// The values of `--set`, or of a parent's `params`.
pub struct Settings {
    values: BTreeMap<String, Text>,
    /// True if they are given for several resources, so that one may have no use for some.
    pub are_shared: bool,
}

impl Settings {
    pub fn read(
        library: &mut Library,
        includer: &Includer,
        kind: &str,
        known: &[&str],
        here: Span,
    ) -> Result<Self, Problem> {
        // A setting names a cluster or an image, or allows a loss.
        if let Includer::Parent { place, params, .. } = includer {
            for given in *params {
                place.scope.check_use(&given.from_caller, ParamUse::Target, given.name.span)?;
                if given.value.is_none() {
                    place.scope.note_needed_early(Root::Params);
                }
            }
        }
        let mut values = BTreeMap::new();
        for (name, value, span) in includer.params(here) {
            match (known.contains(&name), &mut library.shared_settings) {
                (true, Some(used)) => _ = used.insert(name.to_owned()),
                (true, None) => {}
                (false, Some(_)) => continue,
                (false, None) => {
                    let problem = span.problem(format!("this {kind} has no setting `{name}`"));
                    return Err(problem.choose(name, known.iter().copied()));
                }
            }
            let Some(value) = value.filter(|value| !value.is_empty()) else {
                return Err(span.problem(format!("the setting `{name}` needs a value before the run starts")));
            };
            values.insert(name.to_owned(), Text { value: value.clone(), span });
        }
        Ok(Self { values, are_shared: library.shared_settings.is_some() })
    }

    pub fn get(&self, name: &str) -> Option<&Text> {
        self.values.get(name)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(|text| text.value.clone())
    }

    pub fn period(&self, place: Place, name: &str, default: Period) -> Result<Period, Problem> {
        self.get(name).map_or(Ok(default), |text| place.positive_period(text))
    }
}

/// Refuses a setting that none of a file's resources has.
pub fn refuse_unused(library: &Library, set: &[(String, String)], here: Span) -> Result<(), Problem> {
    let Some(used) = &library.shared_settings else { return Ok(()) };
    let unused = set.iter().find(|(name, _)| !used.contains(name));
    unused.map_or(Ok(()), |(name, _)| {
        Err(here.problem(format!("no resource in this file has a setting `{name}`")))
    })
}
