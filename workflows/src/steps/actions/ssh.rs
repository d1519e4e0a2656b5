//! `ssh`: runs shell text on another host. Also how every action over ssh finds its host.

use crate::{
    effect::{Login, Remote},
    prelude::*,
    steps::WrittenCall,
    syntax::template::{Root, mentions},
};

/// Shell text for another host, and how to get there. What is not given comes from the member's Ansible variables, and
/// then from the user's ssh config.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ssh {
    /// The shell text. It is never a template.
    pub script: String,
    /// The host; by default the member.
    pub host: Option<Template>,
    /// The user to log in as.
    pub user: Option<Template>,
    /// The port.
    pub port: Option<Template>,
    /// A file to read in place of the user's ssh config.
    pub config: Option<Template>,
    /// The user to run it as, through `sudo`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sudo: Option<Template>,
    /// True if `host` is made of a member's fields and yet is not the member, as its management controller is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_other_host: bool,
}

pub fn names_member(template: &Template) -> bool {
    mentions(template.as_str(), false).iter().any(|mention| mention.root == Root::Member)
}

impl Renderer<'_> {
    /// `script` for the host of `ssh`, with no input.
    pub fn remote(&self, ssh: &Ssh, script: &str) -> Result<Remote, String> {
        let (login, sudo) = (self.login(ssh)?, self.setting(&ssh.sudo)?);
        Ok(Remote { script: script.to_owned(), login, sudo, input: None, needs_new_connection: false })
    }

    /// A setting that renders as nothing is not set.
    pub(super) fn setting(&self, template: &Option<Template>) -> Result<Option<String>, String> {
        let text = template.as_ref().map(|text| self.text(text)).transpose()?;
        Ok(text.filter(|text| !text.trim().is_empty()))
    }

    pub fn login(&self, ssh: &Ssh) -> Result<Login, String> {
        let host = ssh.host.as_ref().map(|host| self.text(host)).transpose()?;
        let is_target = |member: &&Member| match host.as_deref().zip(ssh.host.as_ref()) {
            None => true,
            Some((host, template)) => member.answers_to(host) || names_member(template) && !ssh.is_other_host,
        };
        let inventory = self.scope.member.filter(is_target).map(Member::connection).unwrap_or_default();
        let or_inventory =
            |given: Option<String>, listed: &dyn Fn() -> Result<Option<String>, String>| match given {
                Some(given) => Ok(Some(given)),
                None => listed(),
            };
        let host = or_inventory(host, &|| inventory.host())?.ok_or("ssh needs a host")?;
        let port = or_inventory(self.setting(&ssh.port)?, &|| inventory.port())?;
        Ok(Login {
            host: self.destination(host)?,
            user: or_inventory(self.setting(&ssh.user)?, &|| inventory.user())?,
            port: port
                .map(|port| port.trim().parse())
                .transpose()
                .map_err(|_| "the ssh port is not a valid port number")?,
            config: self.setting(&ssh.config)?,
            arguments: inventory.arguments()?,
        })
    }
}

impl From<Remote> for Target {
    fn from(remote: Remote) -> Self {
        Self::Ssh(remote.into())
    }
}

pub fn load(written: &Text, step: &mut StepLoader) -> Result<Action, Problem> {
    step.calls.call(step.place, WrittenCall::Ssh(written), None).map(Action::Call)
}
