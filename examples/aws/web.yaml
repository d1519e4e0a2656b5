# EC2 instances behind a load balancer, replaced one at a time. See docs/reference/aws.md.
kind: rolling-update
name: web
params: {image: ami-0123456789abcdef0, subnet: subnet-0123456789abcdef0}
group:
  size: 2
  spec: {image: "{{ params.image }}", instance_type: t3.micro, subnet: "{{ params.subnet }}", tags: {Name: web}}
  drain:
    - {name: leave, withdraw: web-lb}
  provider: {ec2: {}}
budget: {max_surge: 1}
