"""Users' own labelled images."""
