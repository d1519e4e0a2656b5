# All that rollbook needs to replace nodes, or to cordon and drain them. The tests run under exactly these rules.
apiVersion: v1
kind: Namespace
metadata: {name: rollbook}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: rollbook, namespace: rollbook}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rollbook}
rules:
  # Its UID tells this cluster from any other.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rollbook}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollbook}
subjects:
  - {kind: ServiceAccount, name: rollbook, namespace: rollbook}
