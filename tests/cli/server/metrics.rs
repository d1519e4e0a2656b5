//! `/metrics`, as a scraper reads it.

use super::*;
use crate::harness::*;

/// The value of one series, such as `runs{state="waiting"}`.
fn value(api: &Api, series: &str) -> Option<f64> {
    let answer = api.get("/metrics");
    assert!(answer.status == 200 && answer.head.contains("application/openmetrics-text"), "{}", answer.head);
    assert!(answer.body.ends_with("# EOF\n"));
    answer.body.lines().find_map(|line| line.strip_prefix(&format!("rollbook_{series} "))?.parse().ok())
}

#[track_caller]
fn await_value(api: &Api, series: &str, expected: f64) {
    until(&format!("{series} to be {expected}"), || value(api, series) == Some(expected));
}

#[test]
fn runs_members_and_latencies_follow_a_rollout() {
    let bed = Bed::roll("name: 'a \"b\"'\nmembers: [a, b, c]");
    let server = bed.serve("");
    let api = server.api();
    assert_eq!(value(&api, r#"runs_ended_total{state="succeeded"}"#), Some(0.0));
    assert_eq!(value(&api, r#"aws_throttled_calls_total{service="ec2"}"#), Some(0.0));
    bed.spoil("patch b");
    bed.exits(3, &server.remote("run job.yaml --id r"));
    assert_eq!(value(&api, r#"runs{state="waiting"}"#), Some(1.0));
    for state in ["succeeded", "failed", "pending"] {
        assert_eq!(
            value(&api, &format!(r#"members{{name="a \"b\"",state="{state}"}}"#)),
            Some(1.0),
            "{state}"
        );
    }

    bed.mend("patch b");
    bed.ok("retry r");
    await_value(&api, r#"runs_ended_total{state="succeeded"}"#, 1.0);
    assert_eq!(value(&api, r#"runs{state="waiting"}"#), Some(0.0));
    assert_eq!(value(&api, r#"members{name="a \"b\"",state="failed"}"#), None);
    assert_eq!(value(&api, "step_seconds_count"), Some(bed.events("r", "step_started").len() as f64));
    assert!(
        value(&api, "commit_seconds_count").unwrap() > 10.0
            && value(&api, "commit_seconds_sum").unwrap() > 0.0
    );

    api.post("runs", &proposal("asleep", SLEEP)).is(201);
    await_value(&api, r#"runs{state="running"}"#, 1.0);
}

#[test]
fn the_age_of_a_syncs_last_good_round_grows_only_while_it_fails() {
    let bed = Bed::with(&sync(serde_json::json!({})));
    bed.write("source", "echo a");
    bed.set_clock("2030-01-01T00:00:00Z");
    let server = bed.serve("");
    let age = || value(&server.api(), r#"sync_good_round_age_seconds{name="job"}"#);
    bed.ok(&server.remote("submit job.yaml"));
    bed.await_status("job", "a member in step", |status| status["progress"]["done"] == 1);

    bed.write("source", "exit 1");
    bed.await_status("job", "the source to fail", |status| status.mentions("degraded"));
    bed.set_clock("2030-01-01T05:00:00Z");
    assert!(age().unwrap() > 4.0 * 3600.0);
    bed.write("source", "echo a");
    until("a good round", || age().unwrap() < 3600.0);
    // Looks that write nothing count too.
    bed.set_clock("2030-01-01T10:00:00Z");
    until("a quiet good round", || age().unwrap() < 3600.0);

    bed.ok("cancel job");
    until("the series to go", || age().is_none());
}

#[test]
#[ignore = "needs moto"]
fn each_request_that_aws_throttles_is_counted_for_its_service() {
    let cloud = crate::aws::Cloud::new();
    cloud.launch("web");
    cloud.write_roll("job.yaml", "members: {ec2: {tags: {role: web}}}");
    cloud.aws.inject(Mishap::Throttle, "ec2:DescribeInstances", 0, 2);
    let server = cloud.serve("");
    cloud.ok(&server.remote("run job.yaml"));
    for (service, count) in [("ec2", 2.0), ("sts", 0.0)] {
        let series = format!(r#"aws_throttled_calls_total{{service="{service}"}}"#);
        assert_eq!(value(&server.api(), &series), Some(count));
    }
}
