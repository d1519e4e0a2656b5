# Replaces worker nodes, two at a time, once they are ten days old. It needs a cluster, and a command of yours that ends a machine.
kind: node-replacement
name: workers
params: {terminate: ./cloud delete}
nodes: {selector: pool=workers, older_than: 10d}
drain: {timeout: 10m, empty_dir: [ci]}
terminate: {run: $PARAM_TERMINATE "$MEMBER_ID"}
budget: {max_unavailable: 2}
every: 5m
