# Restarts etcd, one member at a time. See docs/guides/restart-quorum.md.
kind: rolling-update
members: [etcd-1, etcd-2, etcd-3, etcd-4, etcd-5]
each:
  - name: restart
    run: ./cluster restart "$MEMBER_ID"
health: {run: ./cluster healthy "$MEMBER_ID"}
