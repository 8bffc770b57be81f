"""The figures of the README and of the manual are those of the stored results.

To tie a bench's table, put `<!-- sdkt results show FILE FLAGS -->` above it in the docs; FILE is
in benchmarks/results. It may leave out rows and columns of what that command prints. To tie a
headline, add a line to `headlines`.
"""

import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from statistics import fmean

import pytest

from sdkt_plugin import BenchResults, configure, run_bench
from sdkt_plugin.config.bench_spec import load_bench
from sdkt_plugin.studies.bench.plan import Plan

ROOT = Path(__file__).parents[1]
STORE = ROOT / "benchmarks" / "results"
README = (ROOT / "README.md").read_text(encoding="utf-8")
RESULTS = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
MANUAL = "".join(page.read_text(encoding="utf-8") for page in sorted(ROOT.glob("docs/*.md")))
TABLE = r"(?:^\|.*\n)+"
MARKED = re.findall(rf"^<!-- sdkt results show (.*) -->\n+({TABLE})", README + MANUAL, re.M)

UNTUNED_TABLES = ["wine", "diabetes", "letters", "pupils", "circles", "blobs", "swiss roll"]
UNTUNED_TABLES += ["twonorm", "ringnorm", "waveform"]
OURS = "rvm-adapted"
BIRDS = {"dataset": "cub", "boxes": True, "preset": "cpu"}
ASSAY_ROWS = ["DKT", "Sparse DKT", "Tanimoto GP"]


@cache
def stored_cells(bench):
    return BenchResults.read(STORE / f"{bench}.json").cells()


def cell(bench, row, column=""):
    """Return a row's cell in the only column whose title ends in `column`."""
    (found,) = [c for c in stored_cells(bench) if c.method == row and c.column.endswith(column)]
    return found


def accuracy(bench, row):
    return 100 * cell(bench, row).result.accuracy


def vectors(bench, row):
    return cell(bench, row).result.support_vectors


def head(study, name, *problems, figure="accuracy"):
    """Return a head's mean over some problems of benchmarks/compare_heads.py; shares are in %."""
    stored = json.loads((STORE / "heads" / study / f"{name}.json").read_text())
    mean = fmean(fmean(stored[problem][figure]) for problem in problems)
    return mean if figure == "kept" else 100 * mean


def beside(study, rivals, *problems):
    """Return the rivals' accuracies, ours, and our kept examples, as the README orders them."""
    accuracies = [head(study, name, *problems) for name in (*rivals, OURS)]
    return [*accuracies, head(study, OURS, *problems, figure="kept")]


def on_tables(name, score, figure):
    """Return a method's mean figure over the tables of benchmarks/own_tables.py with a `score`."""
    cells = json.loads((STORE / "own_tables.json").read_text()).values()
    return fmean(each[name][figure] for each in cells if score in each[name])


def among_trees(score):
    names = ("random forest", "gradient boosting", "sdkt fit")
    return [on_tables(name, score, score) for name in names]


def headlines():
    """Return the measured figures of each row of the README's table, from left to right."""
    per_class = cell("omniglot", "sparse-dkt")
    assays = {row: cell("fsmol_sparse", row, "64 support rows") for row in ASSAY_ROWS}
    photographs = cell("miniimagenet", "sparse-dkt-adapted").results
    birds = cell("cub_boxes", "sparse-dkt-adapted", "50-shot")
    return [
        [accuracy("omniglot", "sparse-dkt-adapted"), vectors("omniglot", "sparse-dkt-adapted")],
        [
            per_class.published.accuracy,
            accuracy("omniglot", "sparse-dkt"),
            per_class.result.support_vectors,
            per_class.result.support_vectors_per_head,
        ],
        [
            max(result.train_seconds + result.test_seconds for result in photographs) / 60,
            cell("miniimagenet", "sparse-dkt").published.accuracy,
            accuracy("miniimagenet", "dkt"),
            accuracy("miniimagenet", "sparse-dkt-adapted"),
            vectors("miniimagenet", "sparse-dkt-adapted"),
        ],
        [
            max(result.train_seconds + result.test_seconds for result in birds.results) / 60,
            load_bench("cub_boxes").protocols[0].published["sparse-dkt"].accuracy,
            100 * birds.result.accuracy,
            birds.result.support_vectors,
        ],
        [
            max(result.train_seconds for result in assays["Sparse DKT"].results) / 60,
            assays["DKT"].result.delta_auprc,
            assays["DKT"].published.delta_auprc,
            assays["Tanimoto GP"].result.delta_auprc,
            assays["Sparse DKT"].result.delta_auprc,
            assays["Sparse DKT"].result.support_vectors,
        ],
        beside("images", ["gp", "probe"], "trashnet, 50"),
        beside("images", ["gp", "probe"], "miniimagenet, 50"),
        [
            head("merged", OURS, "trashnet, 2", figure="own_kind"),
            *beside("merged", ["gp"], "trashnet, 2"),
        ],
        beside("text", ["probe"], "clinc150, 10"),
        [100 * share for share in among_trees("balanced accuracy")]
        + [on_tables("sdkt fit", "balanced accuracy", "kept")],
        [*among_trees("r2"), on_tables("sdkt fit", "r2", "kept")],
    ]


