"""The shipped benches."""
