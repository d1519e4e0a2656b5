//! `ssh`: runs shell text on another host.

use crate::{prelude::*, steps::WrittenCall};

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

impl Renderer<'_> {
    pub fn ssh(&self, ssh: &Ssh, script: &str) -> Result<Target, String> {
        let optional =
            |template: &Option<Template>| template.as_ref().map(|text| self.text(text)).transpose();
        let host = optional(&ssh.host)?.or_else(|| self.scope.member.map(|member| member.id.clone()));
        let port = optional(&ssh.port)?
            .map(|port| port.trim().parse().map_err(|_| "the ssh port is no port number"));
        Ok(Target::Ssh {
            script: script.to_owned(),
            host: self.destination(host.ok_or("ssh needs a host")?)?,
            user: optional(&ssh.user)?,
            port: port.transpose()?,
            config: optional(&ssh.config)?,
        })
    }
}

pub fn load(written: &Text, step: &mut StepLoader) -> Result<Action, Problem> {
    step.calls.call(step.place, WrittenCall::Ssh(written), None).map(Action::Call)
}
