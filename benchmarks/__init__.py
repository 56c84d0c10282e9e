"""Speed against peers, as ratios within one run. `python -m benchmarks --help` lists them."""
