# What an InstanceGroup needs in its cluster, besides ../kubernetes/rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: rollbook-aws-auth, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [aws-auth], verbs: [get, patch]}
  # Only for a cluster that has no aws-auth yet. A rule for `create` cannot name its object.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rollbook-aws-auth, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rollbook-aws-auth}
subjects:
  - {kind: ServiceAccount, name: rollbook, namespace: rollbook}
