# A runbook: the CI job chooses the version, and nothing else.
kind: rolling-update
files: [scripts/]
params:
  version: {description: The release to install, pattern: '[0-9]+\.[0-9]+'}
members: [web-1, web-2, web-3]
around:
  - name: sign-off
    approve: {question: "Deploy {{ params.version }}?", by: [ana, ben], not_submitter: true}
each:
  - name: install
    run: scripts/install "$PARAM_VERSION"
    undo: scripts/install --previous
