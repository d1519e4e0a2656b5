//! What someone who knows Ansible gets wrong, and what they are told.

use crate::harness::*;

#[test]
fn validate_reports_every_error_with_the_equivalent_of_each_of_ansibles_words() {
    let bed = Bed::with(
        "
        kind: rolling-update
        hosts: web
        serial: 2
        become: true
        fleet: [etcd, kafka]
        ssh: {user: deploy}
        tasks:
          - {name: stop, shell: systemctl stop nginx}
          - {ssh: 'true', when: member.os == 'debian'}
          - {sleep: soon}
          - {run: echo, env: {A: '{{ steps.stop.stdout }}'}}
        ",
    );
    let said = bed.exits(2, "validate job.yaml");
    let hints = [
        "`members: {file: INVENTORY, limit: PATTERN}`",
        "`budget: {max_unavailable: N}`",
        "`sudo: true`",
        "this field takes only one value",
        "did you mean `each`?",
        "`ssh:` to run it on the member",
        "`only_if:` for a command",
        "`soon`",
    ];
    hints.iter().for_each(|hint| _ = said.says(hint));
    assert_eq!(said.stderr.matches("job.yaml:").count(), 2 * hints.len(), "{said}");
}

#[test]
fn a_playbook_and_sudo_in_front_of_a_script_are_named() {
    let bed = Bed::with("- hosts: web\n  tasks: [{ping: }]");
    bed.exits(2, "validate job.yaml").says("this is an Ansible playbook");
    bed.write(
        "job.yaml",
        "kind: rolling-update\nparams: {version: 2}\nmembers: [a]\neach: [{ssh: sudo ./install.sh}]",
    );
    bed.ok("validate job.yaml").says("`sudo: true` keeps them");
}

#[test]
fn what_would_disrupt_or_be_ignored_is_refused() {
    for (fields, cause) in [
        ("prepare: [{reboot: true}]\neach: [{run: x}]", "may take its member out of service"),
        ("prepare: [{run: x, release: y}]\neach: [{run: x}]", "takes a hold"),
        ("prepare: [{run: x}]\nhealth: {run: x}", "without `each`, no member is taken"),
        ("only_if: test -e x\neach: [{run: x}]", "does not say where it runs"),
        ("sudo: true\neach: [{run: x}]", "no step or gate goes over ssh"),
        ("each: [{run: x, sudo: true}]", "nothing in this step goes over ssh"),
        ("max_parallel: 3\neach: [{run: x}]", "`budget.max_unavailable` says"),
        ("each: [{ssh: 'echo {{ inventory_hostname }}'}]", "write \"$MEMBER_ID\""),
        ("each: [{copy: {from: a.conf.j2, to: a.conf}}]", "write `template: a.conf.j2`"),
        ("each: [{copy: {content: x, to: y, mode: rw}}]", "is not a mode"),
    ] {
        Bed::with(&format!("kind: rolling-update\nmembers: [a]\n{fields}"))
            .exits(2, "validate job.yaml")
            .says(cause);
    }
}
