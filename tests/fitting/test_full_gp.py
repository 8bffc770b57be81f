import pytest
import torch

from sdkt_plugin import ExactGP, Support
from sdkt_plugin.fitting.full_gp import fit_full_gp
from sdkt_plugin.fitting.leave_one_out import leave_one_out
from sdkt_plugin.kernels import RBF, Cosine, centred


def blobs(items, ways, width):
    labels = torch.arange(items) % ways
    noise = torch.randn(items, width, generator=torch.Generator().manual_seed(0))
    return noise + 2 * torch.eye(width)[labels] + 1, labels


@pytest.mark.parametrize("kind", [Cosine, RBF])
@pytest.mark.parametrize(("ways", "width"), [(2, 8), (3, 8), (3, 50)])
def test_it_is_the_exact_gp_at_the_noise_of_least_held_out_error(kind, ways, width):
    features, labels = blobs(40, ways, width)
    known = features[:30], labels[:30]
    kernel = kind(width).eval()
    noise = leave_one_out(centred(kernel, known[0][None]), *known).noise
    exact = ExactGP(noise=noise, centre=True).fit(kernel, known[0][None], known[1][None])
    found = fit_full_gp(kernel, features, labels, weights=torch.arange(40) < 30)
    torch.testing.assert_close(*(head.predict(features[None]).scores for head in (found, exact)))


def test_a_dot_product_kernel_needs_no_matrix_of_all_pairs(monkeypatch):
    monkeypatch.delattr(Support, "matrix")
    features, labels = blobs(20_000, 3, 8)
    head = fit_full_gp(Cosine(8).eval(), features, labels)
    assert (head.predict(features[None, :200]).labels[0] == labels[:200]).double().mean() > 0.8
