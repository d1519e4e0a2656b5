# A workflow: mutes alerts, migrates, asks a person, then rolls the fleet. Alerts are unmuted however it ends.
kind: workflow
name: release
params: {version: 3}
on_failure: rollback
steps:
  quiet:
    run: ./fleet announce "alerts are muted"
    release: ./fleet announce "alerts are back on"
  migrate:
    needs: [quiet]
    run: ./fleet announce "the schema is at $PARAM_VERSION"
    undo: ./fleet announce "the schema is as it was"
    retry: {attempts: 3, backoff: 2s}
  gate:
    needs: [migrate]
    if: params.version != "broken"
    approve: Are the dashboards clean?
  web:
    needs: [gate]
    use: quickstart.yaml
    params: {version: "{{ params.version }}"}
