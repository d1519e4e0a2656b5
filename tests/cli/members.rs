//! Where members come from, and what happens when the list changes under a run.

use crate::harness::*;

#[test]
fn every_format_gives_the_same_members_from_a_file_or_a_command() {
    for (file, content) in [
        ("hosts.csv", "Host Name;IP Address\r\na;10.0.0.1\r\nb;10.0.0.2\r\n"),
        ("hosts.json", r#"[{"name": "a", "IPAddress": "10.0.0.1"}, {"name": "b", "IPAddress": "10.0.0.2"}]"#),
        (
            "hosts.jsonl",
            "{\"id\": \"a\", \"ip_address\": \"10.0.0.1\"}\n{\"id\": \"b\", \"ip_address\": \"10.0.0.2\"}\n",
        ),
        ("hosts.yaml", "- {host: a, ip_address: 10.0.0.1}\n- {host: b, ip_address: 10.0.0.2}\n"),
        ("hosts.ini", "[web]\na ip_address=10.0.0.1\nb ip_address=10.0.0.2\n"),
    ] {
        for source in [format!("file: {file}"), format!("run: cat {file}")] {
            let bed = Bed::with(&format!(
                "kind: rolling-update\nmembers: {{{source}}}\neach: [{{run: act $MEMBER_IP_ADDRESS}}]"
            ));
            bed.write(file, content);
            bed.ok("run job.yaml");
            bed.saw("10.0.0.1 a, 10.0.0.2 b");
        }
    }
}

#[test]
fn odd_names_stay_text_in_commands_and_in_offered_fixes() {
    let odd = "a b; $(touch x)";
    let bed = Bed::roll(
        "members: ['a b; $(touch x)', '-oProxyCommand=x']\nbudget: {max_unavailable: 2, max_failures: 2}",
    );
    bed.spoil(&format!("patch {odd}"));
    bed.spoil("patch -oProxyCommand=x");
    bed.exits(5, "run job.yaml");
    bed.status("job")["holds"].as_array().unwrap().iter().for_each(|hold| bed.follow_fix(hold));
    bed.exits(5, "resume job");
    for name in [odd, "-oProxyCommand=x"] {
        assert_eq!(bed.ledger().acts(name), "drain patch enable");
    }
    assert!(!bed.path("x").exists());
}

#[test]
fn only_and_exclude_narrow_the_roll_and_its_budget_is_still_that_of_the_whole_list() {
    for members in ["[a, b, c, d]", "{run: printf '%s\\n' a b c d}"] {
        for options in ["--only b,d", "--exclude a --exclude c"] {
            let bed = Bed::roll(&format!("members: {members}\nbudget: {{max_unavailable: 50%}}"));
            bed.touch("a.down");
            assert_eq!(bed.json(&format!("plan job.yaml {options}"))["rollouts"][0]["max_unavailable"], 2);
            bed.ok(&format!("run job.yaml {options}"));
            assert!(["b d", "d b"].contains(&&*bed.ledger().members("patch")));
        }
    }
}

#[test]
fn a_percentage_also_limits_how_many_of_a_selection_are_updated_at_once() {
    for budget in ["max_unavailable: 25%", "min_available: 75%"] {
        let bed = Bed::roll(&format!("members: {{run: seq 20}}\nbudget: {{{budget}}}"));
        let plan = bed.json("plan job.yaml --only 1,2,3,4,5");
        assert_eq!(plan["rollouts"][0]["max_unavailable"], 5);
        assert_eq!(plan["rollouts"][0]["max_unavailable_selected"], 1);
        bed.ok("plan job.yaml --only 1,2,3,4,5").says("of the selected members, 1 may be out at once");
        bed.ok("run job.yaml --only 1,2,3,4,5");
        assert_eq!(bed.ledger().members("patch"), "1 2 3 4 5");
        assert_eq!(bed.ledger().peak("drain", "enable"), 1, "{budget}");
    }
}

#[test]
fn a_selected_member_that_is_down_uses_up_the_percentage_of_the_selection() {
    let bed = Bed::with(
        "kind: rolling-update\nmembers: {run: seq 20}\nbudget: {max_unavailable: 25%}\n\
         each: [{run: 'act patch; [ $MEMBER_ID != 2 ] || touch 1.down'}]\n\
         health: {run: 'test ! -e $MEMBER_ID.down', interval: 50ms}",
    );
    bed.touch("9.down");
    bed.exits(3, "run job.yaml --only 1,2,3")
        .says("the budget of 1 for the selected members")
        .omits("9 is down");
    bed.saw("patch 1, patch 2");
    bed.remove("1.down");
    bed.ok("resume job");
    assert_eq!(bed.ledger().members("patch"), "1 2 3");
}

#[test]
fn the_percentage_of_a_selection_shrinks_when_selected_members_leave_the_list() {
    let bed = Bed::roll(
        "members: {run: cat hosts}\nbudget: {max_unavailable: 50%, canary: 1, approve_after_canary: true}",
    );
    bed.write("hosts", "a\nb\nc\nd\ne\nf\ns\nt\nu\nv\nw\nx\ny\nz\n");
    bed.exits(3, "run job.yaml --only a,b,c,d,e,f");
    bed.write("hosts", "a\nb\nc\ns\nt\nu\nv\nw\nx\ny\nz\n");
    bed.ok("approve job");
    bed.exits(5, "resume job");
    assert_eq!(bed.ledger().members("patch"), "a b c");
    assert_eq!(bed.ledger().peak("drain", "enable"), 1);
}

#[test]
fn a_run_says_that_it_has_created_its_store() {
    let bed = Bed::roll("members: [a]");
    bed.ok("run job.yaml --store mistyped").says("there was no store in");
    bed.ok("run job.yaml --store mistyped").omits("there was no store in");
}

#[test]
fn a_misspelt_exclusion_changes_nobody() {
    let bed = Bed::roll("members: [web-1, primary]");
    bed.exits(2, "run job.yaml --exclude primray").says("primray");
    bed.write_roll("listed.yaml", "members: {run: echo primary}\non_failure: fail");
    bed.exits(1, "run listed.yaml --exclude primray").says("primray");
    bed.saw("");
}

#[test]
fn last_follows_a_failover_during_the_roll() {
    let bed = Bed::roll("members: {run: cat hosts.csv}\nlast: member.role == 'primary'");
    bed.write("hosts.csv", "id,role\na,primary\nb,replica\nc,replica\nd,replica\n");
    let engine = bed.spawn_until("run job.yaml", "patch b");
    bed.write("hosts.csv", "id,role\na,replica\nb,replica\nc,primary\nd,replica\n");
    bed.unstall("patch b");
    engine.exits(0);
    assert_eq!(bed.ledger().members("patch"), "b a d c");
}

#[test]
fn last_waits_for_the_others_though_the_budget_has_room() {
    let bed = Bed::roll("members: [a, b, c]\nlast: member.id == 'a'\nbudget: {max_unavailable: 3}");
    bed.ok("run job.yaml");
    ["enable b", "enable c"].iter().for_each(|line| bed.ledger().assert_order(line, "drain a"));
}

/// A roll of a, b and c from a command, killed while it patches a.
fn interrupted() -> Bed {
    let bed = Bed::roll("members: {run: cat members}");
    bed.write("members", "a\nb\nc\n");
    bed.spawn_until("run job.yaml", "patch a").kill();
    bed.unstall("patch a");
    bed
}

#[test]
fn a_later_listing_skips_who_has_gone_and_adds_nobody() {
    let bed = interrupted();
    bed.write("members", "new\nc\n");
    bed.exits(5, "resume job");
    assert_eq!(bed.status("job").members(), "a succeeded, b skipped, c succeeded");
    assert_eq!(bed.ledger().members("enable"), "a c");
}

#[test]
fn a_later_listing_that_is_empty_or_cut_off_skips_nobody() {
    for listing in ["", r#"["a", "b""#] {
        let bed = interrupted();
        bed.write("members", listing);
        bed.exits(3, "resume job");
        assert_eq!(bed.status("job").members(), "a succeeded, b pending, c pending");
        bed.write("members", "a\nb\nc\n");
        bed.ok("retry job");
        bed.ok("resume job");
        assert_eq!(bed.ledger().members("patch"), "a b c");
    }
}

#[test]
fn a_first_listing_that_fails_or_is_empty_starts_nothing() {
    for command in ["echo a; exit 1", "true", "echo '<html>Sign in</html>'"] {
        let bed = Bed::roll(&format!("members:\n  run: {command}\non_failure: fail"));
        bed.exits(1, "run job.yaml");
        bed.saw("");
    }
}

#[test]
fn a_removed_member_keeps_its_slot_until_a_person_confirms() {
    let bed = Bed::roll("members: {run: cat members}");
    bed.write("members", "a\nb\n");
    let engine = bed.spawn_until("run job.yaml --wait", "patch a");
    bed.write("members", "b\n");
    let status = bed.status("job");
    assert_eq!((text(&status["members"][0]["step"]), status.holds().as_str()), ("patch", "drain a"));
    assert!(time(&status["members"][0]["since"]) >= time(&status["created"]));
    bed.spoil("patch a");
    bed.unstall("patch a");
    assert_eq!(bed.await_state("job", "waiting")["waits"][0]["member"], "a");
    bed.saw("drain a, patch a");
    bed.ok("skip job --member a");
    engine.exits(5);
    bed.saw("drain a, patch a, drain b, patch b, enable b");
}

#[test]
fn a_member_that_hangs_can_be_skipped_while_it_is_under_way() {
    let bed = Bed::roll("members: [a, b]");
    let engine = bed.spawn_until("run job.yaml", "patch a");
    bed.ok("skip job --member a");
    engine.exits(5);
    bed.saw("drain a, patch a, drain b, patch b, enable b");
    bed.await_no_process();
}

#[test]
fn each_member_reads_its_own_outputs_and_those_of_around() {
    let bed = Bed::with(
        r#"
        kind: rolling-update
        members: [{id: a, old: yes}, {id: b, old: no}, {id: c, old: yes}]
        around: [{name: ticket, run: echo T-1}]
        each:
          - {name: look, run: echo "seen-$MEMBER_ID"}
          - {if: member.old, run: act $WORDS, env: {WORDS: "{{ steps.ticket.stdout }} {{ steps.look.stdout }}"}}
        "#,
    );
    bed.ok("run job.yaml");
    bed.saw("T-1 seen-a a, T-1 seen-c c");
}

#[test]
fn the_id_can_come_from_any_field() {
    let bed = Bed::with(
        "kind: rolling-update\nmembers: {file: hosts.csv, id: serial}\neach: [{run: act $MEMBER_LISTED_ID}]",
    );
    bed.write("hosts.csv", "id,serial\n7,a\n");
    bed.ok("run job.yaml");
    bed.saw("7 a");
}

#[test]
fn a_member_that_leaves_the_listing_after_its_update_is_still_polled_and_rolled_back() {
    let bed = Bed::with(
        r#"
        kind: rolling-update
        members: {run: cat inventory}
        each: [{run: 'act patch; sed -i "/^$MEMBER_ID$/d" inventory', undo: act revert}]
        health: {run: 'test ! -e "$MEMBER_ID.down"'}
        budget: {canary: 1, approve_after_canary: true}
        "#,
    );
    bed.write("inventory", "a\nb\nc\n");
    bed.exits(3, "run job.yaml");
    bed.touch("a.down");
    bed.ok("approve job");
    bed.exits(3, "resume job").says("a is down");
    bed.remove("a.down");
    bed.ok("rollback job --yes");
    bed.exits(1, "resume job");
    bed.saw("patch a, revert a");
}

#[test]
fn a_retried_member_waits_for_the_zone_under_way() {
    let bed = Bed::roll(
        "
        members: [{id: a, zone: x}, {id: b, zone: y}]
        budget: {max_unavailable: 2, max_failures: 1, one_at_a_time: zone}
        ",
    );
    bed.spoil("patch a");
    let engine = bed.spawn_until("run job.yaml", "patch b");
    bed.mend("patch a");
    bed.ok("retry job --member a");
    bed.unstall("patch b");
    engine.exits(0);
    bed.saw("drain a, patch a, drain b, patch b, enable b, patch a, enable a");
}

#[test]
fn a_spreadsheets_titles_are_no_members_and_its_total_changes_nobody() {
    let sheet = "Fleet report;;\r\n;;\r\nHost Name;Cores;\r\na;2;\r\nb;4;\r\n";
    for (source, code) in [("file: hosts.csv", 2), ("run: cat hosts.csv", 3)] {
        let bed = Bed::roll(&format!("members: {{{source}}}"));
        bed.write("hosts.csv", &format!("{sheet}Total;6;\r\n"));
        bed.exits(code, "run job.yaml").says("looks like a total");
        bed.saw("");
        let bed = Bed::roll(&format!("members: {{{source}}}"));
        bed.write("hosts.csv", sheet);
        bed.ok("run job.yaml");
        assert_eq!(bed.ledger().members("patch"), "a b");
    }
}

#[test]
fn a_listings_unknown_heading_is_no_member_and_can_be_named() {
    let listing = r"run: printf 'Server\na\nb\n'";
    let bed = Bed::roll(&format!("members: {{{listing}}}"));
    bed.exits(3, "run job.yaml").says("looks like a heading").says("id: server");
    bed.saw("");
    let bed = Bed::roll(&format!("members: {{{listing}, id: server}}"));
    bed.ok("run job.yaml");
    assert_eq!(bed.ledger().members("patch"), "a b");
}

#[test]
fn a_sync_reads_a_file_as_a_rolling_update_does() {
    let bed = Bed::with(&sync(serde_json::json!({"members": {"run": null, "file": "hosts.ini"}})));
    bed.write("hosts.ini", "; the web tier\nweb1\nweb2\n");
    bed.ok("run job.yaml --once");
    assert_eq!(bed.records(), "web1 web2");
}
