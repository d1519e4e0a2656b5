//! Groups, syncs, providers and `withdraw`.

use serde_json::json;

use super::{
    MAIN,
    accepted::{assert_parts, stored},
    refused::assert_refused,
    update, workflow,
};

const COMMANDS: &str = "commands: {list: l, create: [c, -q], destroy: d}";
const HAPROXY: &str = "haproxy: {socket: ha.sock, backend: web}";

fn group(fields: &str, rest: &str) -> String {
    let provider = if fields.contains("provider:") { "" } else { "provider: {process: ./serve}, " };
    format!("kind: rolling-update\nname: web\nparams: {{image: v1}}\ngroup: {{{provider}{fields}}}\n{rest}\n")
}

fn sync(rest: &str) -> String {
    let members = if rest.contains("\nmembers:") { "" } else { "members: {group: web}\n" };
    let target = if rest.contains("target:") { String::new() } else { format!("target: {{{COMMANDS}}}\n") };
    format!("kind: enrollment-sync\nname: dns\n{members}{target}{rest}\n")
}

#[test]
fn a_group_gets_its_defaults() {
    for (fields, rest, parts) in [
        (
            "size: 0",
            "",
            json!({
                "name": "web", "goal/allocation/size": 0, "goal/spec": {}, "dialect": "rollbook", "max_parallel": 16,
                "max_surge/number": 0, "rollout/budget/max_unavailable/number": 1, "rollout/fleet": "web",
                "every": null, "health": null, "drain": [],
            }),
        ),
        (
            "size: 3",
            "budget: {max_surge: 25%}\nevery: 10s",
            json!({
                "max_surge/percent": 25, "rollout/budget/max_unavailable/number": 0, "every": "10s",
            }),
        ),
        (
            "logical_ids: [a, 10], own_host: a, skip_drain: yes, drain: [{ssh: x, if: member.rack}]",
            "ssh: {user: u}",
            json!({
                "goal/allocation/logical_ids": ["a", "10"], "own_host": "a", "skip_drain": true, "drain/0/name": "step-1",
            }),
        ),
        (
            "size: 1",
            "around: [{name: a, run: x}]\nhealth: {tcp: '{{ member.ip }}:{{ steps.a.stdout }}'}",
            json!({
                "health/timeout": "5m", "rollout/around/0/exports": true,
            }),
        ),
    ] {
        assert_parts(&stored(&[(MAIN, &group(fields, rest))], &[]), "/body/group", &parts);
    }
}

#[test]
fn the_hash_follows_the_rendered_spec_alone_and_never_changes() {
    let hash =
        |fields, set| stored(&[(MAIN, &group(fields, ""))], set)["body"]["group"]["goal"]["hash"].clone();
    let spec = "size: 1, spec: {image: '{{ params.image }}', disks: [{type: ssd, gb: 20}]}";
    // The SHA-256 of {"disks":[{"gb":20,"type":"ssd"}],"image":"v1"} starts with this.
    assert_eq!(hash(spec, &[]), "8a6e4c40444e6280");
    assert_eq!(hash("size: 9, spec: {disks: [{gb: 20, type: ssd}], image: v1}", &[]), hash(spec, &[]));
    assert_ne!(hash(spec, &[("image", "v2")]), hash(spec, &[]));
}

#[test]
fn a_provider_gets_the_defaults_of_its_kind() {
    for (provider, parts) in [
        (
            COMMANDS,
            json!({
                "backend/commands/create": ["c", "-q"], "settle": "2m", "timeout": "5m", "deduplicates": false,
                "retry/attempts": 3, "retry/backoff": "2s", "folder": "",
            }),
        ),
        (
            &format!("{COMMANDS}, settle: 0s, retry: 5, deduplicates: true"),
            json!({
                "settle": "0s", "retry/attempts": 5, "retry/backoff": "2s", "deduplicates": true,
            }),
        ),
        ("process: ./serve", json!({"backend/process/grace": "10s", "settle": "0s", "deduplicates": true})),
        (
            "process: {run: [serve], grace: 1s}",
            json!({"backend/process": {"command": ["serve"], "grace": "1s"}}),
        ),
        (
            HAPROXY,
            json!({"backend/haproxy/options": "check inter 500ms rise 2 fall 2", "deduplicates": true}),
        ),
        ("infrakit: acl/rule", json!({"backend/infrakit/plugin": "acl/rule", "settle": "2m"})),
        ("infrakit: {plugin: acl}", json!({"backend/infrakit/plugin": "acl"})),
    ] {
        let json = stored(&[(MAIN, &sync(&format!("target: {{{provider}}}")))], &[]);
        assert_parts(&json, "/body/sync/target", &parts);
    }
}

#[test]
fn a_named_provider_keeps_its_folder() {
    let main = workflow("[{use: web/web.yaml}]");
    let web = group("size: 1, provider: cloud", "");
    let cloud = format!("kind: provider\nname: cloud\n{COMMANDS}");
    let json = stored(&[(MAIN, &main), ("ops/web/web.yaml", &web), ("with/cloud.yaml", &cloud)], &[]);
    let base = "/body/workflow/steps/0/task/action/use";
    assert_parts(
        &json,
        base,
        &json!({"folder": "web", "definition/body/group/provider/folder": "../../with"}),
    );
}

