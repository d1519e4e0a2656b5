kind: rolling-update
params: {version: 2}
members: {file: hosts.csv}
budget: {max_unavailable: 25%, waves: [1, 25%, 50%], bake: 9s}
on_failure: rollback
guards:
  errors:
    prometheus: {url: "http://127.0.20.254:9090", query: "rate(errors_total[3s]) / rate(requests_total[3s])", member_label: host}
    max: 0.05
    warm_up: 3s
    interval: 1s
  latency:
    prometheus: {url: "http://127.0.20.254:9090", query: latency_seconds, member_label: host}
    worse_than_rest: 20%
    warm_up: 3s
    interval: 1s
  pages: {alertmanager: {url: "http://127.0.20.254:9093", match: {service: web}}, interval: 1s}
each:
  - {name: silence, silence: {alertmanager: "http://127.0.20.254:9093", match: {host: "{{ member.id }}"}}}
  - name: install
    run: ./lab install "$MEMBER_ID" "$PARAM_VERSION"
    undo: ./lab install "$MEMBER_ID" previous
health: {http: "http://{{ member.address }}:8080/healthz", interval: 200ms, timeout: 10s}
