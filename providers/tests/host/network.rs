//! HTTP and TCP, against a server on loopback.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use rollbook_workflows::{
    effect::{Outcome, Request, Target, Work},
    members::Shape,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
};

use crate::bed::*;

tests![
    a_request_arrives_as_given_and_its_body_is_the_output,
    a_status_outside_expect_is_a_failure,
    a_request_that_never_left_is_a_failure,
    a_change_without_an_answer_is_unknown_and_a_read_has_failed,
    only_a_read_follows_a_redirect_and_only_on_its_server,
    changes_in_a_row_share_a_connection_and_reads_do_not,
    a_change_that_is_dropped_on_a_shared_connection_is_unknown_and_sent_once,
    a_stop_ends_the_wait_for_an_answer,
    members_are_listed_over_http,
    a_page_of_a_list_is_no_list,
    a_check_is_not_answered_by_another_page,
    a_secret_is_masked_as_it_was_sent,
    plain_http_needs_no_certificates,
    a_tcp_poll_passes_when_the_port_is_open,
];

const TLS_HANDSHAKE: u8 = 0x16;

struct Server {
    address: String,
    requests: Arc<Mutex<Vec<String>>>,
    /// Each open connection holds a clone, so the count of references tells how many are open.
    open: Arc<()>,
}

