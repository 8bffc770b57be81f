"""Draw the plot that opens docs/results.md, from the stored results of the paper's three tables.

python benchmarks/paper_plot.py
"""

from pathlib import Path

from sdkt_plugin import BenchResults, Result
from sdkt_plugin.reports.plotting import plot_panels

ROOT = Path(__file__).parents[1]
PANELS = {
    "Omniglot, 5-way 15-shot": "omniglot",
    "CUB's boxes, 2-way 50-shot": "cub_boxes",
    "miniImageNet, 2-way 125-shot": "miniimagenet",
}
# MAML is far below these, and would squeeze them together.
ROWS = ["sparse-dkt-adapted", "sparse-dkt-shared", "sparse-dkt", "dkt", "metaoptnet"]
ROWS += ["feature-transfer", "protonet"]


def first_column(bench: str) -> dict[str, list[Result]]:
    """Return each row's mean over its seeds, in the column that the paper has."""
    cells = BenchResults.read(ROOT / "benchmarks" / "results" / f"{bench}.json").cells()
    found = {cell.method: cell.result for cell in cells if cell.column == cells[0].column}
    return {row: [found[row]] for row in ROWS}


if __name__ == "__main__":
    panels = {title: first_column(bench) for title, bench in PANELS.items()}
    plot_panels(ROOT / "docs" / "images" / "paper-tables.png", panels, against="vectors")
