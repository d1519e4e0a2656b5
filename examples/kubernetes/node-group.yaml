# A NodeGroup and its instance class, as Deckhouse takes them, and the provider that makes the machines.
apiVersion: deckhouse.io/v1
kind: NodeGroup
metadata:
  name: worker
spec:
  nodeType: CloudEphemeral
  cloudInstances:
    classReference: {kind: OpenStackInstanceClass, name: medium}
    zones: [a, b]
    minPerZone: 2
    maxPerZone: 5
    standby: 1
  nodeTemplate:
    labels: {tier: web}
  update: {maxConcurrent: 2}
  disruptions:
    automatic:
      windows: [{from: "22:00", to: "04:00", days: [Tue, Sat]}]
---
apiVersion: deckhouse.io/v1
kind: OpenStackInstanceClass
metadata:
  name: medium
spec:
  flavorName: m1.medium
---
# `./machines` is your own script.
kind: provider
name: medium
commands: {list: ./machines list, create: ./machines create, destroy: ./machines destroy}
