"""The back end for large problems: many moves a step, by matrix products on any device."""
