//! The `haproxy` provider, against `/usr/sbin/haproxy` on loopback with a config of its own.

use std::{
    cell::Cell,
    fs,
    net::SocketAddr,
    os::fd::OwnedFd,
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use rollbook_workflows::{
    effect::{Creation, Outcome, ProviderOperation},
    members::Member,
    provider::{Backend, Tags},
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream, UnixStream},
    time::sleep,
};

use crate::{bed::*, provider::*};

tests![
    servers_are_created_listed_and_destroyed_any_number_of_times,
    replacing_every_server_under_load_loses_no_request,
    a_server_that_fails_its_check_gets_no_request_and_is_taken_out,
    a_half_made_server_is_marked_and_completed,
    an_old_result_does_not_pass_for_a_check,
    a_server_with_another_address_or_no_check_is_made_anew,
    a_destroy_waits_for_a_request_and_never_cuts_it,
    an_idle_connection_does_not_hold_up_a_destroy,
    a_reload_shows_in_the_listing_and_servers_can_be_added_again,
    many_servers_change_at_once,
    the_socket_may_be_tcp_or_have_a_long_path,
    nothing_smuggles_in_a_second_command,
    what_haproxy_does_not_know_or_allow_is_a_failure,
    a_change_without_an_answer_is_unknown,
];

const CHECK: &str = "check inter 50ms rise 2 fall 2";

/// A web server that answers with its name.
#[derive(Clone)]
struct App {
    address: SocketAddr,
    is_well: Arc<AtomicBool>,
    is_holding: Arc<AtomicBool>,
    requests: Arc<AtomicUsize>,
}

impl App {
    async fn start(name: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, is_well) = (listener.local_addr().unwrap(), Arc::new(AtomicBool::new(true)));
        let app = Self { address, is_well, is_holding: Arc::default(), requests: Arc::default() };
        let (shared, name) = (app.clone(), name.to_owned());
        tokio::spawn(async move {
            while let Ok((connection, _)) = listener.accept().await {
                tokio::spawn(shared.clone().serve(name.clone(), BufReader::new(connection)));
            }
        });
        app
    }

    async fn serve(self, name: String, mut connection: BufReader<TcpStream>) -> Option<()> {
        loop {
            if !head(&mut connection).await?.contains("/health") {
                self.requests.fetch_add(1, SeqCst);
                sleep(Duration::from_millis(2)).await;
                until(|| !self.is_holding.load(SeqCst)).await;
            }
            let status = if self.is_well.load(SeqCst) { 200 } else { 500 };
            let response = format!("HTTP/1.1 {status} X\r\nx-app: {name}\r\ncontent-length: 0\r\n\r\n");
            connection.write_all(response.as_bytes()).await.ok()?;
        }
    }
}

async fn head(connection: &mut BufReader<TcpStream>) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        connection.read_line(&mut head).await.ok().filter(|&length| length > 0)?;
    }
    Some(head)
}

/// The name of the app that answered well, or else the whole answer.
async fn get(connection: &mut BufReader<TcpStream>) -> Result<String, String> {
    connection.write_all(b"GET / HTTP/1.1\r\nhost: bed\r\n\r\n").await.map_err(|error| error.to_string())?;
    let head = head(connection).await.ok_or("the connection was closed")?;
    let name = head.lines().find_map(|line| line.strip_prefix("x-app: ")).filter(|_| head.contains(" 200 "));
    name.map(String::from).ok_or(head.clone())
}

struct Balancer {
    master: Child,
    front: SocketAddr,
    admin: SocketAddr,
    bed: Bed,
}

impl Balancer {
    /// `lines` end the backend `web`. The ports are bound here and handed over, so that no other test takes them.
    async fn start(lines: &str) -> Self {
        let bed = Bed::new();
        let [front, admin] = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = (front.local_addr().unwrap(), admin.local_addr().unwrap());
        let folder = bed.folder.path().display();
        let config = format!(
            "global\n maxconn 200\n nbthread 2\n stats socket {folder}/admin mode 600 level admin\n\
             stats socket {folder}/user mode 600 level user\n stats socket fd@8 level admin\n\
             defaults\n mode http\n retries 0\n timeout connect 100s\n timeout client 100s\n timeout server 100s\n\
             frontend web\n bind fd@7\n default_backend web\n\
             backend web\n balance roundrobin\n option httpchk GET /health\n timeout check 20s\n {lines}\n"
        );
        fs::write(bed.path("config"), config).unwrap();
        let master = Command::new("/bin/sh")
            .args(["-c", "exec /usr/sbin/haproxy -W -db -f config 7<&0 8<&1 </dev/null >log 2>&1"])
            .current_dir(bed.folder.path())
            .stdin(Stdio::from(OwnedFd::from(front)))
            .stdout(Stdio::from(OwnedFd::from(admin)))
            .spawn()
            .unwrap();
        let mut balancer = Self { master, front: addresses.0, admin: addresses.1, bed };
        while balancer.worker().await.is_none() {
            assert!(balancer.master.try_wait().unwrap().is_none(), "{}", balancer.bed.read("log"));
            sleep(Duration::from_millis(10)).await;
        }
        balancer
    }

