"""`sdkt fit` and `sdkt predict`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from sdkt_plugin.base.errors import SdktError
from sdkt_plugin.base.storage import require_writable
from sdkt_plugin.cli import options
from sdkt_plugin.cli.output import print_json, print_table

app = typer.Typer()

SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Warn of unreadable images instead of stopping.")
]


@app.command()
@options.config_flags("strategy", "seed", *options.TABLE_FLAGS)
def fit(
    values: options.Values,
    source: Annotated[
        Path, Argument(help="One subfolder a class, or a table of paths and labels.")
    ],
    out: Annotated[Path, Option(help="The model file to write.")],
    encoder: Annotated[
        str | None,
        Option("--backbone", "--encoder", help="timm:NAME, hf:NAME or a run; else DINOv2-small."),
    ] = None,
    thumbnails: Annotated[bool, Option(help="Store the kept images' pictures and paths.")] = True,
    skip_unreadable: SkipUnreadable = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing model.")] = False,
    device: options.Device = None,
    tracking_uri: options.TrackingUri = None,
    no_tracking: options.NoTracking = False,
    as_json: options.Json = False,
) -> None:
    """Fit a classifier to your own labelled images, and cross-validate it.

    The head is rvm-adapted, unless --strategy names another. --set takes its settings, such as
    max_vectors, and image_size, framing, levels, bands and tune.
    """
    require_writable(out, overwrite=overwrite)
    from sdkt_plugin.classifier import fit_images, save_classifier
    from sdkt_plugin.classifier.encoder import DEFAULT_ENCODER
    from sdkt_plugin.classifier.tables import score_table
    from sdkt_plugin.tracking.record import fit_record
    from sdkt_plugin.tracking.tracker import Tracker, locate

    tracking = not no_tracking and (tracking_uri or find_spec("mlflow"))
    tracker = Tracker(locate(tracking_uri, Path("runs")) if tracking else None, out=None)
    fitted = fit_images(
        source,
        encoder or DEFAULT_ENCODER,
        thumbnails=thumbnails,
        skip_unreadable=skip_unreadable,
        device=device or "auto",
        settings=values,
    )
    save_classifier(fitted.classifier, out, overwrite=overwrite)
    summary = fitted.summary()
    tracker.send(fit_record(out, summary, values))
    if as_json:
        print_json({"model": str(out), **summary})
        return
    folds = f"cross-validated in {fitted.folds} folds" if fitted.folds else "not cross-validated"
    print_table(*score_table(summary), title=f"{summary['encoder']}, {folds}")
    print()
    if kept := sorted([image.label, str(image.path)] for image in fitted.kept):
        print_table(["class", "kept image"], kept, text_columns=2)
    print(f"The head, {summary['strategy']}, stores {summary['stored_values']:,} numbers.")
    print(f"Model: {out}")


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A file that sdkt fit made.")],
    paths: Annotated[list[Path], Argument(help="Images, or folders to search in depth.")],
    html: Annotated[Path | None, Option(help="Write the report to this file.")] = None,
    csv: Annotated[Path | None, Option(help="Write the predictions to this file.")] = None,
    evidence: Annotated[
        int | None, Option(min=0, help="The contributions to give for each image; 6 by default.")
    ] = None,
    skip_unreadable: SkipUnreadable = False,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Classify images, each with its probability and the kept images behind it."""
    files = [file for file in (html, csv) if file]
    for file in files:
        if file.resolve() in {path.resolve() for path in (model, *paths)}:
            raise SdktError(f"{file} is also an input; write to another file")
        require_writable(file)
    from sdkt_plugin.base.progress import notice
    from sdkt_plugin.classifier import load_classifier, tables
    from sdkt_plugin.explain.report import write_html
    from sdkt_plugin.explain.verdicts import EVIDENCE_SHOWN

    classifier = load_classifier(model, device or "auto")
    evidence = min(EVIDENCE_SHOWN if evidence is None else evidence, len(classifier.kept))
    verdicts = list(
        classifier.predict(
            paths, evidence=evidence, thumbnails=bool(html), skip_unreadable=skip_unreadable
        )
    )
    if not verdicts:
        raise SdktError("none of the images is readable; replace them")
    if html:
        write_html(classifier.report(verdicts, f"Predictions of {model.name}"), html)
    if csv:
        tables.write_csv(verdicts, csv, evidence)
    if as_json:
        print_json({"predictions": list(map(tables.verdict_record, verdicts))})
    elif not files:
        print_table(*tables.verdict_table(verdicts), text_columns=5)
    for file in files:
        notice(f"Wrote {len(verdicts)} predictions to {file}")
