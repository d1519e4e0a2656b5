//! `ssh`: runs shell text on another host.

use serde::{Deserialize, Serialize};

use crate::syntax::template::Template;

/// Shell text for another host, and how to get there. What is not given comes from the user's ssh config.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ssh {
    /// The shell text. It is never a template.
    pub script: String,
    /// The host; by default the member's id.
    pub host: Option<Template>,
    /// The user to log in as.
    pub user: Option<Template>,
    /// The port.
    pub port: Option<Template>,
    /// A file to read in place of the user's ssh config.
    pub config: Option<Template>,
}
