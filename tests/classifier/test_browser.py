"""The report of a model, as a person uses it."""

import shutil
from dataclasses import replace

import pytest
import torch

from sdkt_plugin.explain.places import match, recording, strongest
from sdkt_plugin.explain.report import write_html
from sdkt_plugin.explain.verdicts import Item

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND"]
SHOWN = """cards => cards.filter(card => card.offsetParent)
    .sort((one, other) => one.offsetTop - other.offsetTop)
    .map(card => card.querySelector('.picture').title)"""


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=QUIET)
        page = browser.new_context(offline=True).new_page()
        page.set_default_timeout(600_000)
        yield page
        browser.close()


@pytest.mark.slow
def test_five_thousand_images_can_be_filtered_sorted_and_enlarged(
    page, fitted, new_images, tmp_path
):
    some = list(fitted.classifier.predict(new_images, thumbnails=True))
    verdicts = [
        replace(v, query=Item(f"q{n}", thumbnail=v.query.thumbnail))
        for n in range(5000)
        for v in [some[n % len(some)]]
    ]
    write_html(fitted.classifier.report(verdicts), tmp_path / "r.html")
    asked = []
    page.on("request", lambda request: asked.append(request.url[:5]))
    page.goto((tmp_path / "r.html").as_uri())
    overview = page.inner_text("#overview")
    assert f"{100 * fitted.sparse.accuracy:.1f}%" in overview
    assert f"nine\t30\t{sum(v.label == 'nine' for v in verdicts)}" in overview

    page.select_option("[aria-label=Answer]", "nine")
    page.select_option("[aria-label=Order]", "Least sure first")
    page.check("#only-unsure")
    wanted = sorted(
        (v for v in verdicts if v.label == "nine" and v.unsure), key=lambda v: v.probability
    )
    assert page.eval_on_selector_all(".verdict", SHOWN) == [v.query.name for v in wanted] != []

    picture = page.locator(f".verdict > .query > [title={wanted[0].query.name}]")
    width = "picture => parseFloat(getComputedStyle(picture, '::after').width) || 0"
    picture.click()
    assert picture.evaluate(width) > 400
    page.mouse.click(2, 2)
    assert picture.evaluate(width) == 0
    assert page.locator(".match svg").count() == 2 * sum(bool(v.match) for v in verdicts) > 5000
    assert set(asked) <= {"file:", "data:"}


def test_the_places_that_match_are_those_that_two_images_share():
    torch.manual_seed(0)
    query, kept, thing = torch.randn(8, 8, 64), torch.randn(8, 8, 64), torch.randn(64)
    query[:4, :4], kept[4:, 2:6] = thing, thing
    query[4:, 4:] = kept[:2] = background = torch.randn(64)
    own, theirs = map(strongest, match(query, kept, others=background[None]))
    assert own[:4, :4].all()
    assert theirs[4:, 2:6].all()


@pytest.mark.parametrize(("name", "side"), [("test_vit", 10), ("test_resnet", 5)])
def test_the_grid_is_a_network_s_last_tokens_or_map(name, side):
    network, images = (
        pytest.importorskip("timm").create_model(name).eval(),
        torch.rand(2, 3, 160, 160),
    )
    with recording(network) as grids, torch.no_grad():
        network(images)
    last = network.forward_features(images)
    expected = last[:, 1:] if last.ndim == 3 else last.flatten(2).mT
    assert [grid.shape[1:3] for grid in grids] == [(side, side)]
    torch.testing.assert_close(grids[0].flatten(1, 2), expected)
