//! Kubeconfigs and proxies as kubectl takes them.

use std::{
    io::{self, Write},
    net::{TcpListener, TcpStream},
    sync::mpsc::{self, Receiver},
    thread,
};

use serde_json::{Value, json};

use super::pool::Pool;
use crate::harness::*;

impl Pool<'_> {
    /// Gives rollbook its kubeconfig with these changes, and returns the API server's URL.
    fn edit_kubeconfig(&self, edit: impl FnOnce(&mut Value)) -> String {
        let mut config: Value =
            serde_json::from_slice(&std::fs::read(self.cluster.kubeconfig()).unwrap()).unwrap();
        let server = text(&config["clusters"][0]["cluster"]["server"]).to_owned();
        edit(&mut config);
        self.write("kubeconfig", &config.to_string());
        self.set_env("KUBECONFIG", self.path("kubeconfig").to_str().unwrap());
        server
    }

    #[track_caller]
    fn assert_listed(&self) {
        let plan = self.json("plan job.yaml");
        assert_eq!(plan["rollouts"][0]["order"].as_array().map(Vec::len), Some(1), "{}", plan["blockers"]);
    }
}

/// A proxy that leads every tunnel to `target`. Gives its address, and the lines of its requests.
fn proxy(target: String) -> (String, Receiver<String>) {
    let (listener, (sender, lines)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = sender.send(read_request(&client).unwrap().line);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let server = TcpStream::connect(&target).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    (address, lines)
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_proxy_is_used_except_for_this_host_and_what_no_proxy_names() {
    let pool = Pool::new("proxied", 1);
    let server = pool.edit_kubeconfig(|_| {});
    let (address, requests) = proxy(server.replace("https://", ""));
    pool.set_env("HTTPS_PROXY", &address);
    pool.assert_listed();
    assert_eq!(requests.try_iter().count(), 0);

    // This address leads to this host too, but is not exempt as loopback is.
    let server = server.replace("127.0.0.1", "0.0.0.0");
    pool.edit_kubeconfig(|config| {
        let cluster = &mut config["clusters"][0]["cluster"];
        (cluster["server"], cluster["tls-server-name"]) = (json!(server), json!("127.0.0.1"));
    });
    pool.assert_listed();
    assert_eq!(requests.try_iter().last().unwrap(), server.replace("https://", "CONNECT "));

    pool.set_env("NO_PROXY", "example.com,0.0.0.0/8");
    pool.assert_listed();
    assert_eq!(requests.try_iter().count(), 0);
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_file_that_is_missing_from_a_list_of_kubeconfigs_is_passed_over() {
    let pool = Pool::new("listed", 1);
    pool.set_env("KUBECONFIG", &format!("absent::{}", pool.cluster.kubeconfig().display()));
    pool.assert_listed();
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_certificate_of_version_1_and_a_stale_oidc_token_are_named() {
    let pool = Pool::new("outdated", 1);
    let request =
        "req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=me -keyout key -out request";
    for arguments in [request, "x509 -req -in request -signkey key -out certificate"] {
        Process::start(&pool, pool.program("openssl", arguments)).exits(0);
    }
    let provider =
        json!({"name": "oidc", "config": {"id-token": "stale", "idp-issuer-url": "https://127.0.0.1:1"}});
    for (user, cause) in [
        (json!({"client-certificate": "certificate", "client-key": "key"}), "of X.509 version 1"),
        (json!({"auth-provider": provider}), "does not renew the token of an `oidc` auth-provider"),
    ] {
        pool.edit_kubeconfig(|config| config["users"][0]["user"] = user);
        pool.ok("plan job.yaml").says(cause);
    }
}
