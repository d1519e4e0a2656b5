//! How Ansible would reach a member, from the variables that its inventory gives it.

use crate::members::Member;

/// Each variable, by its names. As in Ansible, the first that a host has counts.
const HOST: [&str; 2] = ["ansible_ssh_host", "ansible_host"];
const PORT: [&str; 2] = ["ansible_ssh_port", "ansible_port"];
const USER: [&str; 2] = ["ansible_ssh_user", "ansible_user"];
const KEY_FILE: [&str; 2] = ["ansible_ssh_private_key_file", "ansible_private_key_file"];

/// The variables with arguments for the ssh client. These can start a program here, as `ProxyCommand` does.
pub const ARGUMENTS: [&str; 3] = ["ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args"];

/// The values of `ansible_connection` that mean ssh.
const OVER_SSH: [&str; 6] =
    ["ssh", "smart", "paramiko", "paramiko_ssh", "ansible.builtin.ssh", "ansible.builtin.paramiko_ssh"];

/// The connection variables of a member, or of nobody. Each is only an error if it is asked for.
#[derive(Default, Clone, Copy)]
pub struct Connection<'a>(Option<&'a Member>);

impl Member {
    pub(crate) fn connection(&self) -> Connection<'_> {
        Connection(Some(self))
    }

    /// Whether a host is this member's id or its address.
    pub(crate) fn answers_to(&self, host: &str) -> bool {
        host == self.id || HOST.iter().any(|name| self.text(name).as_deref() == Some(host))
    }

    /// Whether the member's address comes from a variable, and not from its id.
    pub(crate) fn has_address(&self) -> bool {
        HOST.iter().any(|name| self.fields.contains_key(*name) || self.unresolved(name).is_some())
    }
}

impl Connection<'_> {
    fn first_of(self, names: &[&str]) -> Result<Option<String>, String> {
        let Some(member) = self.0 else { return Ok(None) };
        for name in names {
            member.refuse_unresolved(name)?;
            if let Some(text) = member.text(name).filter(|text| !text.is_empty()) {
                return Ok(Some(text.into_owned()));
            }
        }
        Ok(None)
    }

    pub fn host(self) -> Result<Option<String>, String> {
        let Some(Member { id, .. }) = self.0 else { return Ok(None) };
        if let Some(kind) =
            self.first_of(&["ansible_connection"])?.filter(|kind| !OVER_SSH.contains(&kind.as_str()))
        {
            return Err(format!(
                "{id} has `ansible_connection: {kind}`, and this step needs ssh; leave the host out with `where`, or \
                 give the definition `ssh: {{host: …}}`"
            ));
        }
        Ok(self.first_of(&HOST)?.or_else(|| Some(id.clone())))
    }

    pub fn port(self) -> Result<Option<String>, String> {
        self.first_of(&PORT)
    }

    pub fn user(self) -> Result<Option<String>, String> {
        self.first_of(&USER)
    }

    /// The ssh client's further arguments.
    pub fn arguments(self) -> Result<Vec<String>, String> {
        let mut arguments =
            Vec::from_iter(self.first_of(&KEY_FILE)?.into_iter().flat_map(|file| ["-i".into(), file]));
        for name in ARGUMENTS {
            let text = self.first_of(&[name])?.unwrap_or_default();
            arguments
                .extend(shlex::split(&text).ok_or_else(|| format!("a quote in `{name}` is never closed"))?);
        }
        Ok(arguments)
    }
}
