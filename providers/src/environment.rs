//! This process's environment, and the overrides for the programs that it starts.

use tokio::process::Command;

/// The name of this host.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Reads an environment variable. An empty value counts as unset, as it does for AWS's own tools. CI systems
/// also pass an empty value for a secret that the job may not read.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Variables to set in child processes. A value of `None` removes the variable.
#[derive(Clone, Default)]
pub struct Overrides(pub Vec<(&'static str, Option<String>)>);

impl Overrides {
    pub fn apply(&self, command: &mut Command) {
        for (name, value) in &self.0 {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }
}
