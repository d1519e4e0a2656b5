//! What a session over ssh finds on a bed's hosts.

use std::{fs, os::unix::fs::symlink};

use super::{Bed, CHECKOUT, Sshd, unindent};

impl Sshd {
    /// A session starts in the bed's folder `remote`, has `act`, and reads its boot id from the bed's file `boot_id`.
    pub fn start(bed: &Bed) -> Self {
        let root = bed.root.path().display();
        let path =
            format!("{CHECKOUT}/tests/cli/harness/remote-bin:{CHECKOUT}/tests/cli/harness/bin:/usr/bin:/bin");
        fs::create_dir(bed.path("remote")).unwrap();
        fs::create_dir(bed.path("remote-tmp")).unwrap();
        bed.write("boot_id", "first-boot\n");
        bed.write("login", &format!("export PATH='{path}'; exec /bin/sh -c \"$SSH_ORIGINAL_COMMAND\""));
        let server = format!(
            "SetEnv BED={root} HOME={root}/remote TMPDIR={root}/remote-tmp
             ForceCommand cd {root}/remote && exec /bin/sh {root}/login"
        );
        Self::in_folder(bed.root.path(), &server, "")
    }
}

impl Bed {
    /// A rolling update with these fields, and an sshd for its members.
    pub fn over_ssh(fields: &str) -> (Self, Sshd) {
        let bed =
            Self::with(&format!("kind: rolling-update\nssh: {{config: ssh_config}}\n{}", unindent(fields)));
        let sshd = Sshd::start(&bed);
        (bed, sshd)
    }

    /// What is in the hosts' temporary folder.
    pub fn left_on_hosts(&self) -> Vec<String> {
        fs::read_dir(self.path("remote-tmp"))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect()
    }

    /// Makes sessions use another program wherever they would use `/bin/sh`. BusyBox comes with its own tools, and no bash.
    pub fn use_remote_shell(&self, shell: &str) {
        let tools = self.path("tools");
        fs::create_dir(&tools).unwrap();
        symlink(shell, tools.join("sh")).unwrap();
        let names =
            "cat chmod cmp cp dd dirname env find grep id ls mkdir mktemp mv rm rmdir sleep sort tail wc";
        let is_busybox = shell.ends_with("busybox");
        names.split(' ').filter(|_| is_busybox).for_each(|name| symlink(shell, tools.join(name)).unwrap());
        let (tools, others) = (tools.display(), if is_busybox { "" } else { ":/usr/bin:/bin" });
        let login = format!(
            r#"
            swap='s#/bin/sh#{tools}/sh#g' input={tools}/input-$$
            command=$(printf %s "$SSH_ORIGINAL_COMMAND" | sed "$swap")
            mkfifo "$input"; exec 3<&0
            sed -u "$swap" <&3 >"$input" 2>/dev/null &
            exec <"$input" 3<&-; rm "$input"
            PATH='{tools}:{CHECKOUT}/tests/cli/harness/remote-bin:{CHECKOUT}/tests/cli/harness/bin{others}' exec {tools}/sh -c "$command"
            "#
        );
        self.write("login", &login);
    }
}
