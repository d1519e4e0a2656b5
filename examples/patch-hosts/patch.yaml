# Patches and reboots the hosts of a spreadsheet, rack by rack, behind HAProxy. See docs/guides/patch-hosts.md.
kind: rolling-update
members: {file: hosts.csv}
ssh: {host: "{{ member.ip_address }}", config: .lab/ssh_config}
sudo: true
budget: {max_unavailable: 25%, canary: 1, one_at_a_time: rack}
only_if: {ssh: apt-get -qq --error-on=any update; apt-get -s dist-upgrade | grep ^Inst}
prepare: [{name: download, ssh: apt-get -y -d dist-upgrade}]
each:
  - {name: drain, run: ./lb drain "$MEMBER_ID", release: ./lb ready "$MEMBER_ID", timeout: 2m, on_unknown: repeat}
  - {name: upgrade, ssh: apt-get -y -o DPkg::Lock::Timeout=600 dist-upgrade}
  - {name: reboot, reboot: true, only_if: cat /run/reboot-required, timeout: 15m}
health: {http: "http://{{ member.ip_address }}:8180/healthz"}
