import warnings

import pytest
import torch

from sdkt_plugin import SdktWarning, registry, rvm
from sdkt_plugin.estimators import RVMClassifier, RVMRegressor
from sdkt_plugin.kernels import Cosine
from sdkt_plugin.rvm.convergence import counted, tally

LABELS = torch.arange(45) % 3
FEATURES = torch.eye(8)[LABELS] + torch.randn(45, 8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "fit",
    [
        *(
            lambda name=name, **limit: registry.strategies.load(name)(**limit).fit(
                Cosine(8), FEATURES[None], LABELS[None]
            )
            for name in ("rvm", "rvm-shared", "rvm-fixed-point")
        ),
        lambda **limit: RVMClassifier(**limit).fit(FEATURES, LABELS),
        lambda **limit: RVMRegressor(**limit).fit(FEATURES, FEATURES[:, 0]),
    ],
)
def test_a_fit_that_is_cut_short_warns_once_and_a_whole_one_never(fit):
    with pytest.warns(SdktWarning, match="reached max_iter.*raise max_iter") as caught:
        fit(max_iter=1)
    assert len(caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error", SdktWarning)
        fit()


def test_nested_tallies_count_apart_and_name_the_cause():
    design, targets = (FEATURES @ FEATURES.T)[None], FEATURES[None, :, :2]
    cut_short = rvm.solve(design, targets, max_iter=1)
    with pytest.warns(SdktWarning, match="room"), tally() as outer:  # noqa: PT031
        rvm.solve(design, targets)
        with tally() as inner:
            counted(cut_short, max_iter=100)
    assert (inner.share, outer.fits, outer.share) == (1, 4, 0.5)
