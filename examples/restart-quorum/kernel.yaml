# Another team's rollout, which knows nothing of etcd. See docs/guides/restart-quorum.md.
kind: rolling-update
members: [web-1, web-2, etcd-1, etcd-2, etcd-3, etcd-4, etcd-5]
budget: {max_unavailable: 3}
each:
  - name: reboot
    run: ./cluster reboot "$MEMBER_ID"
