# All that rollbook needs to keep node groups. The tests run under exactly these rules.
apiVersion: v1
kind: Namespace
metadata: {name: rollbook}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: node-groups, namespace: rollbook}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rollbook-node-groups}
rules:
  # Its UID tells this cluster from any other.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  # Drains.
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  # Kubelets' serving certificates.
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get, list, watch]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [patch]}
  - {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [kubernetes.io/kubelet-serving], verbs: [approve]}
  # The rest of this file is only for groups that have a provider.
  - {apiGroups: [""], resources: [nodes], verbs: [delete]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], resourceNames: [rollbook-standby], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rollbook-node-groups}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rollbook-node-groups}
subjects:
  - {kind: ServiceAccount, name: node-groups, namespace: rollbook}
---
apiVersion: v1
kind: Namespace
metadata: {name: rollbook-standby}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: standby, namespace: rollbook-standby}
rules:
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: standby, namespace: rollbook-standby}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: standby}
subjects:
  - {kind: ServiceAccount, name: node-groups, namespace: rollbook}
---
# Only for groups with a `priority`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: rollbook-priorities, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-priority-expander], verbs: [list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rollbook-priorities, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rollbook-priorities}
subjects:
  - {kind: ServiceAccount, name: node-groups, namespace: rollbook}