def rows_of(table):
    """Return the header and the rows of a Markdown table, without code marks and escapes."""
    header, _, *rows = (
        [text.strip() for text in re.sub(r"[`\\]", "", line).strip("|").split("|")]
        for line in table.splitlines()
    )
    return [header, *rows]


def table_after(text, page):
    return rows_of(re.search(TABLE, page[page.index(text) :], re.M)[0])[1:]


def assert_rounded(row, expected):
    """Check that a row's figures, outside any paired difference, are these values rounded."""
    text = re.sub(r"\([-+]?[\d.]+ ± [\d.]+\)|± [\d.]+", "", " ".join(row))
    written = re.findall(r"-?\d+\.\d+|\d+(?=%| minutes)", text)
    assert len(written) == len(expected), row
    for figure, value in zip(written, expected, strict=True):
        half_a_unit = 0.5001 * 10 ** -len(figure.partition(".")[2])
        assert float(figure) == pytest.approx(value, abs=half_a_unit), row


def is_part_of(written, printed):
    """Say whether a table is another without some of its rows and columns."""
    headings = iter(enumerate(printed[0]))
    kept = [next((n for n, text in headings if text == wanted), None) for wanted in written[0]]
    if None in kept:
        return False
    rows = [[row[number] for number in kept] for row in printed]
    return all(row in rows for row in written)


def test_every_headline_figure_is_a_stored_one():
    for row, expected in zip(table_after("## Headline figures", README), headlines(), strict=True):
        assert_rounded(row, expected)
    prose = re.sub(TABLE, "", README[README.index("## Headline figures") :], flags=re.M)
    assert not re.findall(r"\d\.\d|\d%", prose), "a figure outside the table is tied to nothing"


def shown(sdkt, file, *flags):
    """Return the tables that `sdkt results show` prints of a stored file."""
    printed = sdkt("results", "show", STORE / file, *flags, "--format", "markdown").out
    return [rows_of(table) for table in re.findall(TABLE, printed, re.M)]


def figures_by_method(table):
    return {method: figures for method, _trained_on, *figures in table}


@pytest.mark.parametrize(("arguments", "table"), MARKED, ids=[each[0] for each in MARKED])
def test_a_marked_table_is_what_its_command_prints(arguments, table, sdkt):
    tables = shown(sdkt, *shlex.split(arguments))
    assert any(is_part_of(rows_of(table), each) for each in tables), tables


@pytest.mark.parametrize(
    ("place", "bench"), [(1, "omniglot"), (3, "cub_boxes"), (5, "miniimagenet")]
)
def test_the_opening_table_has_the_stored_figures_and_the_papers(place, bench, sdkt):
    printed = figures_by_method(shown(sdkt, f"{bench}.json")[0])
    published = load_bench(bench).protocols[0].published
    for row in table_after("## The paper's tables", RESULTS):
        method, ours, theirs = row[0], row[place], row[place + 1]
        assert ours == printed[method][0]
        expected = "-"
        if paper := published.get(method):
            expected = f"{paper.accuracy:.2f} ± {paper.deviation:.2f}"
            expected += f" ({paper.vectors:.0f})" if paper.vectors else ""
        assert theirs == expected


def test_the_gains_of_meta_training_on_cub_are_the_stored_ones(sdkt):
    for title, *gains in table_after("**Meta-training pays here", RESULTS):
        method, strategy = title.split(", over ")
        _, differences = shown(sdkt, "cub_boxes.json", "--reference", f"pre-trained + {strategy}")
        assert gains == figures_by_method(differences)[method]


def test_the_gaps_to_dkt_over_all_domains_are_the_stored_ones():
    accuracies = {(c.method, c.column): 100 * c.result.accuracy for c in stored_cells("domains")}
    gaps = {
        column: value - accuracies["dkt", column]
        for (method, column), value in accuracies.items()
        if method == "sparse-dkt-adapted"
    }
    untuned = [gap for column, gap in gaps.items() if column.startswith(("mini", "trashnet"))]
    claims = re.findall(r"Over (?:the 8|all 20) cells.*", RESULTS)
    expected = [-fmean(untuned), -min(untuned), fmean(gaps.values()), -min(gaps.values())]
    assert_rounded(claims, expected)


def at(size, *sets):
    return [f"{name}, {size}" for name in sets]