#[test]
fn a_sync_gets_its_defaults() {
    for (rest, parts) in [
        (
            "",
            json!({
                "name": "dns", "members/group": "web", "key": "id", "entry_key": "id", "spec/jinja": {}, "every": "5s",
                "brakes": {"min_members": 1, "max_removals": {"percent": 25}, "per": "10m"}, "max_parallel": 4, "labels": {},
                "keep_on_key_error": false, "hold_on_entry_key_error": false, "destroy_on_terminate": false,
            }),
        ),
        (&format!("target: {{{HAPROXY}}}"), json!({"spec/jinja": {"address": "{{ member.address }}"}})),
        (
            "\nmembers: []\nbrakes: {min_members: 0}",
            json!({"members/list": [], "brakes/min_members": 0, "brakes/per": "10m"}),
        ),
        (
            "key: '{{ member.ip }}'\nentry_key: '{{ entry.value }}'\non_key_error: keep\non_entry_key_error: hold",
            json!({
                "key/jinja": "{{ member.ip }}", "entry_key/jinja": "{{ entry.value }}",
                "keep_on_key_error": true, "hold_on_entry_key_error": true,
            }),
        ),
    ] {
        assert_parts(&stored(&[(MAIN, &sync(rest))], &[]), "/body/sync", &parts);
    }
}

#[test]
fn a_withdrawal_is_a_hold_that_returns_the_member() {
    let text = "kind: rolling-update\nmembers: {group: web}\neach: [{withdraw: lb/web}]";
    let parts = json!({
        "members/group": "web", "each/0/task/timeout": null, "each/0/task/action/use/definition/name": "lb-web",
        "each/0/task/action/use/definition/body/withdrawal": {"sync": "lb/web", "is_return": false},
        "each/0/release/action/use/definition/body/withdrawal": {"sync": "lb/web", "is_return": true},
    });
    assert_parts(&stored(&[(MAIN, text)], &[]), "/body/in_place", &parts);
}

#[test]
fn a_parent_has_the_secrets_of_a_drain() {
    let drain = "size: 1, drain: [{use: {kind: workflow, secrets: KEY, steps: [{run: x}]}}]";
    let text = format!("{}---\n{}---\n{}", workflow("[{use: web}, {use: dns}]"), group(drain, ""), sync(""));
    assert_eq!(stored(&[(MAIN, &text)], &[])["secrets"], json!(["TOKEN", "KEY"]));
}

#[test]
fn a_faulty_document() {
    let target = |provider: &str| sync(&format!("target: {{{provider}}}"));
    for (text, message, suggestion) in [
        ("§kind: rolling-update".to_owned(), "no fleet", "members, group"),
        (group("size: 1", "members: §[a]"), "both `group` and `members`", "keep one"),
        (group("size: 1", "each: §[{run: x}]"), "`each` means nothing", "`drain`"),
        (group("size: 1", "last: §member.a"), "`last` means nothing", "remove"),
        (group("size: 1", "budget: {one_at_a_time: §zone}"), "`one_at_a_time` means nothing", "remove"),
        (group("size: 1", "budget: {max_surge: §0%}"), "could ever be updated", "`1` or more"),
        (group("size: 1, logical_ids: §[a]", ""), "both `size` and `logical_ids`", "keep one"),
        (group("logical_ids: [a, §a]", ""), "duplicate logical id", "once"),
        (group("logical_ids: [a]", "budget: {max_surge: §1}"), "cannot surge", "max_unavailable"),
        (group("size: 1, skip_drain: §true", ""), "no `drain`", "remove"),
        (group("size: 1, drain: {§destroy: {run: x}}", ""), "reserved", "another name"),
        (group("size: 1, spec: {a: §'{{ member.id }}'}", ""), "is filled in when", "only params"),
        (group("size: 1, provider: §cloud", ""), "no provider named", "kind: provider"),
        (
            group("size: 1, provider: §clod", "---\nkind: provider\nname: cloud"),
            "no provider named",
            "`cloud`",
        ),
        (group("size: 1, provider: {haproxy: §{socket: s, backend: b}}", ""), "no instances", "`target`"),
        (update("budget: {max_surge: §1}"), "only a `group`", "remove"),
        (update("every: §5s"), "only a `group`", "remove"),
        (update("each: [{withdraw: lb, release: §x}]"), "releases itself", "remove"),
        (update("each: [{withdraw: lb, retry: §2}]"), "its own rules", "remove"),
        (update(&format!("each: [{{withdraw: dns}}]\n---\n§{}", sync(""))), "nothing uses", "by itself"),
        (workflow("[{withdraw: §lb}]"), "no member", "`each`"),
        (format!("kind: §provider\nname: a\n{COMMANDS}"), "not a definition", "--with"),
        (target("process: x, settle: §1s"), "never lags", "remove"),
        (target("infrakit: x, deduplicates: §true"), "`commands`", "remove"),
        (target("name: §a, process: x"), "only a separate provider document", "remove"),
        (target("process: §'serve {{ params.port }}'"), "never a template", "$PARAM_PORT"),
        (target("haproxy: {socket: s, backend: b, options: §'check; help'}"), "would end", "one line"),
        (sync(&format!("\nmembers: [a]\ntarget: §{{{HAPROXY}}}")), "`address`", "spec"),
        (
            sync(&format!("\ntarget: {{{HAPROXY}}}\nspec: §{{address: a, weight: 3}}")),
            "nothing else",
            "`options`",
        ),
        (sync("on_failure: §fail"), "retries each entry by itself", "remove"),
        (sync("key: §member.id"), "the same key", "{{ member.id }}"),
        (sync("key: §'{{ entry.id }}'"), "no `entry`", "entry_key"),
        (sync("entry_key: §'{{ member.id }}'"), "no `member`", "`entry`"),
        (sync("secrets: A\nspec: §{a: '{{ secrets.A }}'}"), "stored with the run", "variables"),
        (sync("brakes: {max_removals: §0}"), "at least 1", "`1` or more"),
        (sync("\nmembers: {group: web, id: §name}"), "already have ids", "remove"),
    ] {
        assert_refused(&[(MAIN, &text)], &[], message, suggestion);
    }
}
