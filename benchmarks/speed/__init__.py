"""Times every stage and interface beside the peers: `python -m benchmarks.speed`."""