    async fn tell(&self, command: &str) -> Option<String> {
        let (mut socket, mut reply) =
            (UnixStream::connect(self.bed.path("admin")).await.ok()?, String::new());
        socket.write_all(format!("{command}\n").as_bytes()).await.ok()?;
        socket.read_to_string(&mut reply).await.ok().map(|_| reply)
    }

    async fn worker(&self) -> Option<String> {
        self.tell("show info").await?.lines().find(|line| line.starts_with("Pid:")).map(String::from)
    }

    async fn create(&self, id: &str, app: &App) -> Outcome {
        self.bed.ask(&web(CHECK), entry(id, &app.address.to_string())).await
    }

    async fn destroy(&self, id: &str) -> Outcome {
        self.bed.ask(&web(CHECK), destruction(id)).await
    }

    async fn list(&self) -> Vec<Member> {
        self.bed.list(&web(CHECK)).await
    }

    async fn connect(&self) -> BufReader<TcpStream> {
        BufReader::new(TcpStream::connect(self.front).await.unwrap())
    }

    async fn get(&self) -> Result<String, String> {
        get(&mut self.connect().await).await
    }

    /// Does `work` while clients send requests, half of them on kept connections. Each request must succeed.
    async fn under_load<T>(&self, work: impl Future<Output = T>) -> T {
        let is_over = Cell::new(false);
        let client = async |index: usize| {
            let mut kept = self.connect().await;
            while !is_over.get() {
                if index.is_multiple_of(2) { get(&mut kept).await } else { self.get().await }.unwrap();
            }
        };
        let work = async {
            let result = work.await;
            is_over.set(true);
            result
        };
        tokio::join!(join_all((0..8).map(client)), work).1
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.master), Signal::TERM);
        let _ = self.master.wait();
    }
}

fn backend(socket: &str, backend: &str, options: &str) -> Backend {
    Backend::Haproxy { socket: socket.into(), backend: backend.into(), options: options.into() }
}

fn web(options: &str) -> Backend {
    backend("admin", "web", options)
}

fn entry(id: &str, address: &str) -> ProviderOperation {
    ProviderOperation::Create(Creation {
        member: Some(member(id, json!({}))),
        ..creation("k", json!({"address": address}))
    })
}

fn up(id: &str, app: &App) -> Member {
    member(id, json!({"address": app.address, "status": "UP", "check_status": "L7OK"}))
}

async fn servers_are_created_listed_and_destroyed_any_number_of_times() {
    let (balancer, a) = (Balancer::start("").await, App::start("a").await);
    assert_eq!(balancer.list().await, []);
    for _ in 0..2 {
        assert_eq!(balancer.create("a", &a).await, done("a"));
        assert_eq!(balancer.list().await, [up("a", &a)]);
        assert_eq!(balancer.get().await.unwrap(), "a");
    }
    for _ in 0..2 {
        assert_eq!(balancer.destroy("a").await, done(""));
        assert_eq!(balancer.list().await, []);
    }
    assert_eq!(balancer.bed.ask(&web(""), entry("b", &a.address.to_string())).await, done("b"));
    assert_eq!(balancer.get().await.unwrap(), "a");
}

async fn replacing_every_server_under_load_loses_no_request() {
    let first = App::start("s0").await;
    let balancer = Balancer::start(&format!("server s0 {} {CHECK}", first.address)).await;
    let replace = async {
        for index in 1..=10 {
            let (id, app) = (format!("s{index}"), App::start("new").await);
            assert_eq!(balancer.create(&id, &app).await, done(&id));
            assert_eq!(balancer.create(&id, &app).await, done(&id));
            until(|| app.requests.load(SeqCst) > 10).await;
            assert_eq!(balancer.destroy(&format!("s{}", index - 1)).await, done(""));
        }
    };
    balancer.under_load(replace).await;
    assert_eq!(balancer.list().await.len(), 1);
}