LAST_THREE = ("trashnet", "cub20", "miniimagenet")
DOMAINS = [at(50, name) for name in ("rsscn7", "sign-digits", *LAST_THREE)]
DOMAINS += [at(shots, *LAST_THREE) for shots in (50, 20, 5)]
INTENTS = [at(shots, name) for name in ("banking77", "clinc150") for shots in (5, 10)]
MERGED = [*at(2, "rsscn7", "sign-digits", "trashnet"), "trashnet, 3", *at(4, *LAST_THREE[1:])]
ALL_TABLES = [*UNTUNED_TABLES, "iris", "breast cancer", "digits", "moons", "xor", "clusters"]
ALL_TABLES += ["shells", "friedman", "spirals"]
SMALL = [ALL_TABLES, UNTUNED_TABLES, ["letters"], ["shells"], ["iris"], ["circles"]]


@pytest.mark.parametrize(
    ("heading", "study", "rivals", "problems"),
    [
        ("### Five domains", "images", ["probe", "gp"], DOMAINS),
        ("### Labels that cover", "merged", ["gp", "probe"], [[name] for name in MERGED]),
        ("### Text", "text", ["probe", "gp"], INTENTS),
        ("### Small tables", "tables", ["svc", "forest"], SMALL),
    ],
)
def test_a_table_of_heads_is_the_stored_one(heading, study, rivals, problems):
    for row, own in zip(table_after(heading, RESULTS), problems, strict=True):
        accuracies = [head(study, name, *own) for name in (OURS, *rivals)]
        assert_rounded(row, [head(study, OURS, *own, figure="kept"), *accuracies])


@pytest.mark.parametrize(
    ("method", "keys", "search"),
    [
        ("protonet", {"preset": "cpu"}, "miniimagenet_baselines"),
        ("r2d2", {"preset": "cpu"}, "miniimagenet_baselines"),
        ("meta-baseline", {"preset": "cpu"}, "miniimagenet_baselines"),
        ("protonet", {"preset": "few-shot", "episodes": 2000}, "miniimagenet_protonet"),
        ("protonet", BIRDS, "cub_baselines"),
        ("maml", BIRDS | {"ways": 5}, "cub_baselines"),
    ],
)
def test_a_baselines_values_for_photographs_are_the_best_of_a_stored_search(method, keys, search):
    totals = Counter()
    for each in stored_cells(search):
        if each.result.method == method and each.result.strategy is None:
            totals[each.method] += each.result.accuracy
    trainings = {t.entry.name: t.training for t in Plan(load_bench(search)).tests}
    default = configure({"dataset": "miniimagenet"} | keys, method=method)
    assert trainings[max(totals, key=totals.get)] == default


def test_every_step_size_on_omniglot_is_the_best_of_the_stored_search():
    search = {t.entry.name: t.training for t in Plan(load_bench("omniglot_step_sizes")).tests}
    best = {}
    for each in sorted(stored_cells("omniglot_step_sizes"), key=lambda c: c.result.accuracy):
        best[each.method.partition(" lr=")[0]] = search[each.method].lr
    best["sparse-dkt-adapted"] = best["sparse-dkt-shared"]
    assert {t.entry.name: t.training.lr for t in Plan(load_bench("omniglot")).tests} == best


@pytest.mark.parametrize("method", ["dkt", "sparse-dkt-shared", "sparse-dkt-adapted"])
def test_a_methods_loss_on_cub_is_the_best_of_its_stored_search(method):
    totals = Counter()
    for each in stored_cells("cub_losses"):
        if each.result.method == method:
            totals[each.method] += each.result.accuracy
    trainings = {t.entry.name: t.training for t in Plan(load_bench("cub_losses")).tests}
    default = configure(BIRDS, method=method)
    best = trainings[max(totals, key=totals.get)]
    assert (best.settings, best.stages()) == (default.settings, default.stages())


@pytest.mark.parametrize("bench", ["miniimagenet_ablations", "cub_losses"])
def test_a_shipped_bench_goes_on_from_its_stored_results(bench, tmp_path):
    outcome = run_bench(bench, tmp_path, dry_run=True, results=STORE / f"{bench}.json")
    spec = load_bench(bench)
    assert (outcome.work, len(outcome.cells)) == ([], len(spec.methods) * len(spec.protocols))


@pytest.mark.slow
def test_the_doors_of_the_benchmark_still_open():
    names = ["(numbers)", "RVMRegressor", "Strategy.fit"]
    script = [sys.executable, ROOT / "benchmarks" / "doors.py", *names, "--rehearse"]
    finished = subprocess.run(script, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count(", ran in ") > 20


def test_the_table_of_doors_is_the_stored_one():
    script = [sys.executable, ROOT / "benchmarks" / "doors.py"]
    printed = rows_of(subprocess.run(script, capture_output=True, text=True, check=True).stdout)
    written = table_after("## Commands", (ROOT / "docs" / "speed.md").read_text(encoding="utf-8"))
    assert [row for row in written if row not in printed] == []
