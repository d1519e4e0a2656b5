//! ssh, against `/usr/sbin/sshd` on loopback with keys and settings of its own.

use std::{fs, path::Path};

use rollbook_workflows::effect::{Login, Outcome, Remote, Request, Work};
use tokio::net::TcpListener;

use crate::{bed::*, network::closed_port, sshd};

tests![
    a_script_gives_its_own_status_and_nothing_of_the_login,
    values_arrive_untouched_whatever_the_login_shell,
    secrets_and_the_script_are_in_no_argument,
    a_host_that_was_never_reached_is_a_failure,
    an_unknown_host_key_is_refused,
    a_change_is_collected_after_a_lost_connection_and_a_read_is_repeated,
    a_step_waits_for_a_host_that_has_answered_before,
    the_first_step_on_a_host_waits_for_a_jump_host_once_another_host_has_answered,
    a_link_that_drops_just_before_a_script_is_sent_leaves_it_to_a_new_attempt,
    all_commands_for_a_host_share_one_connection,
    a_timeout_is_unknown_and_ends_the_script,
    a_stop_ends_the_script,
    a_remote_daemon_does_not_hold_up_its_script_and_survives,
    a_script_is_collected_by_a_later_host,
];

/// A server that prints at login, and a client config with options that rollbook must override.
struct Sshd {
    server: sshd::Sshd,
    bed: Bed,
}

impl Sshd {
    fn start(bed: Bed) -> Self {
        let folder = bed.folder.path().display().to_string();
        let login = format!(
            "cd {folder}; printf 'noise'; echo more noise >&2; exec $(cat shell) -c \"$SSH_ORIGINAL_COMMAND\""
        );
        for (name, text) in
            [("banner", "Authorised use only\n"), ("shell", "/bin/sh"), ("login", login.as_str())]
        {
            fs::write(bed.path(name), text).unwrap();
        }
        let server = format!(
            "SetEnv HOME={folder} TMPDIR={folder}\nBanner {folder}/banner\nForceCommand exec /bin/sh {folder}/login"
        );
        let client = "RequestTTY force\nRemoteCommand false";
        Self { server: sshd::Sshd::in_folder(bed.folder.path(), &server, client), bed }
    }

    fn request(&self, text: &str) -> Request {
        ssh("web-1", self.server.port, text)
    }

    async fn change(&self, text: &str) -> Outcome {
        self.bed.change(self.request(text)).await
    }
}

fn ssh(host: &str, port: u16, text: &str) -> Request {
    let login =
        Login { host: host.into(), port: Some(port), config: Some("ssh_config".into()), ..Login::default() };
    request(
        Remote { script: script(text), login, sudo: None, input: None, needs_new_connection: false }.into(),
    )
}

async fn a_script_gives_its_own_status_and_nothing_of_the_login() {
    let sshd = Sshd::start(Bed::new());
    assert_eq!(sshd.change("cat\nprintf 'no newline' # comment").await, done("no newline"));
    assert_eq!(sshd.change("echo a; echo b >&2; exit 255").await, exited(255, printed("a\n", "b\n")));
    assert_failed(&sshd.change("echo 'unclosed").await, "exit status 2");
    assert_eq!(sshd.change("exec >/dev/null 2>&1; trap 'echo x' EXIT; exec true").await, done(""));
}

