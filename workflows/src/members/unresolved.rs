//! Variables of an inventory whose values rollbook cannot work out. A member keeps only their names and the reason, and
//! each is an error where it is used.

use crate::{definition::words, prelude::*};

/// The field that maps their names to the reasons. No field of a list starts with `_`.
const FIELD: &str = "_unresolved";

/// Stands for the variables of an encrypted file, whose names are not known either.
pub const ANY_OTHER: &str = "*";

/// Makes a field unresolved. `reason` completes "it is …".
pub fn mark(fields: &mut BTreeMap<String, Value>, name: &str, reason: &str) {
    fields.remove(name);
    fields.entry(FIELD.to_owned()).or_insert_with(|| json!({}))[name] = reason.into();
}

impl Member {
    /// Why a field's value is not known, if it is not.
    pub(crate) fn unresolved(&self, field: &str) -> Option<&str> {
        self.fields.get(FIELD)?.get(field)?.as_str()
    }

    pub(crate) fn unresolved_fields(&self) -> impl Iterator<Item = &str> {
        let names =
            self.fields.get(FIELD).and_then(Value::as_object).into_iter().flat_map(|names| names.keys());
        names.map(String::as_str).filter(|name| *name != ANY_OTHER)
    }

    pub(crate) fn refuse_unresolved(&self, field: &str) -> Result<(), String> {
        self.unresolved(field).map_or(Ok(()), |reason| Err(self.unusable(field, reason)))
    }

    /// Refuses a template's use of a field, or of all fields. One that the member lacks may be in an encrypted file.
    pub(crate) fn refuse_use(&self, field: Option<&str>) -> Result<(), String> {
        let Some(field) = field else {
            return self.unresolved_fields().try_for_each(|field| self.refuse_unresolved(field));
        };
        self.refuse_unresolved(field)?;
        match self.unresolved(ANY_OTHER) {
            Some(reason) if self.text(field).is_none() => Err(self.unusable(field, reason)),
            _ => Ok(()),
        }
    }

    /// Refuses a command that names the variable of an unresolved field, unless its step sets that in `env`.
    pub(crate) fn refuse_mention(
        &self,
        target: &Target,
        env: &BTreeMap<String, String>,
    ) -> Result<(), String> {
        if !self.fields.contains_key(FIELD) {
            return Ok(());
        }
        let text = target.command_text();
        let lacking = words(&text)
            .filter(|word| !env.contains_key(*word))
            .filter_map(|word| word.strip_prefix("MEMBER_"));
        lacking.into_iter().try_for_each(|name| self.refuse_use(Some(&name.to_lowercase())))
    }

    fn unusable(&self, field: &str, reason: &str) -> String {
        format!(
            "the variable `{field}` of {} cannot be used, because it is {reason}; give it a plain value in the \
             inventory, or pass it in `params` or `secrets`",
            self.id
        )
    }
}
