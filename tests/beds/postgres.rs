//! A PostgreSQL server of a test's own, and a relay that spoils the way to it. Two test programs share this file.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

pub const PASSWORD: &str = "0pen-Sesame";

pub struct Database {
    dir: tempfile::TempDir,
    pub port: u16,
    server: Child,
}

fn launch(dir: &Path, port: u16, options: &str) -> Option<Child> {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let script = folders.find_map(|folder| Some(folder.join("tests/beds/postgres")).filter(|it| it.exists()));
    let log = File::create(dir.join("log")).unwrap();
    let mut command = Command::new(script.unwrap());
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.arg(dir).arg(port.to_string()).args(options.split_whitespace());
    let mut server = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap();
    let start = Instant::now();
    loop {
        let log = fs::read_to_string(dir.join("log")).unwrap();
        if log.contains("ready to accept connections") {
            return Some(server);
        }
        if server.try_wait().unwrap().is_some() {
            let log = fs::read_to_string(dir.join("log")).unwrap();
            assert!(log.contains("Address already in use"), "PostgreSQL did not start:\n{log}");
            return None;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "PostgreSQL is not ready:\n{log}");
        thread::sleep(Duration::from_millis(20));
    }
}

fn url(port: u16, query: &str) -> String {
    format!("postgres://rollbook:{PASSWORD}@127.0.0.1:{port}/postgres?{query}")
}

impl Database {
    /// `options` go to the server, such as `-c ssl=off`.
    pub fn start(options: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("password"), PASSWORD).unwrap();
        loop {
            // Below the ports that the kernel hands out, so that it is still free after a restart.
            let port = rand::random_range(15000..32000);
            if let Some(server) = launch(dir.path(), port, options) {
                return Self { dir, port, server };
            }
        }
    }

    pub fn url(&self, query: &str) -> String {
        url(self.port, query)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Ends the server without a checkpoint, so that its next start is a recovery.
    pub fn crash(&mut self) {
        if self.server.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.server), Signal::QUIT).unwrap();
            self.server.wait().unwrap();
        }
    }

    pub fn restart(&mut self, options: &str) {
        self.crash();
        self.server = launch(self.dir.path(), self.port, options).expect("the port was taken meanwhile");
    }

    /// What `psql` prints for these statements.
    pub fn sql(&self, statements: &str) -> String {
        let mut psql = Command::new("psql");
        psql.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        psql.args([
            "-XAtq",
            "-U",
            "rollbook",
            "-d",
            "postgres",
            "-p",
            &self.port.to_string(),
            "-c",
            statements,
        ]);
        let said = psql.arg("-h").arg(self.dir.path()).output().unwrap();
        assert!(said.status.success(), "{}", String::from_utf8_lossy(&said.stderr));
        String::from_utf8(said.stdout).unwrap().trim().to_owned()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.crash();
    }
}

/// A way to a database that a test can spoil.
pub struct Relay {
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    is_cut: AtomicBool,
    /// How often it has been cut. A connection never outlives a cut.
    cuts: AtomicUsize,
    trap: Mutex<Option<Vec<u8>>>,
    silence: Mutex<Option<Vec<u8>>>,
}

impl Relay {
    pub fn to(database: &Database) -> Self {
        Self::to_port(database.port)
    }

    pub fn to_port(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = Arc::downgrade(&relay.state);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(state) = state.upgrade() else { return };
                if let Ok(server) = TcpStream::connect(("127.0.0.1", port)) {
                    thread::spawn(move || state.carry(&client, &server));
                }
            }
        });
        relay
    }

    /// Without TLS, so that the relay can read what passes.
    pub fn url(&self, query: &str) -> String {
        url(self.port, &format!("sslmode=disable&{query}"))
    }

    /// From now on all that is sent vanishes, and nobody is told.
    pub fn cut(&self) {
        self.state.is_cut.store(true, SeqCst);
        self.state.cuts.fetch_add(1, SeqCst);
    }

    /// New connections work again.
    pub fn heal(&self) {
        self.state.is_cut.store(false, SeqCst);
    }

    /// The next request with these bytes is carried out, and its connection breaks in place of the reply.
    pub fn lose_reply_to(&self, words: &str) {
        *self.state.trap.lock().unwrap() = Some(words.into());
    }

    /// The open connections go silent with the next request that has these bytes.
    #[allow(dead_code, reason = "only the tests of ssh use it")]
    pub fn go_silent_at(&self, words: &str) {
        *self.state.silence.lock().unwrap() = Some(words.into());
    }

    pub fn has_lost_reply(&self) -> bool {
        self.state.trap.lock().unwrap().is_none()
    }
}

impl State {
    fn carry(&self, client: &TcpStream, server: &TcpStream) {
        let born = Some(self.cuts.load(SeqCst)).filter(|_| !self.is_cut.load(SeqCst));
        let is_doomed = AtomicBool::new(false);
        let pump = |mut from: &TcpStream, mut to: &TcpStream, passes: &dyn Fn(&[u8]) -> bool| {
            let mut buffer = vec![0; 65536];
            to.set_nodelay(true).unwrap();
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let piece = &buffer[..length];
                if born == Some(self.cuts.load(SeqCst)) && !(passes(piece) && to.write_all(piece).is_ok()) {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Both);
        };
        thread::scope(|scope| {
            scope.spawn(|| pump(server, client, &|_| !is_doomed.load(SeqCst)));
            pump(client, server, &|piece| {
                let is_in = |words: &mut Vec<u8>| piece.windows(words.len()).any(|part| part == words);
                is_doomed.fetch_or(self.trap.lock().unwrap().take_if(is_in).is_some(), SeqCst);
                self.cuts.fetch_add(self.silence.lock().unwrap().take_if(is_in).is_some().into(), SeqCst);
                true
            });
        });
    }
}