async fn values_arrive_untouched_whatever_the_login_shell() {
    let (sshd, odd) = (Sshd::start(Bed::new()), "a b; $(touch x) `touch x` \\ '\"\n}\n!é\n");
    let shells = ["/bin/sh", "/bin/bash", "/usr/bin/zsh", "/usr/bin/tcsh", "/usr/bin/fish"];
    for shell in shells.into_iter().filter(|shell| Path::new(shell).exists()) {
        fs::write(sshd.bed.path("shell"), shell).unwrap();
        let request =
            Request { env: [("ODD".into(), odd.into())].into(), ..sshd.request(r#"printf %s "$ODD""#) };
        assert_eq!(sshd.bed.change(request).await, done(odd), "{shell}");
    }
    assert!(!sshd.bed.path("x").exists());
}

async fn secrets_and_the_script_are_in_no_argument() {
    let secret = format!("secret-{}", rand::random::<u64>());
    let sshd = Sshd::start(Bed::with_secret(&secret));
    assert_eq!(sshd.change("ps -Aww -o args > processes; echo $TOKEN # in-the-script").await, done("***\n"));
    let processes = sshd.bed.read("processes");
    assert!(processes.contains("BatchMode=yes") && !processes.contains(&secret));
    assert!(!processes.contains("# in-the-script") && !sshd.bed.spool_text().contains(&secret));
}

async fn a_host_that_was_never_reached_is_a_failure() {
    let (sshd, (_socket, port)) = (Sshd::start(Bed::new()), closed_port());
    assert_failed(&sshd.bed.change(ssh("web-1", port, "true")).await, "Connection refused");
    assert_failed(
        &sshd.bed.change(ssh("no-such-user@web-1", sshd.server.port, "true")).await,
        "Permission denied",
    );
    assert_failed(
        &sshd.bed.change(ssh("-oProxyCommand=true", sshd.server.port, "true")).await,
        "is no ssh host",
    );
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let request = within("300ms", ssh("web-1", silent.local_addr().unwrap().port(), "true"));
    assert_failed(&sshd.bed.change(request).await, "did not reach a shell");
}

async fn an_unknown_host_key_is_refused() {
    let sshd = Sshd::start(Bed::new());
    sshd.bed.touch("known_hosts");
    assert_failed(&sshd.change("touch ran").await, "ssh: Host key verification failed");
    assert!(!sshd.bed.path("ran").exists());
}

async fn a_change_is_collected_after_a_lost_connection_and_a_read_is_repeated() {
    let sshd = Sshd::start(Bed::new());
    let cut = async |name| {
        sshd.bed.line(name).await;
        sshd.server.drop_connections();
        sshd.bed.touch(&format!("{name}-go"));
    };
    let script = "echo before; echo once >> change; await change-go; echo after; echo warning >&2; exit 7";
    let outcome = tokio::join!(sshd.change(script), cut("change")).0;
    assert_eq!(
        (outcome, &*sshd.bed.read("change")),
        (exited(7, printed("before\nafter\n", "warning\n")), "once\n")
    );
    let read = sshd.bed.perform(Work::Read(sshd.request("echo > read; await read-go; echo answer")));
    assert_eq!(tokio::join!(read, cut("read")).0, done("answer\n"));
}

async fn a_step_waits_for_a_host_that_has_answered_before() {
    let sshd = Sshd::start(Bed::new());
    assert_eq!(sshd.change("true").await, done(""));
    let config = sshd.bed.read("ssh_config");
    let refusing = "ProxyCommand sh -c 'echo >> refused; echo connect failed >&2'";
    fs::write(sshd.bed.path("ssh_config"), format!("{refusing}\n{config}")).unwrap();
    sshd.server.drop_connections();
    let mend = async {
        sshd.bed.line("refused").await;
        fs::write(sshd.bed.path("ssh_config"), config).unwrap();
    };
    assert_eq!(tokio::join!(sshd.change("echo once >> ran"), mend).0, done(""));
    assert_eq!(sshd.bed.read("ran"), "once\n");
}

async fn the_first_step_on_a_host_waits_for_a_jump_host_once_another_host_has_answered() {
    let (sshd, (_socket, closed)) = (Sshd::start(Bed::new()), closed_port());
    let config = sshd.bed.read("ssh_config");
    let jump = format!("ProxyCommand sh -c 'ssh -F none -p {closed} -W %h:%p 127.0.0.1; echo >> tried'");
    let cut_link = || fs::write(sshd.bed.path("ssh_config"), format!("{jump}\n{config}")).unwrap();
    let mend_link = || fs::write(sshd.bed.path("ssh_config"), &config).unwrap();
    cut_link();
    let first = sshd.change("true").await;
    assert_failed(&first, "the jump host or proxy is out of reach: connect to host 127.0.0.1");
    assert_failed(&first, "Connection refused; this attempt ran nothing on the host");

    mend_link();
    assert_eq!(sshd.change("true").await, done(""));
    cut_link();
    fs::remove_file(sshd.bed.path("tried")).unwrap();
    let mend_later = async {
        sshd.bed.line("tried").await;
        mend_link();
    };
    let on_another_host = sshd.bed.change(ssh("web-2", sshd.server.port, "echo once >> ran"));
    assert_eq!(tokio::join!(on_another_host, mend_later).0, done(""));
    assert_eq!(sshd.bed.read("ran"), "once\n");
}

async fn a_link_that_drops_just_before_a_script_is_sent_leaves_it_to_a_new_attempt() {
    let sshd = Sshd::start(Bed::new());
    // A change has two sessions: one makes its folder, and the next starts its script.
    let login = sshd.bed.read("login");
    let drop_every_second =
        "if rm flip 2>/dev/null; then echo Connection closed >&2; exit 255; fi; touch flip; exec";
    fs::write(sshd.bed.path("login"), login.replace("exec", drop_every_second)).unwrap();
    for _ in 0..4 {
        assert_eq!(sshd.change("echo once >> ran").await, Outcome::NotStarted);
    }
    assert_failed(&sshd.change("echo once >> ran").await, "Connection closed");
    fs::write(sshd.bed.path("login"), login).unwrap();
    assert_eq!(sshd.change("echo once >> ran").await, done(""));
    assert_eq!(sshd.bed.read("ran"), "once\n");
}

async fn all_commands_for_a_host_share_one_connection() {
    let sshd = Sshd::start(Bed::new());
    for _ in 0..3 {
        assert_eq!(sshd.change("echo changed").await, done("changed\n"));
        assert_eq!(sshd.bed.perform(Work::Read(sshd.request("echo read"))).await, done("read\n"));
    }
    assert_eq!(sshd.server.connections(), 1);
}

async fn a_timeout_is_unknown_and_ends_the_script() {
    let sshd = Sshd::start(Bed::new());
    assert_unknown(
        &sshd.bed.change(within("5s", sshd.request("echo $$ > script; await never"))).await,
        false,
    );
    assert!(!runs(sshd.bed.pid("script").await));
}

async fn a_stop_ends_the_script() {
    let sshd = Sshd::start(Bed::new());
    let script = "exec 2>/dev/null; trap 'echo ignored' TERM; echo $$ > script; await never";
    assert_eq!(
        sshd.bed.stop_at("script", sshd.change(script)).await,
        Outcome::Stopped(printed("ignored\n", ""))
    );
    assert!(!runs(sshd.bed.pid("script").await));
}

async fn a_remote_daemon_does_not_hold_up_its_script_and_survives() {
    let sshd = Sshd::start(Bed::new());
    let script =
        "{ await go; head -c 1000000 /dev/zero && echo more >&2 && echo yes > survived; } & echo started";
    assert_eq!(sshd.change(script).await, done("started\n"));
    sshd.bed.touch("go");
    assert_eq!(sshd.bed.line("survived").await, "yes");
}

async fn a_script_is_collected_by_a_later_host() {
    let mut sshd = Sshd::start(Bed::new());
    tokio::select! {
        outcome = sshd.bed.change_as("t", sshd.request("echo > began; await go; exit 4")) => panic!("{outcome:?}"),
        _ = sshd.bed.line("began") => {}
    }
    sshd.bed.host = host_in(sshd.bed.folder.path());
    let (outcome, ()) = tokio::join!(biased; sshd.bed.inherit("t"), async { sshd.bed.touch("go") });
    assert_eq!(outcome, exited(4, printed("", "")));
}