async fn a_server_that_fails_its_check_gets_no_request_and_is_taken_out() {
    let (balancer, a, ill) = (Balancer::start("").await, App::start("a").await, App::start("ill").await);
    ill.is_well.store(false, SeqCst);
    created(balancer.create("a", &a).await);
    let create = within("2s", operation(&web(CHECK), entry("ill", &ill.address.to_string())));
    let outcome = balancer.under_load(balancer.bed.send(create)).await;
    assert_failed(&outcome, "web/ill did not pass its check within 2s: L7STS");
    assert_eq!(ill.requests.load(SeqCst), 0);
    assert_eq!(balancer.list().await, [up("a", &a)]);
}

async fn a_half_made_server_is_marked_and_completed() {
    let (balancer, a) = (Balancer::start("").await, App::start("a").await);
    let add = format!("add server web/a {} {CHECK}", a.address);
    let steps = [&add, "enable health web/a", "set server web/a state drain", "set server web/a health down"];
    for taken in 1..=steps.len() {
        for is_wanted in [true, false] {
            balancer.tell(&steps[..taken].join("; ")).await.unwrap();
            assert_eq!(balancer.list().await[0].text("incomplete").unwrap(), "true");
            if is_wanted {
                assert_eq!(balancer.create("a", &a).await, done("a"));
                assert_eq!(balancer.list().await, [up("a", &a)]);
            }
            assert_eq!(balancer.destroy("a").await, done(""));
        }
    }
}

async fn an_old_result_does_not_pass_for_a_check() {
    let (balancer, a) = (Balancer::start("").await, App::start("a").await);
    created(balancer.create("a", &a).await);
    balancer.tell("set server web/a state maint").await.unwrap();
    a.is_well.store(false, SeqCst);
    let create = within("1s", operation(&web(CHECK), entry("a", &a.address.to_string())));
    assert_failed(&balancer.bed.send(create).await, "did not pass its check");
}

async fn a_server_with_another_address_or_no_check_is_made_anew() {
    let (old, new) = (App::start("old").await, App::start("new").await);
    let balancer = Balancer::start(&format!("server a {}", old.address)).await;
    for (app, name) in [(&old, "old"), (&new, "new")] {
        assert_eq!(balancer.create("a", app).await, done("a"));
        assert_eq!(balancer.list().await, [up("a", app)]);
        assert_eq!(balancer.get().await.unwrap(), name);
    }
}

async fn a_destroy_waits_for_a_request_and_never_cuts_it() {
    let (balancer, a) = (Balancer::start("").await, App::start("a").await);
    created(balancer.create("a", &a).await);
    a.is_holding.store(true, SeqCst);
    let destroy = async {
        until(|| a.requests.load(SeqCst) == 1).await;
        let hasty = balancer.bed.send(within("1s", operation(&web(CHECK), destruction("a")))).await;
        assert_failed(
            &hasty,
            "web/a was not removed within 1s: it is in drain, but still has connections in use (1)",
        );
        assert_eq!(balancer.list().await[0].text("incomplete").unwrap(), "true");
        tokio::join!(biased; balancer.destroy("a"), async { a.is_holding.store(false, SeqCst) }).0
    };
    assert_eq!(tokio::join!(balancer.get(), destroy), (Ok("a".into()), done("")));
}

async fn an_idle_connection_does_not_hold_up_a_destroy() {
    for reuse in ["never", "safe", "always"] {
        let balancer = Balancer::start(&format!("http-reuse {reuse}")).await;
        let (a, b) = (App::start("a").await, App::start("b").await);
        created(balancer.create("a", &a).await);
        let mut kept = balancer.connect().await;
        assert_eq!(get(&mut kept).await.unwrap(), "a");
        created(balancer.create("b", &b).await);
        let destroy = within("20s", operation(&web(CHECK), destruction("a")));
        assert_eq!(balancer.bed.send(destroy).await, done(""), "{reuse}");
        assert_eq!(get(&mut kept).await.unwrap(), "b");
        drop(kept);
        assert_eq!(balancer.list().await, [up("b", &b)]);
    }
}

