"""Speed and memory, beside the baselines: `python -m benchmarks`."""
