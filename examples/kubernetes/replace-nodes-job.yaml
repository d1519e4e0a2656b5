# Replaces every worker node once, from inside the cluster. Apply rbac.yaml first.
# The service account also needs an AWS role that may terminate instances.
apiVersion: v1
kind: ConfigMap
metadata: {name: replace-nodes, namespace: rollbook}
data:
  workers.yaml: |
    kind: node-replacement
    name: workers
    nodes: {selector: pool=workers}
    terminate: {ec2: {}}
---
# The store outlives the pod, so the next pod carries the run on and replaces no node twice.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: replace-nodes, namespace: rollbook}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: replace-nodes, namespace: rollbook}
spec:
  # A pod that is killed is followed by another. A run that has failed is not tried again.
  podFailurePolicy:
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
      - {action: FailJob, onExitCodes: {operator: In, values: [1, 2, 5]}}
  template:
    spec:
      serviceAccountName: rollbook
      restartPolicy: Never
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: rollbook
          image: localhost/rollbook:0.1.0
          # Each Job is one run. With --wait the pod stays while the run asks something, so that you can answer in it.
          args: [run, /etc/rollbook/workers.yaml, --id, workers-$(JOB_UID), --wait]
          env:
            - {name: JOB_UID, valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: definition, mountPath: /etc/rollbook}
            - {name: store, mountPath: /var/lib/rollbook}
      volumes:
        - {name: definition, configMap: {name: replace-nodes}}
        - {name: store, persistentVolumeClaim: {claimName: replace-nodes}}
