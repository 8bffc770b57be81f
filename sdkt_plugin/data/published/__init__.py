"""The published benchmarks, in torchmeta's layout."""
