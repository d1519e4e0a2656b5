//! What to write in place of a field that another tool has, such as Ansible's `become`.

/// A field that only the map in question has, the words of other tools, and the advice.
#[rustfmt::skip]
const HINTS: &[(&str, &[&str], &str)] = &[
    // In a step.
    ("reboot", &["shell", "command", "cmd", "exec", "raw"], "write `ssh:` to run it on the member, or `run:` to run it on this host"),
    ("reboot", &["apt", "dnf", "yum", "package", "service", "systemd", "systemd_service", "file", "lineinfile", "user"], "there are no modules: write the command after `ssh:`, as `rollbook init` shows"),
    ("reboot", &["template"], "write `copy: {template: FILE, to: PATH}`"),
    ("reboot", &["loop", "with_items"], "write a loop in the shell text, or a step for each item"),
    ("reboot", &["notify"], "name this step, and give a later one `if: '\"changed \" in steps.NAME.stdout'` after a `copy`, or an `only_if`"),
    ("reboot", &["uri"], "did you mean `http`?"),
    ("reboot", &["wait_for", "wait_for_connection", "until"], "write `check: {tcp: HOST:PORT}`, or `check: {ssh: COMMAND}`"),
    ("reboot", &["pause"], "write `sleep: 30s`, or `approve: QUESTION`"),
    ("reboot", &["when", "condition"], "write `if:` for a condition on variables, or `only_if:` for a command"),
    ("reboot", &["register"], "give the step a `name`, and read `steps.NAME.stdout`"),
    ("reboot", &["delegate_to"], "write `host:`, or use `run:` for this host"),
    ("reboot", &["environment"], "did you mean `env`?"),
    ("reboot", &["ignore_errors"], "end the command with `|| true`, or let members fail with `budget: {max_failures: N}`"),
    ("needs", &["after", "depends", "depends_on", "dependsOn", "dependencies", "requires"], "did you mean `needs`?"),
    ("retry", &["retries"], "did you mean `retry`?"),
    ("undo", &["rollback", "rescue"], "did you mean `undo`?"),
    ("sudo", &["become", "become_user"], "write `sudo: true`, or `sudo: USER`"),
    // In a `copy`.
    ("content", &["src"], "did you mean `from`?"),
    ("content", &["dest"], "did you mean `to`?"),
    ("content", &["group"], "write `owner: USER:GROUP`"),
    // In a guard's `prometheus`, and in a guard.
    ("member_label", &["min", "max", "worse_than_rest", "warm_up", "interval", "failures"], "it goes one level up, beside `prometheus`"),
    ("no_data_timeout", &["member_label", "query", "url"], "it goes within `prometheus`"),
    // At the top of a document.
    ("members", &["hosts", "inventory"], "write `members: {file: INVENTORY, limit: PATTERN}`, or `members: [HOST, …]`"),
    ("max_parallel", &["hosts", "inventory"], "write `kind: rolling-update`, with `members: {file: INVENTORY}` and its steps in `each`"),
    ("each", &["serial"], "write `budget: {max_unavailable: N}`"),
    ("each", &["max_fail_percentage"], "write `budget: {max_failures: N%}`"),
    ("each", &["tasks", "steps"], "did you mean `each`?"),
    ("each", &["when"], "write `only_if: {ssh: COMMAND}`, or `where: CONDITION` under `members`"),
    ("each", &["limit", "where"], "it goes under `members`"),
    ("steps", &["tasks"], "did you mean `steps`?"),
    ("params", &["handlers"], "write them as the last steps, each with an `if` or an `only_if`"),
    ("params", &["vars"], "did you mean `params`?"),
    ("schedule", &["remote_user"], "write `ssh: {user: USER}`"),
    ("schedule", &["gather_facts"], "remove it: no facts are gathered"),
    // Anywhere that takes a command.
    ("ssh", &["shell", "command", "cmd", "exec"], "write `ssh:` to run it on the member, or `run:` to run it on this host"),
    ("run", &["shell", "command", "cmd", "exec", "script"], "did you mean `run`?"),
];

/// The advice for an unknown field, in a map that takes `fields`.
pub fn hint(unknown: &str, fields: &[&str]) -> Option<&'static str> {
    let word = unknown.trim_start_matches("ansible.builtin.");
    HINTS
        .iter()
        .find(|(marker, words, _)| fields.contains(marker) && words.contains(&word))
        .map(|(.., advice)| *advice)
}
