# The limit that every run and every permit obeys. See docs/guides/restart-quorum.md.
kind: budget
name: etcd
members: [etcd-1, etcd-2, etcd-3, etcd-4, etcd-5]
min_available: 4
health: {run: ./cluster healthy "$MEMBER_ID", timeout: 10s}
