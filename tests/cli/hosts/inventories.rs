//! Which members a source gives, and where their steps go.

use crate::harness::*;

fn order(bed: &Bed, options: &str) -> String {
    let plan = bed.json(&format!("plan job.yaml {options}"));
    Vec::from_iter(plan["rollouts"][0]["order"].as_array().unwrap().iter().map(text)).join(" ")
}

fn update(members: &str, fields: &str) -> Bed {
    Bed::with(&format!("kind: rolling-update\nmembers: {members}\n{fields}"))
}

#[test]
#[ignore = "needs sshd"]
fn a_host_is_reached_as_ansible_would_reach_it() {
    let (bed, sshd) = Bed::over_ssh("members: {file: hosts.ini}\neach: [{ssh: act patch}]");
    // Nothing but the inventory says where the host is, or has its key.
    let config = bed.read("ssh_config");
    let is_kept = |line: &&str| {
        !["HostName", "Port", "IdentityFile", "HostKeyAlias"].iter().any(|word| line.trim().starts_with(word))
    };
    bed.write("ssh_config", &Vec::from_iter(config.lines().filter(is_kept)).join("\n"));
    let user = String::from_utf8(bed.program("id", "-un").output().unwrap().stdout).unwrap();
    bed.write("hosts.ini", "[web]\n17 ansible_host=127.0.0.1 ansible_ssh_common_args='-o HostKeyAlias=bed'");
    bed.write(
        "host_vars/17.yml",
        &format!("ansible_port: {}\nansible_user: {user}ansible_ssh_private_key_file: user_key", sshd.port),
    );
    bed.ok("plan job.yaml").says(&format!("17  {}@127.0.0.1:{}", user.trim(), sshd.port));
    bed.ok("run job.yaml");
    bed.saw("patch 17");
}

#[test]
fn the_definition_wins_over_the_inventory_and_another_host_gets_none_of_its_settings() {
    let address = |fields: &str| {
        let bed = update(
            "[{id: a, ansible_host: 127.0.0.9, ansible_user: deploy, ansible_port: 2, ip: 127.0.0.7}]",
            fields,
        );
        bed.json("plan job.yaml")["rollouts"][0]["addresses"]["a"].as_str().unwrap_or_default().to_owned()
    };
    assert_eq!(address("each: [{ssh: x}]"), "deploy@127.0.0.9:2");
    assert_eq!(address("ssh: {user: me, host: '{{ member.ip }}'}\neach: [{ssh: x}]"), "me@127.0.0.7:2");
    assert_eq!(
        address("ssh: {port: '{{ member.port | default(\"\") }}'}\neach: [{ssh: x}]"),
        "deploy@127.0.0.9:2"
    );
    assert_eq!(address("each: [{ssh: x, host: balancer}]"), "balancer");
}

