# Patches Fedora, RHEL or Rocky hosts, one at a time, and reboots those that need it.
kind: rolling-update
members: {file: inventory.ini}        # an Ansible inventory; add `limit: web` for a part of it
sudo: true
budget: {max_unavailable: 1, canary: 1}
# A host with nothing to upgrade is left alone. dnf exits with 100 if it has something, and with 1 on an error.
only_if:
  ssh: |
    status=0; dnf -q --refresh check-update || status=$?
    case $status in 100) exit 0 ;; 0) exit 1 ;; *) exit 2 ;; esac
# Every host has its packages before the first is taken, so a bad mirror takes none down.
prepare:
  - {name: has-plugin, ssh: dnf needs-restarting --help >/dev/null}   # it is in dnf-plugins-core
  - {name: download, ssh: dnf -y --downloadonly upgrade}
each:
  # To take the host out of service first, and put it back once it is healthy:
  # - {name: drain, run: ./lb out "$MEMBER_ID", release: ./lb in "$MEMBER_ID"}
  - {name: upgrade, ssh: dnf -y upgrade}
  # This exits with 1 if the host needs a reboot.
  - {name: reboot, reboot: true, only_if: "! dnf -q needs-restarting -r"}
# A host that fails this counts as down. Make it a check of what the host is for.
health: {ssh: systemctl is-system-running}
