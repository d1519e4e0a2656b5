//! A limit on the members that may be unavailable, and the list that it is counted over.

use std::borrow::Cow;

use crate::{prelude::*, run::parse};

/// How many members of a list may be out or down at once. It is part of the stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    /// The limit for the whole list, in members.
    pub max_unavailable: usize,
    /// The limit for the members that have one value of a field.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub max_per: BTreeMap<String, Count>,
}

/// A list's ids. Each has its values of the fields that a [`Limit::max_per`] names, in the order of those names.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct MemberList {
    values: HashMap<String, Vec<String>>,
    /// How many members have each value, by the field's position.
    sizes: HashMap<(usize, String), usize>,
}

/// A limit that some members would pass.
pub(super) struct Excess<'a> {
    /// The limit, in words.
    pub limit: String,
    /// The unavailable members that count against it.
    pub counted: BTreeSet<&'a str>,
}

impl Limit {
    /// A member's values of the fields that `max_per` names. A field that it lacks counts as empty.
    pub(crate) fn values<'a>(max_per: &BTreeMap<String, Count>, member: &'a Member) -> Vec<Cow<'a, str>> {
        max_per.keys().map(|field| member.text(field).unwrap_or_default()).collect()
    }

    /// The part of this limit that would be passed if `wanted` were out, beside the members that are `unavailable`.
    pub(super) fn excess<'a>(
        &self,
        list: &MemberList,
        unavailable: &BTreeSet<&'a str>,
        wanted: &[&'a str],
    ) -> Option<Excess<'a>> {
        let wanted: Vec<&str> = wanted.iter().copied().filter(|id| list.contains(id)).collect();
        let all = || unavailable.iter().chain(&wanted).copied().filter(|id| list.contains(id));
        let counted: BTreeSet<&str> = all().collect();
        if !wanted.is_empty() && counted.len() > self.max_unavailable {
            let limit = format!(
                "at most {} of its {} members may be out of service",
                self.max_unavailable,
                list.len()
            );
            return Some(Excess { limit, counted });
        }
        for (position, (field, count)) in self.max_per.iter().enumerate() {
            let value_of = |id: &str| list.values.get(id)?.get(position);
            for value in wanted.iter().filter_map(|id| value_of(id)) {
                let most = count.floor(list.sizes[&(position, value.clone())]).max(1);
                let counted: BTreeSet<&str> = all().filter(|id| value_of(id) == Some(value)).collect();
                if counted.len() > most {
                    return Some(Excess {
                        limit: format!("at most {most} with {field} {value} may be out of service"),
                        counted,
                    });
                }
            }
        }
        None
    }
}

impl MemberList {
    /// The stored form of a list.
    pub(crate) fn encode<'a>(members: impl Iterator<Item = (Cow<'a, str>, Vec<Cow<'a, str>>)>) -> String {
        let mut text = serde_json::Serializer::new(Vec::new());
        let written = serde::Serializer::collect_seq(&mut text, members).ok();
        written.and_then(|()| String::from_utf8(text.into_inner()).ok()).unwrap_or_default()
    }

    /// Reads the stored form of a list, which is in the note with this key.
    pub fn decode(key: &str, text: &str) -> Result<Self, String> {
        Ok(Self::from_iter(parse::<Vec<(String, Vec<String>)>>(key, text)?))
    }

    /// Whether the list has this id.
    pub fn contains(&self, id: &str) -> bool {
        self.values.contains_key(id)
    }

    /// How many members have each value, after the field's position. A share in `max_per` is worked out from these.
    pub(super) fn sizes(&self) -> Vec<((usize, String), usize)> {
        Vec::from_iter(BTreeMap::from_iter(self.sizes.clone()))
    }

    /// Lowers those numbers to earlier ones.
    pub(super) fn limit_sizes(&mut self, earlier: &[((usize, String), usize)]) {
        for (value, most) in earlier {
            self.sizes.entry(value.clone()).and_modify(|size| *size = (*size).min(*most));
        }
    }

    fn len(&self) -> usize {
        self.values.len()
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let (shorter, longer) = if self.len() < other.len() { (self, other) } else { (other, self) };
        shorter.values.keys().any(|id| longer.contains(id))
    }
}

impl FromIterator<(String, Vec<String>)> for MemberList {
    fn from_iter<T: IntoIterator<Item = (String, Vec<String>)>>(members: T) -> Self {
        let (values, mut sizes) = (HashMap::<String, Vec<String>>::from_iter(members), HashMap::new());
        for key in values.values().flat_map(|values| values.iter().cloned().enumerate()) {
            *sizes.entry(key).or_default() += 1;
        }
        Self { values, sizes }
    }
}
