"""moto on loopback, behind a proxy that mends its gaps and injects faults.

    python3 -m aws_proxy

Prints the port of its control server, and ends when its input closes. `tests/cli/harness/aws.rs` is its client.
A request passes through `server`, `checks`, `faults`, `views` and `mends`, and then reaches moto, parts of which `scaling`
replaces. `boot` says whether an instance could start its kubelet.
"""
