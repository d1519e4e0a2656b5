//! The web page: its files, and the scenarios of `tests/browser/`, played in headless Chromium.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::{Map, Value};

use crate::harness::*;

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn every_file_of_the_page_is_served_without_a_token_under_a_strict_policy() {
    let bed = Bed::new();
    let server = bed.serve("");
    let (stranger, folder) = (server.api().bearing(""), Path::new(CHECKOUT).join("src/server/page"));
    for file in files_under(&folder) {
        let path = format!("/page/{}", file.strip_prefix(&folder).unwrap().display());
        let (path, media_type) = match file.extension().unwrap().to_str().unwrap() {
            "html" => ("/", "text/html"),
            "js" => (&*path, "text/javascript"),
            "css" => (&*path, "text/css"),
            "svg" => (&*path, "image/svg+xml"),
            _ => {
                assert_eq!(stranger.get(&path).status, 404, "{path}");
                continue;
            }
        };
        let answer = stranger.get(path);
        assert!(answer.body == fs::read_to_string(&file).unwrap(), "{path} is not served as it is");
        for words in [media_type, "default-src 'none'", "frame-ancestors 'none'", "trusted-types 'none'"] {
            assert!(answer.head.contains(words), "{path} lacks `{words}`: {}", answer.head);
        }
    }
}

/// Plays a scenario against a server of its own. A line that the scenario prints is an order for that server.
fn play(scenario: &str) {
    let bed = Bed::new();
    let tokens = ["read", "operate", "submit"].map(|role| (role, format!("the-token-that-may-{role}")));
    bed.write(
        "tokens",
        &tokens.each_ref().map(|(role, token)| format!("may-{role} {role} {token}\n")).concat(),
    );
    let tokens: Map<String, Value> =
        tokens.into_iter().map(|(role, token)| (role.into(), token.into())).collect();
    fs::set_permissions(bed.path("tokens"), fs::Permissions::from_mode(0o600)).unwrap();
    let mut server = bed.serve("--tokens tokens");

    let mut browser = Command::new(format!("{CHECKOUT}/target/browser/bin/python"))
        .args(["-B", &format!("{CHECKOUT}/tests/browser/main.py"), scenario])
        .env("BED", bed.path(""))
        .env("SERVER_URL", &server.url)
        .env("TOKENS", Value::Object(tokens).to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(fs::File::create(bed.path("browser.log")).unwrap())
        .spawn()
        .expect("tests/with-servers installs Playwright in target/browser");
    for order in BufReader::new(browser.stdout.take().unwrap()).lines() {
        match order.unwrap().as_str() {
            "kill" => server.kill(),
            "restart" => server.restart(),
            other => panic!("`{other}` is no order"),
        }
        writeln!(browser.stdin.as_ref().unwrap(), "done").unwrap();
    }
    assert!(browser.wait().unwrap().success(), "{}", bed.read("browser.log"));
}

macro_rules! scenarios {
    ($($name:ident,)*) => {$(
        #[test]
        #[ignore = "needs Chromium and Playwright"]
        fn $name() {
            play(stringify!($name));
        }
    )*};
}

scenarios! {
    a_rollout_is_submitted_watched_and_approved_across_a_kill_of_the_server,
    failures_are_retried_and_skipped_and_a_hold_is_released,
    a_run_is_paused_resumed_cancelled_and_rolled_back_only_once_confirmed,
    an_answer_to_a_wait_that_has_gone_is_refused_and_misses_the_next,
    a_wrong_token_is_asked_for_again_and_a_reader_can_only_look,
    a_faulty_definition_is_pointed_at_and_a_lost_reply_makes_no_second_run,
    the_keyboard_alone_opens_a_run_reads_a_member_and_approves,
    runs_that_wait_for_a_person_come_first_and_filters_narrow_the_list,
    the_slider_shows_the_run_as_it_stood_at_an_event,
    steps_are_drawn_after_those_that_they_need,
    markup_in_names_questions_output_and_reasons_stays_text,
    ten_thousand_members_are_drawn_once_and_read_far_less_often_than_they_change,
    a_sync_shows_its_brake_and_takes_an_approval,
}
