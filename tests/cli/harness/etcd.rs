//! A real etcd of five members on loopback, and a client that writes to it without pause.
//!
//! The members are `etcd-1` to `etcd-5`, listed with their client ports in `etcd.csv`. A member's process is killed
//! while the file `ID.off` or `ID.dead` exists, and `ID.stopped` then says that it has gone.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::net::TcpSocket;

use super::{Bed, until};

pub const MEMBERS: [&str; 5] = ["etcd-1", "etcd-2", "etcd-3", "etcd-4", "etcd-5"];

/// A write is tried on one member after another for this long, which covers the election of a new leader.
const WRITE_PATIENCE: Duration = Duration::from_secs(15);

pub struct Etcd {
    is_over: Arc<AtomicBool>,
    supervisor: Option<JoinHandle<Vec<Vec<&'static str>>>>,
    writer: Option<JoinHandle<(usize, usize)>>,
    /// Bound and not listening, so that nothing else gets a member's ports while it is down.
    _ports: Vec<TcpSocket>,
}

/// What happened to the cluster.
#[derive(Debug)]
pub struct Record {
    /// The members that were down, each time that one was switched off.
    pub outages: Vec<Vec<&'static str>>,
    pub writes: usize,
    pub failed_writes: usize,
}

fn reserve_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

fn post(port: u16, path: &str, body: &Value) -> io::Result<bool> {
    let (mut stream, body, mut answer) =
        (TcpStream::connect(("127.0.0.1", port))?, body.to_string(), String::new());
    stream.set_read_timeout(Some(Duration::from_secs(1)))?;
    stream.write_all(
        format!("POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
    )?;
    stream.read_to_string(&mut answer)?;
    Ok(answer.contains("\"revision\""))
}

fn put(ports: &[u16]) -> bool {
    ports
        .iter()
        .any(|port| post(*port, "/v3/kv/put", &json!({"key": "aw==", "value": "dg=="})).unwrap_or(false))
}

fn launch(folder: &Path, member: usize, clients: &[u16], peers: &[u16]) -> Child {
    let url = |port: u16| format!("http://127.0.0.1:{port}");
    let cluster = Vec::from_iter(MEMBERS.iter().zip(peers).map(|(id, port)| format!("{id}={}", url(*port))));
    let (id, client, peer) = (MEMBERS[member], url(clients[member]), url(peers[member]));
    let log = File::options().create(true).append(true).open(folder.join(format!("{id}.log"))).unwrap();
    let mut etcd = Command::new("etcd");
    etcd.args(["--name", id, "--data-dir", id, "--initial-cluster", &cluster.join(",")]);
    etcd.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
    etcd.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
    etcd.current_dir(folder).stderr(log).spawn().unwrap()
}

/// Keeps each member's process as its files say.
fn supervise(
    folder: PathBuf,
    clients: &[u16],
    peers: &[u16],
    is_over: &AtomicBool,
) -> Vec<Vec<&'static str>> {
    let (mut processes, mut outages) = (MEMBERS.map(|_| None::<Child>), Vec::new());
    let end = |mut process: Child| process.kill().and_then(|()| process.wait()).unwrap();
    while !is_over.load(Ordering::Relaxed) {
        for (member, id) in MEMBERS.iter().enumerate() {
            let file = |state: &str| folder.join(format!("{id}.{state}"));
            let is_off = file("off").exists();
            if !is_off && !file("dead").exists() {
                drop(fs::remove_file(file("stopped")));
                processes[member].get_or_insert_with(|| launch(&folder, member, clients, peers));
            } else if let Some(process) = processes[member].take() {
                end(process);
                let down = MEMBERS.iter().zip(&processes).filter(|(_, process)| process.is_none());
                outages.extend(is_off.then(|| down.map(|(id, _)| *id).collect()));
                fs::write(file("stopped"), "").unwrap();
            }
        }
        thread::sleep(Duration::from_millis(10));
    }
    processes.into_iter().flatten().for_each(|process| _ = end(process));
    outages
}

fn write_until(ports: &[u16], is_over: &AtomicBool) -> (usize, usize) {
    let (mut writes, mut failed, mut last) = (0, 0, Instant::now());
    while !is_over.load(Ordering::Relaxed) {
        let is_written = put(ports);
        if is_written || last.elapsed() > WRITE_PATIENCE {
            (writes, failed, last) = (writes + 1, failed + usize::from(!is_written), Instant::now());
        }
        thread::sleep(Duration::from_millis(20));
    }
    (writes, failed)
}

impl Etcd {
    pub fn start(bed: &Bed) -> Self {
        let sockets = Vec::from_iter((0..2 * MEMBERS.len()).map(|_| reserve_port()));
        let mut clients = Vec::from_iter(sockets.iter().map(|socket| socket.local_addr().unwrap().port()));
        let peers = clients.split_off(MEMBERS.len());
        let rows: String = MEMBERS.iter().zip(&clients).map(|(id, port)| format!("{id},{port}\n")).collect();
        bed.write("etcd.csv", &format!("id,port\n{rows}"));
        let is_over = Arc::<AtomicBool>::default();
        let (folder, ports, flag) = (bed.path(""), clients.clone(), is_over.clone());
        let supervisor = thread::spawn(move || supervise(folder, &ports, &peers, &flag));
        let mut etcd =
            Self { is_over: is_over.clone(), supervisor: Some(supervisor), writer: None, _ports: sockets };
        until("every member of etcd to take writes", || clients.chunks(1).all(put));
        etcd.writer = Some(thread::spawn(move || write_until(&clients, &is_over)));
        etcd
    }

    pub fn stop(mut self) -> Record {
        self.is_over.store(true, Ordering::Relaxed);
        let (writes, failed_writes) = self.writer.take().unwrap().join().unwrap();
        Record { outages: self.supervisor.take().unwrap().join().unwrap(), writes, failed_writes }
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        drop(self.supervisor.take().map(JoinHandle::join));
    }
}