async fn a_reload_shows_in_the_listing_and_servers_can_be_added_again() {
    let a = App::start("a").await;
    let balancer = Balancer::start(&format!("server filed {} disabled", a.address)).await;
    created(balancer.create("a", &a).await);
    assert_eq!(balancer.destroy("filed").await, done(""));
    let old = balancer.worker().await;
    kill_process(Pid::from_child(&balancer.master), Signal::USR2).unwrap();
    while balancer.worker().await.is_none_or(|worker| Some(worker) == old) {
        sleep(Duration::from_millis(10)).await;
    }
    let fields = json!({"address": a.address, "status": "MAINT", "check_status": "", "incomplete": "true", "maintenance": "true"});
    assert_eq!(balancer.list().await, [member("filed", fields)]);
    assert_eq!(balancer.create("a", &a).await, done("a"));
    assert_eq!(balancer.get().await.unwrap(), "a");
}

async fn many_servers_change_at_once() {
    let (balancer, app) = (Balancer::start("").await, App::start("a").await);
    let ids: Vec<_> = (0..40).map(|index| format!("s{index}")).collect();
    let outcomes = join_all(ids.iter().map(|id| balancer.create(id, &app))).await;
    assert_eq!(outcomes.into_iter().map(created).collect::<Vec<_>>(), ids);
    assert_eq!(join_all(ids.iter().map(|id| balancer.destroy(id))).await, vec![done(""); ids.len()]);
    assert_eq!(balancer.list().await, []);
}

async fn the_socket_may_be_tcp_or_have_a_long_path() {
    let (balancer, a, long) = (Balancer::start("").await, App::start("a").await, "x".repeat(200));
    fs::hard_link(balancer.bed.path("admin"), balancer.bed.path(&long)).unwrap();
    let tcp = backend(&balancer.admin.to_string(), "web", CHECK);
    assert_eq!(balancer.bed.ask(&tcp, entry("a", &a.address.to_string())).await, done("a"));
    assert_eq!(balancer.bed.list(&backend(&long, "web", "")).await, [up("a", &a)]);
}

async fn nothing_smuggles_in_a_second_command() {
    let (balancer, a) = (Balancer::start("").await, App::start("a").await);
    created(balancer.create("a", &a).await);
    let address = a.address.to_string();
    for tail in ["; disable server web/a", "\ndisable server web/a"] {
        let with = |text: &str| format!("{text}{tail}");
        for (backend, operation) in [
            (web(""), entry(&with("b"), &address)),
            (web(""), entry("b", &with(&address))),
            (web(""), destruction(&with("b"))),
            (web(&with("check")), entry("b", &address)),
            (backend("admin", &with("web"), ""), ProviderOperation::List(Tags::new())),
        ] {
            assert_failed(&balancer.bed.ask(&backend, operation).await, "");
            assert_eq!(balancer.list().await, [up("a", &a)]);
        }
    }
}

async fn what_haproxy_does_not_know_or_allow_is_a_failure() {
    let (balancer, a) = (Balancer::start("").await, App::start("a").await);
    let create = || entry("a", &a.address.to_string());
    for (backend, operation, cause) in [
        (backend("admin", "api", ""), ProviderOperation::List(Tags::new()), "Can't find backend"),
        (backend("admin", "api", ""), destruction("a"), "Can't find backend"),
        (backend("absent", "web", ""), create(), "cannot connect to HAProxy at absent"),
        (backend("user", "web", ""), create(), "Permission denied"),
        (web("nonsense"), create(), "nonsense"),
        (web(""), entry("a", "localhost:80"), "is not IP:PORT"),
    ] {
        assert_failed(&balancer.bed.ask(&backend, operation).await, cause);
    }
    assert_eq!(balancer.list().await, []);
}

async fn a_change_without_an_answer_is_unknown() {
    let (balancer, a) = (Balancer::start("").await, App::start("a").await);
    let relay = tokio::net::UnixListener::bind(balancer.bed.path("relay")).unwrap();
    let lose_replies = async {
        loop {
            let (mut connection, mut command) =
                (BufReader::new(relay.accept().await.unwrap().0), String::new());
            connection.read_line(&mut command).await.unwrap();
            let reply = balancer.tell(command.trim()).await.unwrap();
            if command.starts_with("show") {
                connection.write_all(reply.as_bytes()).await.unwrap();
            }
        }
    };
    let create = operation(&backend("relay", "web", CHECK), entry("a", &a.address.to_string()));
    tokio::select! {
        outcome = balancer.bed.send(create) => assert_unknown(&outcome, false),
        () = lose_replies => {}
    }
    assert_eq!(balancer.list().await[0].text("incomplete").unwrap(), "true");
}
