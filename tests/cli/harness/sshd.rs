//! `/usr/sbin/sshd` on loopback, with keys and settings of its own.

use std::{
    fs,
    net::{Shutdown, TcpListener, TcpStream},
    os::fd::OwnedFd,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
};

use super::{Bed, CHECKOUT};

/// Under the bed's `ssh_config`, every host name leads here. A session starts in the bed's folder `remote`, has
/// `act`, and reads its boot id from the bed's file `boot_id`.
pub struct Sshd {
    sessions: Arc<Mutex<Vec<(TcpStream, Child)>>>,
}

impl Sshd {
    pub fn start(bed: &Bed) -> Self {
        for key in ["host_key", "user_key"] {
            let mut keygen = Command::new("ssh-keygen");
            assert!(
                keygen
                    .args(["-q", "-t", "ed25519", "-N", "", "-f"])
                    .arg(bed.path(key))
                    .status()
                    .unwrap()
                    .success()
            );
        }
        if rustix::process::geteuid().is_root() {
            fs::create_dir_all("/run/sshd").unwrap();
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (root, port) = (bed.root.path().display(), listener.local_addr().unwrap().port());
        let path =
            format!("{CHECKOUT}/tests/cli/harness/remote-bin:{CHECKOUT}/tests/cli/harness/bin:/usr/bin:/bin");
        fs::create_dir(bed.path("remote")).unwrap();
        bed.write("boot_id", "first-boot\n");
        bed.write("known_hosts", &format!("bed {}", bed.read("host_key.pub")));
        bed.write("login", &format!("export PATH='{path}'; exec /bin/sh -c \"$SSH_ORIGINAL_COMMAND\""));
        let server = format!(
            "
            HostKey {root}/host_key
            AuthorizedKeysFile {root}/user_key.pub
            AuthenticationMethods publickey
            StrictModes no
            UsePAM no
            DisableForwarding yes
            PermitUserRC no
            SetEnv BED={root} HOME={root}/remote
            ForceCommand cd {root}/remote && exec /bin/sh {root}/login
            "
        );
        let client = format!(
            "
            HostName 127.0.0.1
            Port {port}
            HostKeyAlias bed
            KexAlgorithms curve25519-sha256
            IdentityFile {root}/user_key
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile {root}/known_hosts
            GlobalKnownHostsFile /dev/null
            "
        );
        bed.write("sshd_config", &server);
        bed.write("ssh_config", &client);

        // One sshd for each connection, as under inetd, so that none outlives the test.
        let sshd = Self { sessions: Arc::default() };
        let (config, sessions) = (bed.path("sshd_config"), sshd.sessions.clone());
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let mut sessions = sessions.lock().unwrap();
                let end = || OwnedFd::from(connection.try_clone().unwrap());
                let mut command = Command::new("/usr/sbin/sshd");
                command
                    .args(["-i", "-e", "-f"])
                    .arg(&config)
                    .stdin(end())
                    .stdout(end())
                    .stderr(Stdio::null());
                sessions.push((connection, command.spawn().unwrap()));
            }
        });
        sshd
    }

    pub fn connections(&self) -> usize {
        self.sessions.lock().unwrap().len()
    }

    pub fn drop_connections(&self) {
        for (connection, _) in self.sessions.lock().unwrap().iter() {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.drop_connections();
        for (_, mut server) in self.sessions.lock().unwrap().drain(..) {
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}
