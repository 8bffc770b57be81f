"""A family of fixed tasks, such as assays, schools or sensors, as a split."""

import copy
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sdkt_plugin.api.dataset import Split, TaskScoring, with_inputs_on
from sdkt_plugin.api.episode import Episode
from sdkt_plugin.api.inputs import ItemCoding, gather_inputs
from sdkt_plugin.api.item_features import ItemFeatures
from sdkt_plugin.api.sampler import Protocol
from sdkt_plugin.api.task_plans import EpisodePlanner, Plans
from sdkt_plugin.api.task_rows import Draw, TaskRows
from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.storage import tensor_fingerprint


class TaskSplit(Split):
    """A split of many fixed tasks, in which an episode is made of the rows of one task.

    A row is one labelled example of one task. Tasks may differ in their size, in their balance, and
    in which classes they have.

    In the `val` and `test` splits, the episodes visit the tasks in turn. Each has a support set of
    `Protocol.support` rows, stratified by class, and all the other rows as queries. In the `train`
    split, episodes have one size so that they form batches, and a large task comes up more often.

    An episode's values are standardised by its support set, so that no method and no score depends
    on a task's units. `Episode.in_own_units` converts them back.

    Args:
        name: `train`, `val` or `test`.
        items: the inputs, `(rows, ...)`, of the types that `ClassSplit` takes.
        targets: labels `(rows,)`, each an index into `class_names`; or real values, `(rows,)` or
            `(rows, outputs)`.
        tasks: `(rows,)`, each an index into `task_names`.
        task_names: a different name for each task.
        class_names: the name of each class. If there are two, the second is the positive class of
            every task. With more, an episode numbers its own classes from 0.
        item_of_row: `(rows,)`, each an index into `items`, if those hold each input only once.
        row_names: a name for each row, for explanations.
        values: for those too, what each row's item was read from, such as its SMILES.
        groups: an integer for each row. Rows with the same one stay on one side of an episode.
        order: a number for each row. A test's support set is then a task's first rows, or under a
            `Protocol.query_limit` the rows just before its last ones. Each task has one episode.
        strata: an integer for each row, by which support sets are stratified instead of by class.
        scoring: how the tasks are scored, if not in the usual way.

    Example:
        >>> TaskSplit("test", features, exam_scores, school_of_pupil, school_names)
    """

    def __init__(
        self,
        name: str,
        items: Tensor | np.ndarray,
        targets: Tensor | np.ndarray,
        tasks: Tensor | np.ndarray,
        task_names: Sequence[str],
        *,
        class_names: Sequence[str] = (),
        item_of_row: ArrayLike | None = None,
        row_names: Sequence[str] = (),
        values: Sequence[Any] = (),
        groups: ArrayLike | None = None,
        order: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        scoring: TaskScoring | None = None,
    ) -> None:
        self.name = name
        self.items = torch.as_tensor(items)
        self.targets = _as_targets(np.asarray(targets))
        self.task_names = list(map(str, task_names))
        self.row_names = row_names
        self.values = values
        self.scoring = scoring or TaskScoring()
        self.class_names = list(class_names)
        if self._has_classes and not self.class_names:
            self.class_names = list(map(str, range(max(self.targets.max(initial=0) + 1, 2))))

        rows = len(self.targets)
        self.tasks = _one_for_each_row(np.asarray(tasks), rows, "tasks")
        self._item_of_row = np.arange(len(self.items))
        if item_of_row is not None:
            self._item_of_row = np.asarray(item_of_row, dtype=np.int64)
        _one_for_each_row(self._item_of_row, rows, "items")
        if strata is None and self._has_classes:
            strata = self.targets
        self._rows = TaskRows(
            strata=_if_given(strata, rows, "strata"),
            groups=_if_given(groups, rows, "groups"),
            order=_if_given(order, rows, "order"),
        )
        self._check_numbers()
        self._features: ItemFeatures | None = None
        self._device: torch.device | None = None
        self._plans: Plans = {}

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The positions of each task's rows."""
        return np.split(np.argsort(self.tasks, kind="stable"), np.cumsum(self.task_sizes)[:-1])

    @cached_property
    def task_sizes(self) -> np.ndarray:
        """The number of rows in each task."""
        return np.bincount(self.tasks, minlength=len(self.task_names))

    @property
    def has_positive_class(self) -> bool:
        return len(self.class_names) == 2

    def inputs(self, rows: Tensor) -> Tensor:
        """Return the items of the `rows`, a tensor of any shape, as a network takes them."""
        return self._inputs_of_items(torch.from_numpy(self._item_of_row[rows.numpy()]))

    def draw(self, protocol: Protocol, seed: int, number: int) -> tuple[int, Draw]:
        """Choose the task and the rows of one episode, without fetching its items.

        Args:
            protocol, seed, number: name the episode, as in `Split.episodes`.

        Returns:
            The number of the task, and the positions of the support rows and of the queries.
        """
        return self._planner.draw(protocol, seed, number)

    def episodes(self, protocol: Protocol, seed: int, numbers: Sequence[int]) -> Episode:
        tasks, draws = zip(*(self.draw(protocol, seed, number) for number in numbers), strict=True)
        shapes = {(len(each.queries), self._planner.count_ways(each.support)) for each in draws}
        if len(shapes) > 1:
            raise SdktError("these episodes differ in shape, and make no batch; draw one at a time")
        size = len(draws[0].support)
        rows = np.stack([np.concatenate(each) for each in draws])
        index = torch.from_numpy(rows)
        inputs = self.inputs(index)
        coded = self._labels_of(rows, size) if self._has_classes else self._values_of(rows, size)
        return Episode(
            support_x=inputs[:, :size],
            query_x=inputs[:, size:],
            ways=self._planner.count_ways(draws[0].support),
            support_index=index[:, :size],
            query_index=index[:, size:],
            task=torch.tensor(tasks),
            **coded,
        )

    def episode_numbers(
        self, protocol: Protocol, episodes: int, draws: int | None = None
    ) -> Sequence[int]:
        return self._planner.episode_numbers(protocol, episodes, draws)

    def check_protocol(self, protocol: Protocol) -> list[str]:
        return self._planner.notes(protocol)

    def most_ways(self) -> int | None:
        if not self._has_classes:
            return None
        return max([2, *(len(np.unique(self.targets[rows])) for rows in self.members)])

    def count_classes(self, protocol: Protocol | None = None) -> int | None:
        # A protocol leaves out tasks, and not classes.
        return len(self.class_names) if self._has_classes and protocol is None else None

    def minibatch(self, size: int, seed: int, number: int) -> Episode:
        if not self._has_classes:
            return super().minibatch(size, seed, number)
        # On a large split this costs in proportion to the batch, which a permutation does not.
        from sklearn.utils.random import sample_without_replacement

        # Another seed than the episodes', which the other stages draw.
        random = self.random_state(seed + 2**34, number)
        count = len(self.targets)
        rows = sample_without_replacement(count, min(size, count), random_state=random)[None]
        x = self.inputs(torch.from_numpy(rows))
        y = torch.from_numpy(self.targets[rows])
        return Episode(x, y, x[:, :0], y[:, :0], len(self.class_names), y, y[:, :0])

    def name_of_class(self, number: int) -> str:
        return self.class_names[number]

    def name_of_item(self, position: int) -> str | int:
        return self.row_names[position] if len(self.row_names) else position

    def value_of_item(self, position: int) -> Any:
        return self.values[position] if len(self.values) else None

    def delivering_to(self, device: torch.device) -> Self:
        return with_inputs_on(device, self, TaskSplit)

    def with_encoder(
        self, encode: Callable[[Tensor], Tensor], cache_key: Sequence[Any] = ()
    ) -> "TaskSplit | None":
        kind = type(self)
        if kind.inputs is not TaskSplit.inputs or kind.episodes is not TaskSplit.episodes:
            return None  # A subclass may make its inputs of more than the items.
        # The items may be those of a whole dataset, of which this split uses a few.
        used, item_of_row = np.unique(self._item_of_row, return_inverse=True)

        def fetch(index: Tensor) -> Tensor:
            return self._inputs_of_items(torch.from_numpy(used)[index])

        encoded = copy.copy(self)
        encoded._features = ItemFeatures(fetch, len(used), encode, cache_key)
        encoded._item_of_row = item_of_row
        encoded.items = encoded._features.table
        return encoded

    def save_features(self) -> None:
        if self._features is not None:
            self._features.save()

    def item_coding(self, protocol: Protocol) -> ItemCoding:
        return ItemCoding.of(self.items, changed=type(self).inputs is not TaskSplit.inputs)

    def content_digest(self) -> str:
        arrays = {"targets": self.targets, "tasks": self.tasks, "rows": self._item_of_row}
        arrays |= {name: array for name, array in vars(self._rows).items() if array is not None}
        arrays["names"] = np.array([zlib.crc32(name.encode()) for name in self.task_names])
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        return tensor_fingerprint({"items": self.items, **tensors})

    @property
    def _planner(self) -> EpisodePlanner:
        return EpisodePlanner(split=self, rows=self._rows, plans=self._plans)

    @property
    def _has_classes(self) -> bool:
        return self.targets.ndim == 1

    def _inputs_of_items(self, index: Tensor) -> Tensor:
        if self._features is not None:
            return self._features(index)
        return gather_inputs(self.items, index, self._device)

    def _labels_of(self, rows: np.ndarray, size: int) -> dict[str, Any]:
        """Return an episode's fields for the classes of its `rows`, of which `size` are support."""
        classes = self.targets[rows]
        labels = classes
        if not self.has_positive_class:
            labels = np.stack([np.unique(each, return_inverse=True)[1] for each in classes])
        return {
            "support_y": torch.from_numpy(labels[:, :size]),
            "query_y": torch.from_numpy(labels[:, size:]),
            "support_class": torch.from_numpy(classes[:, :size]),
            "query_class": torch.from_numpy(classes[:, size:]),
        }

    def _values_of(self, rows: np.ndarray, size: int) -> dict[str, Any]:
        """Return an episode's fields for the values of its `rows`, of which `size` are support."""
        values = self.targets[rows]
        origin = values[:, :size].mean(1, keepdims=True)
        unit = values[:, :size].std(1, keepdims=True)
        standard = torch.from_numpy((values - origin) / unit).float()
        return {
            "support_y": standard[:, :size],
            "query_y": standard[:, size:],
            "value_origin": torch.from_numpy(origin),
            "value_unit": torch.from_numpy(unit),
        }

    def _check_numbers(self) -> None:
        if len(set(self.task_names)) < len(self.task_names):
            raise SdktError(f"the {self.name} split repeats a task's name; give each its own")
        indices = [
            ("tasks", self.tasks, "task_names", len(self.task_names)),
            ("item_of_row", self._item_of_row, "items", len(self.items)),
        ]
        if self._has_classes:
            indices.append(("targets", self.targets, "class_names", len(self.class_names)))
        elif not np.isfinite(self.targets).all():
            raise SdktError(f"the {self.name} split has values that are not finite; leave them out")
        for name, index, listing, count in indices:
            if index.dtype.kind not in "iu" or ((index < 0) | (index >= count)).any():
                raise SdktError(
                    f"{name} of the {self.name} split must be positions among its {count} "
                    f"{listing}; give integers that count from 0"
                )


def _as_targets(targets: np.ndarray) -> np.ndarray:
    """Return labels as int64 `(rows,)`, and values as float64 `(rows, outputs)`."""
    if targets.dtype.kind == "f":
        return (targets[:, None] if targets.ndim == 1 else targets).astype(np.float64)
    if targets.dtype.kind not in "biu" or targets.ndim != 1:
        raise SdktError("a split's targets must be one integer label for each row, or floats")
    return targets.astype(np.int64)


def _one_for_each_row(array: np.ndarray, rows: int, name: str) -> np.ndarray:
    if array.shape != (rows,):
        raise SdktError(
            f"a split has {rows:,} targets, and {name} of the shape {array.shape}; give one for "
            "each row"
        )
    return array


def _if_given(values: ArrayLike | None, rows: int, name: str) -> np.ndarray | None:
    return None if values is None else _one_for_each_row(np.asarray(values), rows, name)
