"""From names and values to one checked config."""
