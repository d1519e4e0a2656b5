# Keeps the target group `web` in step with the instances of group `web` that are in service.
kind: enrollment-sync
name: web-lb
members: {group: web}
target: {elb: web}
every: 30s
