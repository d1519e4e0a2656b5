# rollbook plan examples/aws/instance-group.yaml
apiVersion: instancemgr.keikoproj.io/v1alpha1
kind: InstanceGroup
metadata:
  name: web
  namespace: shop
  annotations:
    instancemgr.keikoproj.io/os-family: amazonlinux2023
spec:
  provisioner: eks
  strategy:
    rollingUpdate: {maxUnavailable: 25%}
  eks:
    minSize: 3
    maxSize: 6
    configuration:
      instanceType: m6i.large
      labels: {team: shop}
---
# This may also be a file of its own, given with --with.
apiVersion: v1
kind: ConfigMap
metadata:
  name: instance-manager
  namespace: instance-manager   # where the controller looks for it
data:
  boundaries: |
    restricted:
      - spec.eks.configuration.clusterName
      - spec.eks.configuration.subnets
      - spec.eks.configuration.image
    shared:
      merge:
        - spec.eks.configuration.securityGroups
        - spec.eks.configuration.tags
  defaults: |
    spec:
      eks:
        configuration:
          clusterName: prod
          subnets: [private-a, private-b]
          securityGroups: [nodes]
          image: latest
          tags:
            - {key: cost-centre, value: platform}
  conditionals: |
    - annotationSelector: instancemgr.keikoproj.io/os-family = windows
      defaults:
        spec:
          eks:
            configuration:
              securityGroups: [windows-nodes]
