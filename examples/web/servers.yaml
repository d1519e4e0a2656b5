# Six real HTTP servers, replaced two at a time without dropping a request. See docs/reference/replacing-instances.md for the walk-through.
kind: rolling-update
name: web
params: {version: 1}
group:
  size: 6
  spec: {version: "{{ params.version }}"}
  drain:
    - {name: leave, withdraw: web-lb}
  provider:
    process: {run: [haproxy, -db, -f, server.cfg]}
budget: {max_surge: 2, canary: 1}
health: {http: "http://{{ member.address }}/", count: 2, interval: 300ms, timeout: 5s}
