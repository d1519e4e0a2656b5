# Members from a spreadsheet, one zone at a time, with the primary last and alerts muted throughout.
kind: rolling-update
members: {file: hosts.csv}
last: member.role == "primary"
budget: {max_unavailable: 2, one_at_a_time: zone}
around:
  - name: quiet
    run: ./fleet announce "alerts are muted"
    release: ./fleet announce "alerts are back on"
each:
  - name: upgrade
    run: ./fleet install "$MEMBER_ID" 2
    undo: ./fleet revert "$MEMBER_ID"
health: {run: ./fleet healthy "$MEMBER_ID", timeout: 20s}
