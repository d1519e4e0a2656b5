kind: enrollment
metadata: {name: dns}
properties:
  List: group/web
  Instance: {Plugin: dns/a, Properties: {host: '\{\{.ID\}\}'}}
options: {SyncInterval: 5s, SourceKeySelector: '\{\{.ID\}\}'}
