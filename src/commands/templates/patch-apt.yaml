# Patches Debian or Ubuntu hosts, one at a time, and reboots those that need it.
kind: rolling-update
members: {file: inventory.ini}        # an Ansible inventory; add `limit: web` for a part of it
sudo: true
budget: {max_unavailable: 1, canary: 1}
# A host with nothing to upgrade is left alone.
only_if: {ssh: apt-get -qq --error-on=any update; apt-get -s --with-new-pkgs upgrade | grep ^Inst}
# Every host has its packages before the first is taken, so a bad mirror takes none down.
prepare:
  - {name: download, ssh: apt-get -y -d --with-new-pkgs upgrade}
each:
  # To take the host out of service first, and put it back once it is healthy:
  # - {name: drain, run: ./lb out "$MEMBER_ID", release: ./lb in "$MEMBER_ID"}
  - name: upgrade
    ssh: apt-get -y --with-new-pkgs -o Dpkg::Options::=--force-confold upgrade
    env: {DEBIAN_FRONTEND: noninteractive}
  - {name: reboot, reboot: true, only_if: test -e /run/reboot-required}
# A host that fails this counts as down. Make it a check of what the host is for.
health: {ssh: systemctl is-system-running}
