"""Many tests that answer one question."""
