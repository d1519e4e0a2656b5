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

const RUNBOOK: &str = r#"
    kind: rolling-update
    name: "web-{{ params.env }}"
    files: []
    params:
      env: {choices: [staging, prod], default: staging}
      version: {description: The release to install, pattern: '[0-9.]+'}
    members: [a, b]
    around: [{approve: {question: "Deploy {{ params.version }}?", count: 2, not_submitter: true}}]
    each: [{name: install, run: act install "$PARAM_VERSION"}]
    "#;

/// Plays a scenario against a server on this bed. A line that the scenario prints is an order for that server.
pub fn play(bed: &Bed, scenario: &str) {
    bed.write("runbooks/deploy.yaml", RUNBOOK);
    let tokens =
        ["read", "run", "operate", "submit"].map(|role| (role, format!("the-token-that-may-{role}")));
    bed.write(
        "tokens",
        &tokens.each_ref().map(|(role, token)| format!("may-{role} {role} {token}\n")).concat(),
    );
    let tokens: Map<String, Value> =
        tokens.into_iter().map(|(role, token)| (role.into(), token.into())).collect();
    fs::set_permissions(bed.path("tokens"), fs::Permissions::from_mode(0o600)).unwrap();
    let mut server = bed.serve("--tokens tokens --runbooks runbooks");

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
            "suspend" => server.process().signal(Signal::STOP),
            "continue" => server.process().signal(Signal::CONT),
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
            play(&Bed::new(), stringify!($name));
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
    a_brake_names_and_marks_every_member_whose_entry_would_go,
    a_member_that_someone_else_has_retried_is_not_skipped,
    a_member_that_has_failed_in_one_rollout_is_not_skipped_while_it_runs_in_another,
    the_room_of_a_budget_counts_its_limits_for_each_field,
    only_the_role_submit_can_end_a_standing_budget,
    a_rollback_that_is_cancelled_shows_who_is_still_changed,
    retry_all_is_for_the_failures_that_it_has_listed,
    the_cancel_of_a_sync_says_whether_its_entries_go,
    a_rollback_asks_again_if_the_run_has_gone_on_since_its_list_was_read,
    a_plan_tells_of_a_supersede_and_the_next_form_is_clean,
    a_submission_whose_answer_is_slow_makes_one_run_after_a_reload_or_a_look_elsewhere,
    a_second_schedule_without_a_name_replaces_the_first_only_once_confirmed,
    an_attached_file_is_read_or_refused_as_on_the_command_line,
    a_plan_goes_when_the_form_is_edited,
    signing_out_leaves_no_token_and_no_draft_in_any_tab,
    details_give_each_step_of_a_member_its_own_state,
    a_link_is_followed_although_the_view_that_it_leaves_draws_once_more,
    a_run_with_failed_members_does_not_read_as_a_full_success,
    a_failed_step_leads_to_its_failures,
    a_schedule_shows_its_times_and_how_its_runs_have_ended,
    the_instances_of_a_group_have_versions_events_and_a_cell_while_they_are_new,
    a_wait_keeps_its_age_across_a_restart,
    a_server_that_hangs_is_noticed_within_seconds,
    an_old_run_is_found_by_its_id_and_links_keep_the_filters,
    an_error_names_the_fields_of_the_form_and_its_line_is_scrolled_to,
    members_show_who_has_them_out_and_a_freeze_shows_on_every_view,
    ten_thousand_members_are_listed_a_page_at_a_time,
    a_guard_is_plotted_over_the_waves_with_its_threshold_and_its_trip,
    a_runbook_is_planned_and_started_by_keyboard_and_two_others_approve_it,
}
