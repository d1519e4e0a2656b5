# Keeps the balancer's backend in step with the servers of group `web` that are in service.
kind: enrollment-sync
name: web-lb
params: {socket: /tmp/rollbook-example-balancer.sock}
members: {group: web}
target:
  haproxy: {socket: "{{ params.socket }}", backend: web, options: check inter 200ms rise 2 fall 2}
every: 1s