#[test]
fn a_value_that_cannot_be_worked_out_is_an_error_only_where_it_is_used_and_is_never_stored() {
    let bed = Bed::new();
    bed.write(
        "hosts.yml",
        "
        web:
          hosts:
            a:
              password: !vault |
                $ANSIBLE_VAULT;1.1;AES256
                c1f3c1f3
              url: 'https://{{ domain }}/c1f3'
              raw: !unsafe '{{ text }}'
              http_proxy: one
              HTTP_PROXY: two
        ",
    );
    let with = |step: &str| {
        bed.write("job.yaml", &format!("kind: rolling-update\nmembers: {{file: hosts.yml}}\neach: [{step}]"))
    };
    with(r#"{run: 'act "$MEMBER_RAW $MEMBER_HTTP_PROXY${MEMBER_PASSWORD_FILE-}"'}"#);
    bed.ok("run job.yaml");
    bed.saw("{{ text }} one a");
    bed.ok("history job --json").omits("c1f3");
    with("{run: echo $MEMBER_PASSWORD}");
    bed.exits(2, "validate job.yaml").says("`password` of a cannot be used, because it is encrypted");
    with(r#"{http: '{{ member.url | default("http://127.0.0.1") }}'}"#);
    bed.exits(2, "validate job.yaml").says("`url` of a cannot be used, because it is a template");

    bed.write(
        "job.yaml",
        "kind: rolling-update\nmembers: {run: cat hosts.yml}\neach: [{run: act $MEMBER_URL}]",
    );
    bed.exits(3, "run job.yaml").says("`url` of a cannot be used");
}

#[test]
fn an_encrypted_file_may_have_any_variable_that_a_host_lacks() {
    let bed = update(
        "{file: hosts}",
        "each: [{run: act $ROLE, env: {ROLE: '{{ member.role | default(\"replica\") }}'}}]",
    );
    bed.write("hosts", "[db]\na role=primary\nb");
    bed.write("host_vars/b/vault.yml", "$ANSIBLE_VAULT;1.1;AES256\n3031");
    bed.exits(3, "run job.yaml").says("`role` of b cannot be used").says("encrypted file vault.yml");
    bed.saw("primary a");
    bed.write("job.yaml", "kind: rolling-update\nmembers: {file: hosts}\neach: [{ssh: x}]");
    bed.exits(2, "validate job.yaml").says("`ansible_host` of b cannot be used");
}

#[test]
fn a_plain_secret_in_a_file_of_variables_is_not_stored_and_an_encrypted_one_is_never_empty() {
    let bed = update("{file: hosts}", "each: [{run: act $MEMBER_TOKEN_TTL}]");
    bed.write("hosts", "[db]\na");
    bed.write("group_vars/all.yml", "{db_password: hunter2, apiTokens: [hunter2], token_ttl: 5}");
    bed.ok("run job.yaml");
    bed.ok("history job --json").omits("hunter2");
    bed.write("group_vars/db.yml", "$ANSIBLE_VAULT;1.1;AES256\n3031");
    bed.write("job.yaml", &bed.read("job.yaml").replace("TOKEN_TTL", "APP_DIR"));
    bed.exits(3, "run job.yaml").says("`app_dir` of a cannot be used");
    bed.saw("5 a");
}

#[test]
fn a_pattern_goes_by_real_groups_and_a_later_listing_can_narrow_it() {
    let bed = Bed::roll("members: {run: cat hosts, limit: 'all:!db'}\nlast: 'false'");
    bed.write("hosts", "[web]\nw1\nw2\nw3\n[db]\ndb\ndb2 groups=wheel");
    assert_eq!(order(&bed, ""), "w1 w2 w3");
    let engine = bed.spawn_until("run job.yaml", "patch w1");
    bed.write("hosts", &(bed.read("hosts") + "\nw2"));
    bed.unstall("patch w1");
    engine.exits(0);
    assert_eq!(bed.ledger().members("patch"), "w1 w3");
}

#[test]
fn where_defines_the_fleet_and_limit_only_narrows_what_is_changed() {
    for source in ["file: hosts", "run: cat hosts"] {
        let bed = Bed::roll(&format!(
            "members: {{{source}, where: member.os == 'debian' and params.version == '2', limit: 'web:!canary'}}"
        ));
        bed.write("hosts", "[web]\nw[1:3] os=debian\nw4 os=bsd\n[canary]\nw1\n[db]\nd1 os=debian");
        assert_eq!(order(&bed, ""), "w2 w3");
        assert_eq!(order(&bed, "--only 'w*' --exclude '*3'"), "w2");
        bed.touch("w4.down");
        bed.ok("plan job.yaml").says("Blockers\n  none");
        bed.touch("d1.down");
        bed.ok("plan job.yaml").says("members that are down use up max_unavailable of 1: d1");
        bed.remove("d1.down");
        bed.ok("run job.yaml");
        assert_eq!(bed.ledger().members("patch"), "w2 w3");
        bed.ok("rehearse job.yaml");
    }
    let bed = update("{file: hosts, limit: 'all:!canry'}", "each: [{run: x}]");
    bed.write("hosts", "a\n[canary]\nb");
    bed.exits(2, "validate job.yaml").says("`canry` in `limit` matches no host");
}

#[test]
fn kubectls_json_a_named_format_and_a_range_all_give_their_members() {
    let bed = update("{file: nodes.json}", "each: [{run: x}]");
    let list = r#"{"apiVersion": "v1", "kind": "List", "metadata": {"continue": ""}, "items": [{"metadata": {"name": "node-1"}}]}"#;
    bed.write("nodes.json", list);
    bed.exits(2, "validate job.yaml").says("write `id: metadata.name`");
    bed.write("job.yaml", &bed.read("job.yaml").replace(".json", ".json, id: metadata.name"));
    assert_eq!(order(&bed, ""), "node-1");
    bed.write("nodes.json", &list.replace(r#""continue": """#, r#""continue": "page-2""#));
    bed.exits(2, "validate job.yaml").says("beside other keys");

    assert_eq!(
        order(&update("{run: echo name; echo host, format: lines}", "each: [{run: x}]"), ""),
        "name host"
    );
    assert_eq!(order(&update("['web-[09:11]', db]", "each: [{run: x}]"), ""), "web-09 web-10 web-11 db");
}

#[test]
fn a_url_cannot_give_ssh_a_program_to_start() {
    let web = Web::start(|_, _| {
        Some((200, r#"[{"id": "a", "ansible_ssh_common_args": "-o 'ProxyCommand=touch started'"}]"#))
    });
    let bed = update(&format!("{{http: 'http://{}/hosts'}}", web.address), "each: [{ssh: x}]");
    bed.exits(3, "run job.yaml").says("could start a program on this host");
    assert!(!bed.path("started").exists());
}

#[test]
fn a_sync_refuses_an_inventory_whose_other_files_it_would_not_read_again() {
    let bed = Bed::with(&sync(serde_json::json!({"members": {"file": "hosts", "run": null}})));
    bed.write("hosts", "[web]\na");
    bed.ok("validate job.yaml");
    bed.write("host_vars/a", "address: x");
    bed.exits(2, "validate job.yaml").says("ansible-inventory -i hosts --list");
}
