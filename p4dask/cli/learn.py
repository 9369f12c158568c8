"""The commands that train models, validate them, and rank tiles with them."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from p4dask.cli import options
from p4dask.cli.output import log, print_scores, print_table

if TYPE_CHECKING:
    from p4dask.clusters.placement import Placement

_TRAINING = [
    click.option(
        "--architecture",
        type=click.Choice(["hrnet", "cnn", "resnet50"]),
        help="resnet50 is the tile classifier.  [default: cnn]",
    ),
    click.option("--from", "start", metavar="MODEL", help="Fine-tune cnn, or a model folder."),
    click.option("--steps", type=int, metavar="N", help="Batches to train on, per network."),
    click.option("--batch", type=int, metavar="N", help="Patches per batch."),
    click.option("--patch", type=int, metavar="N", help="A patch's side, a multiple of 32."),
    click.option("--rate", type=float, metavar="X", help="The first learning rate."),
    click.option("--seed", type=int, metavar="N", help="[default: 0]"),
    click.option("--labels", metavar="CSV", help="resnet50: tile labels, in place of the truth."),
    click.option("--column", metavar="NAME", help="resnet50: of --labels.  [default: marked]"),
    click.option(
        "--pretrained", metavar="FOLDER", help="resnet50: ImageNet weights.  [default: download]"
    ),
    click.option("--networks", type=int, metavar="N", help="resnet50: to average.  [default: 3]"),
    click.option("--recall", type=float, metavar="X", help="resnet50: to reach.  [default: 0.95]"),
    click.option("--per-region", is_flag=True, help="resnet50: reach the recall in each region."),
]


def _training(command: Callable[..., None]) -> Callable[..., None]:
    return functools.reduce(lambda inner, option: option(inner), reversed(_TRAINING), command)


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


@click.command()
@click.argument("store")
@click.option("--out", required=True, metavar="FOLDER", help="The model folder to write.")
@_training
def train(store: str, out: str, **settings: Any) -> None:
    """Train a segmenter or the tile classifier on a store's truth. Run it again to resume."""
    from p4dask.analysis.tile_scores import evaluate_tiles
    from p4dask.learning.train import train

    folder = train(store, out, **_given(settings))
    click.echo(f"Model: {folder}")
    if (held_back := folder / "held_back.csv").exists():
        log.info("On held-back tiles, which picked the threshold; `crossval` tests it:")
        print_scores({by: evaluate_tiles(held_back, by) for by in ("region", "all")})


@click.command()
@click.argument("store")
@click.option("--out", metavar="FOLDER", help="For the models.  [default: STORE/models/NAME]")
@click.option("--folds", type=int, metavar="K", help="Groups of regions.  [default: one each]")
@click.option("--name", metavar="NAME", help="The new layer.  [default: ARCHITECTURE_cv]")
@_training
@options.placement
def crossval(
    store: str,
    out: str | None,
    folds: int | None,
    name: str | None,
    placement: "Placement",
    **settings: Any,
) -> None:
    """Score each region with a model that never saw it. Run it again to resume."""
    from p4dask.learning.crossval import validate
    from p4dask.learning.train import Training

    print_scores(validate(store, out, folds, name, Training(**_given(settings)), placement, True))


@click.command()
@click.argument("store")
@click.option("--out", required=True, metavar="FOLDER")
@click.option(
    "--method",
    default="cnn",
    show_default=True,
    metavar="METHOD",
    help="A tile classifier's folder, or a network's layer.",
)
@click.option(
    "--threshold", type=float, metavar="X", help="[default: the classifier's; 0.2 for a layer]"
)
@click.option("--obsid", "names", multiple=True, metavar="NAME", help="Repeat.  [default: all]")
@options.placement
def triage(
    store: str,
    out: str,
    method: str,
    threshold: float | None,
    names: tuple[str, ...],
    placement: "Placement",
) -> None:
    """Rank tiles by the chance of a deposit, and save those worth showing to volunteers."""
    from p4dask.learning.triage import rank_and_save

    tiles = rank_and_save(store, out, method, threshold, names or None, placement, True)
    print_table(tiles.groupby("obsid")["kept"].agg(tiles="size", kept="sum").reset_index())
    log.info("Subjects: %s/subjects/manifest.csv", out)
    if "disagreement" in tiles:
        log.info("For a second review: %s/review.csv", out)


@click.command()
@click.argument("table")
@click.option("--by", type=click.Choice(["all", "region"]), default="all", show_default=True)
@click.option("--threshold", type=float, metavar="X", help="[default: the table's own]")
@click.option("--recall", type=float, metavar="X", help="Pick thresholds on the other regions.")
@options.table_format
def evaluate(table: str, by: str, form: str, **choice: float | None) -> None:
    """Print AUC and the confusion table for a table of tiles with labels and confidences."""
    from p4dask.analysis.tile_scores import evaluate_tiles

    print_table(evaluate_tiles(table, by, **choice), form)
