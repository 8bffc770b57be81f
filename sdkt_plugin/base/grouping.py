"""Which items of a list go together."""

from collections import defaultdict
from collections.abc import Hashable, Iterable


def positions_by_key(keys: Iterable[Hashable]) -> list[list[int]]:
    """The positions of each key but None, in the order in which the keys first come."""
    found = defaultdict(list)
    for position, key in enumerate(keys):
        found[key].append(position)
    return [positions for key, positions in found.items() if key is not None]
