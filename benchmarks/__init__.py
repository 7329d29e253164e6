"""Times keelfs beside its peers: `python -m benchmarks --help`. Linux only."""
