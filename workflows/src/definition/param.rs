//! A param as its definition declares it, and the check of its values.

use regex::Regex;

use crate::prelude::*;

/// A declared param.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Param {
    /// Its name.
    pub name: String,
    /// Its value if none is given. Without one it is required.
    pub default: Option<String>,
    /// What it means, for whoever sets it.
    pub description: Option<String>,
    /// The values that it takes.
    #[serde(flatten)]
    pub rule: ParamRule,
}

/// The values that a param takes. It is stored for a child's param whose value is only known as the step starts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ParamRule {
    /// If there are any, the value must be one of these.
    #[serde(default)]
    pub choices: Vec<String>,
    /// A regular expression that must match the whole value.
    pub pattern: Option<String>,
}

impl ParamRule {
    pub(crate) fn compile(pattern: &str) -> Result<Regex, regex::Error> {
        // A pattern such as `a)|(b` would be valid only within the group, and would escape the anchors.
        Regex::new(pattern).and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")))
    }

    /// Says why a value is refused, if it is.
    pub(crate) fn check(&self, name: &str, value: &str) -> Result<(), String> {
        if !self.choices.is_empty() && !self.choices.iter().any(|choice| choice == value) {
            return Err(format!(
                "the param `{name}` is {value:?}, and must be one of: {}",
                self.choices.join(", ")
            ));
        }
        match &self.pattern {
            Some(pattern) if !Self::compile(pattern).is_ok_and(|regex| regex.is_match(value)) => {
                Err(format!("the param `{name}` is {value:?}, and must match the pattern `{pattern}`"))
            }
            _ => Ok(()),
        }
    }
}