impl Server {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let server = Self { address, requests: Arc::default(), open: Arc::default() };
        let (requests, open) = (server.requests.clone(), Arc::downgrade(&server.open));
        tokio::spawn(async move {
            while let Ok((mut connection, _)) = listener.accept().await {
                let (requests, open) = (requests.clone(), open.upgrade());
                tokio::spawn(async move {
                    let mut earlier = 0;
                    while answer(&mut connection, earlier, &requests).await.is_some() {
                        earlier += 1;
                    }
                    drop(open);
                });
            }
        });
        server
    }

    fn at(&self, method: &str, path: &str) -> Request {
        http(method, &format!("http://{}{path}", self.address))
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

/// Returns `None` to close the connection. `earlier` counts the requests that the connection has had.
async fn answer(connection: &mut TcpStream, earlier: usize, requests: &Mutex<Vec<String>>) -> Option<()> {
    let mut request = Vec::new();
    while !request.ends_with(b"\r\n\r\n") {
        request.push(connection.read_u8().await.ok().filter(|&byte| byte != TLS_HANDSHAKE)?);
    }
    let head = String::from_utf8(request).ok()?;
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    connection.read_exact(&mut body).await.ok()?;
    let body = String::from_utf8(body).ok()?;
    requests.lock().unwrap().push(format!("{head}{body}"));
    let reply = match head.split(' ').nth(1)? {
        "/hang" => std::future::pending().await,
        "/drop" => return None,
        "/kept/once" if earlier > 0 => return None,
        "/kept" | "/kept/once" => format!("200 OK\r\ncontent-length: 1\r\n\r\n{}", earlier.min(1)),
        "/half" => "200 OK\r\ncontent-length: 100\r\n\r\nweb-1\n".into(),
        "/busy" => "503 Service Unavailable\r\n\r\nlater".into(),
        "/moved" => "307 Temporary Redirect\r\nlocation: /\r\n\r\n".into(),
        "/away" => format!("307 Temporary Redirect\r\nlocation: {body}\r\n\r\n"),
        "/paged" => format!("200 OK\r\n{body}\r\n\r\nweb-1\n"),
        _ if head.starts_with("GET /line?") => format!("200 OK\r\n\r\n{head}"),
        "/echo" => format!("200 OK\r\n\r\n{body}"),
        _ => "200 OK\r\n\r\nweb-1\nweb-2\n".into(),
    };
    connection
        .write_all(format!("HTTP/1.1 {reply}").as_bytes())
        .await
        .ok()
        .filter(|()| head.contains(" /kept"))
}

pub fn http(method: &str, url: &str) -> Request {
    request(Target::Http {
        method: method.into(),
        url: url.into(),
        headers: vec![],
        body: None,
        expect: vec![],
        assertion: None,
    })
}

fn with(mut request: Request, header: Option<(&str, &str)>, text: Option<&str>, statuses: &[u16]) -> Request {
    if let Target::Http { headers, body, expect, .. } = &mut request.target {
        headers.extend(header.map(|(name, value)| (name.into(), value.into())));
        (*body, *expect) = (text.map(String::from), statuses.into());
    }
    request
}

/// A port that refuses connections for as long as the socket lives.
pub fn closed_port() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

async fn a_request_arrives_as_given_and_its_body_is_the_output() {
    let (bed, server) = (Bed::with_secret("hunter2"), Server::start().await);
    let request = with(server.at("PUT", "/echo"), Some(("Idempotency-Key", "k1")), Some("is hunter2"), &[]);
    assert_eq!(bed.change(request).await, done("is ***"));
    let [seen] = &server.requests()[..] else { panic!("not one request") };
    assert!(
        seen.starts_with("PUT /echo ")
            && seen.contains("idempotency-key: k1\r\n")
            && seen.ends_with("is hunter2")
    );
}

async fn a_status_outside_expect_is_a_failure() {
    let (bed, server) = (Bed::new(), Server::start().await);
    let error = "HTTP status 503 Service Unavailable".into();
    let refused = Outcome::Failed { error, code: Some(503), output: printed("later", "") };
    assert_eq!(bed.change(server.at("POST", "/busy")).await, refused);
    assert_eq!(bed.change(with(server.at("POST", "/busy"), None, None, &[503])).await, done("later"));
    assert_failed(&bed.change(with(server.at("POST", "/"), None, None, &[201])).await, "200");
}

async fn a_request_that_never_left_is_a_failure() {
    let (bed, server, (_socket, port)) = (Bed::with_secret("hunter 2"), Server::start().await, closed_port());
    let refused = bed.change(http("POST", &format!("http://127.0.0.1:{port}/?key=hunter 2"))).await;
    assert_failed(&refused, "/?key=***: Connection refused");
    assert_failed(&bed.change(http("POST", &format!("https://{}", server.address))).await, "POST https://");
    assert_failed(&bed.change(http("POST", "localhost:1/x")).await, "must start with http://");
    let broken = with(server.at("POST", "/"), Some(("Note", "a\r\nb: c")), None, &[]);
    assert_failed(&bed.change(broken).await, "header `Note`");
    assert!(server.requests().is_empty());
}

async fn a_change_without_an_answer_is_unknown_and_a_read_has_failed() {
    let (bed, server) = (Bed::new(), Server::start().await);
    for path in ["/drop", "/half", "/hang"] {
        assert_unknown(&bed.change(within("2s", server.at("PUT", path))).await, false);
    }
    assert_eq!(server.requests().len(), 3);
    assert_failed(&bed.perform(Work::Read(server.at("GET", "/drop"))).await, "/drop: ");
}

async fn only_a_read_follows_a_redirect_and_only_on_its_server() {
    let (bed, server, other) = (Bed::new(), Server::start().await, Server::start().await);
    assert_failed(&bed.change(server.at("POST", "/moved")).await, "307");
    assert_eq!(server.requests().len(), 1);
    let read = async |request| bed.perform(Work::Read(request)).await;
    assert_eq!(read(server.at("GET", "/moved")).await, done("web-1\nweb-2\n"));
    assert_eq!(read(with(server.at("GET", "/moved"), None, None, &[307])).await, done(""));
    let away = with(server.at("GET", "/away"), None, Some(&format!("http://{}/", other.address)), &[]);
    assert_failed(&read(away).await, "not followed");
    assert!(other.requests().is_empty());
}

/// Sends changes until one has come on a connection that was used before, and gives their number and its outcome.
async fn until_shared(bed: &Bed, server: &Server, path: &str) -> (usize, Outcome) {
    let sending = async {
        let mut sent = 0;
        loop {
            sent += 1;
            let outcome = bed.change(server.at("POST", path)).await;
            if outcome != done("0") {
                return (sent, outcome);
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), sending).await.expect("no connection was shared")
}

async fn changes_in_a_row_share_a_connection_and_reads_do_not() {
    let (bed, server) = (Bed::new(), Server::start().await);
    assert_eq!(until_shared(&bed, &server, "/kept").await.1, done("1"));
    for _ in 0..20 {
        assert_eq!(bed.perform(Work::Read(server.at("GET", "/kept"))).await, done("0"));
    }
    until(|| Arc::strong_count(&server.open) == 1).await;
    assert_eq!(bed.change(server.at("POST", "/kept")).await, done("0"));
}

async fn a_change_that_is_dropped_on_a_shared_connection_is_unknown_and_sent_once() {
    let (bed, server) = (Bed::new(), Server::start().await);
    let (sent, outcome) = until_shared(&bed, &server, "/kept/once").await;
    assert_unknown(&outcome, false);
    assert_eq!(server.requests().len(), sent);
}

async fn a_stop_ends_the_wait_for_an_answer() {
    let (bed, server) = (Bed::new(), Server::start().await);
    let stop = async {
        until(|| !server.requests().is_empty()).await;
        bed.stop.cancel();
    };
    assert_eq!(
        tokio::join!(bed.change(server.at("POST", "/hang")), stop).0,
        Outcome::Stopped(printed("", ""))
    );
}

async fn members_are_listed_over_http() {
    let (bed, server) = (Bed::new(), Server::start().await);
    let list = async |path| bed.perform(Work::List(server.at("GET", path), Shape::default())).await;
    assert!(matches!(list("/").await, Outcome::Listed(members) if members.len() == 2));
    assert_failed(&list("/half").await, "/half: ");
}

async fn a_page_of_a_list_is_no_list() {
    let (bed, server) = (Bed::new(), Server::start().await);
    let list = async |header| {
        bed.perform(Work::List(with(server.at("GET", "/paged"), None, Some(header), &[]), Shape::default()))
            .await
    };
    for header in [r#"link: </p1>; rel="first", </p2>; rel="next""#, "Link: </p2>;rel=next", "x-next-page: 2"]
    {
        assert_failed(&list(header).await, "only a part of the list");
    }
    for header in [r#"link: </next>; rel="last""#, "x-next-page: "] {
        assert!(matches!(list(header).await, Outcome::Listed(members) if members.len() == 1), "{header}");
    }
}

async fn a_check_is_not_answered_by_another_page() {
    let (bed, server) = (Bed::new(), Server::start().await);
    assert_failed(&bed.perform(Work::Probe(server.at("GET", "/moved"))).await, "HTTP status 307");
    assert_eq!(server.requests().len(), 1);
}

async fn a_secret_is_masked_as_it_was_sent() {
    let (bed, server) = (Bed::with_secret("hunter 2\"é"), Server::start().await);
    let url = format!("http://me:hunter 2\"é@{}/line?key=hunter 2\"é", server.address);
    let Outcome::Done(output) = bed.perform(Work::Read(http("GET", &url))).await else { panic!("it failed") };
    assert!(
        output.stdout.starts_with("GET /line?key=*** ") && output.stdout.contains("Basic ***\r\n"),
        "{output:?}"
    );
}

async fn plain_http_needs_no_certificates() {
    let (bed, server) = (Bed::new(), Server::start().await);
    let setup = "mkdir none; : > none.pem; export SSL_CERT_FILE=none.pem SSL_CERT_DIR=none";
    let engine = bed.engine_after(setup, "get", 1, "1m", &format!("http://{}/echo", server.address));
    assert_eq!(engine.outcomes().await, [format!("{:?}", done(""))]);
}

async fn a_tcp_poll_passes_when_the_port_is_open() {
    let (bed, server, (_socket, port)) = (Bed::new(), Server::start().await, closed_port());
    let poll = async |address| bed.perform(Work::Read(request(Target::Tcp(address)))).await;
    assert_eq!(poll(server.address).await, done(""));
    assert_failed(&poll(format!("127.0.0.1:{port}")).await, "Connection refused");
}
