# Upgrades six pretend servers, two at a time, after one canary. The ./fleet script beside this file plays the fleet.
kind: rolling-update
name: quickstart
params: {version: 2}
members: [web-1, web-2, web-3, web-4, web-5, web-6]
budget: {max_unavailable: 2, canary: 1}
each:
  - name: drain
    run: ./fleet drain "$MEMBER_ID"
    release: ./fleet enable "$MEMBER_ID"
  - name: upgrade
    run: ./fleet install "$MEMBER_ID" "$PARAM_VERSION"
    undo: ./fleet revert "$MEMBER_ID"
health: {run: ./fleet healthy "$MEMBER_ID", count: 2, interval: 500ms, timeout: 20s}
