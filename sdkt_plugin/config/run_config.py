"""The one typed description of a run."""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from sdkt_plugin.api.stage import Stage
from sdkt_plugin.base.settings import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_names,
    validate,
)
from sdkt_plugin.base.storage import Format
from sdkt_plugin.config.files import format_assignments

DEFAULT_METHOD = "sparse-dkt"
DEFAULT_DATASET = "digits"
DEFAULT_SAMPLER = "balanced"
OBJECT = "object:"
"""How the name of a dataset starts that was given as a Python object."""

RUN = Format("sdkt-run", 3)

Seed = Annotated[NonNegativeInt, Field(lt=2**32)]

_OF_ANY_STAGE = ("steps", "augment", "lr", "weight_decay", "val_every", "val_episodes")
_OF_EPISODES = ("train_ways", "train_shots", "train_queries", "tasks_per_step", "kernel_lr")


@dataclass(frozen=True)
class RunConfig:
    """Everything that decides a run. Make one with `configure`, which checks and completes it.

    `finetune` is then None unless the backbone is pretrained: any other is trained whole.
    `dataset_settings` and `sampler_settings` hold only what is not at its default.
    """

    method: str = DEFAULT_METHOD
    preset: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    strategy: str | None = None
    strategy_settings: dict[str, Any] = field(default_factory=dict)

    dataset: str = DEFAULT_DATASET
    data_root: str | None = None
    skip_unreadable: bool = False
    image_size: PositiveInt | None = None
    backbone: str = "conv4"
    finetune: Literal["frozen", "projection", "full"] | None = "frozen"

    ways: PositiveInt = 5
    shots: PositiveInt = 5
    queries: PositiveInt = 15
    episodes: PositiveInt = 600
    probabilities: Literal["calibrated", "sigmoid"] = "calibrated"
    tune: bool = False

    steps: NonNegativeInt = 1000
    train_ways: PositiveInt = 5
    train_shots: PositiveInt = 5
    train_queries: PositiveInt = 5
    tasks_per_step: PositiveInt = 1
    lr: PositiveFloat = 1e-3
    kernel_lr: NonNegativeFloat = 1e-4
    weight_decay: NonNegativeFloat = 0.0
    augment: bool = True
    val_every: PositiveInt = 250
    val_episodes: PositiveInt = 100
    checkpoint_every: PositiveInt = 100

    seed: Seed = 0
    device: str = "auto"
    precision: Literal["float32", "bfloat16", "auto"] = "float32"

    train_stages: list[dict[str, Any]] = field(default_factory=list)
    init_run: str | None = None
    mirror: bool = False

    dataset_settings: dict[str, Any] = field(default_factory=dict)
    episode_sampler: str = DEFAULT_SAMPLER
    sampler_settings: dict[str, Any] = field(default_factory=dict)
    episode_seed: Seed | None = None
    framing: Literal["whole", "centre"] | None = None

    def stages(self) -> list[Stage]:
        """The stages that have any steps, with this config's keys in the fields that they leave."""
        stages = []
        for written in self.train_stages or [{}]:
            keys = _OF_ANY_STAGE + _OF_EPISODES * (written.get("loss") != "classes")
            inherited = {"kernel_lr": 0.0} | {key: getattr(self, key) for key in keys}
            stages.append(validate(Stage, inherited | written, "a stage"))
        return [stage for stage in stages if stage.steps]

    @property
    def total_steps(self) -> int:
        return sum(stage.steps or 0 for stage in self.stages())

    @property
    def test_seed(self) -> int:
        """The seed of a test's episodes."""
        return self.seed if self.episode_seed is None else self.episode_seed

    @property
    def dataset_label(self) -> str:
        return _labelled(self.dataset, self.dataset_settings)

    @property
    def sampler_label(self) -> str | None:
        """None for balanced episodes."""
        label = _labelled(self.episode_sampler, self.sampler_settings)
        return None if label == DEFAULT_SAMPLER else label

    def to_dict(self) -> dict[str, Any]:
        """Plain data, from which `configure` makes an equal config."""
        return asdict(self)


TEST_TIME_KEYS = frozenset(
    {"strategy", "dataset", "data_root", "skip_unreadable", "ways", "shots", "queries", "episodes"}
    | {"probabilities", "tune", "val_episodes", "seed", "device", "precision", "mirror"}
    | {"episode_sampler", "episode_seed", "framing"}
)
"""The keys of the run config that a trained run can be tested with other values of."""

RUN_KEYS = [name for name in field_names(RunConfig) if not name.endswith("settings")]


def _labelled(name: str, settings: dict[str, Any]) -> str:
    return f"{name} ({format_assignments(settings)})" if settings else name


def is_pretrained(backbone: str) -> bool:
    """Whether a backbone is named `FAMILY:SOURCE`."""
    return ":" in backbone
