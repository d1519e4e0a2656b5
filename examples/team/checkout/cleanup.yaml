# A definition that is no runbook. It brings its script along, so the server needs no checkout.
kind: rolling-update
files: [scripts/]
members: [web-1, web-2, web-3]
around:
  - approve: {question: "Delete the previous versions?", count: 2, not_submitter: true}
each:
  - run: scripts/delete-previous
