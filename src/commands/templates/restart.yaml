# Restarts a service on each host, one at a time.
kind: rolling-update
params: {service: null}               # give it with --set service=NAME
members: {file: inventory.ini}        # an Ansible inventory; add `limit: web` for a part of it
sudo: true
budget: {max_unavailable: 1, canary: 1}
each:
  # To take the host out of service first, and put it back once it is healthy:
  # - {name: drain, run: ./lb out "$MEMBER_ID", release: ./lb in "$MEMBER_ID"}
  - {name: restart, ssh: systemctl restart "$PARAM_SERVICE"}
# The next host waits until this has passed for 10 seconds. A request to the service is a better check.
health: {ssh: systemctl is-active "$PARAM_SERVICE", duration: 10s}
