# Deploys a version to each host, and rolls all of them back if one does not come up.
kind: rolling-update
params: {version: null}               # give it with --set version=1.2.3
members: {file: inventory.ini}        # an Ansible inventory; add `limit: web` for a part of it
sudo: true
budget: {max_unavailable: 1, canary: 1}
on_failure: rollback
# A host that has this version is left alone.
only_if: {ssh: test "$(readlink /opt/app/current)" != "$PARAM_VERSION"}
# Every host has the release before the first is taken.
prepare:
  - name: download
    ssh: |
      mkdir -p "/opt/app/$PARAM_VERSION" && cd "/opt/app/$PARAM_VERSION"
      curl -fsS "https://releases.example.com/app-$PARAM_VERSION.tar.gz" | tar -xz
each:
  # To take the host out of service first, and put it back once it is healthy:
  # - {name: drain, run: ./lb out "$MEMBER_ID", release: ./lb in "$MEMBER_ID"}
  - {name: before, ssh: readlink /opt/app/current}
  - name: switch
    env: {BEFORE: "{{ steps.before.stdout }}"}
    ssh: ln -sfn "$PARAM_VERSION" /opt/app/current; systemctl restart app
    undo: {ssh: ln -sfn "$BEFORE" /opt/app/current; systemctl restart app, after_failure: true}
health: {ssh: "curl -fsS http://localhost:8080/healthz", duration: 10s}
