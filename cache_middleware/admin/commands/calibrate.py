"""`celery cache calibrate`: try thresholds on labelled pairs. It needs no server."""

import importlib.util
import pkgutil
import sys
from pathlib import Path
from typing import Any

import click

from cache_middleware.admin.commands import output
from cache_middleware.admin.commands.options import json_option
from cache_middleware.semantic import calibrate as calibration
from cache_middleware.semantic.labelled_pairs import PairsError, read_pairs
from cache_middleware.semantic.verifying.verifier import entailment_verifier

_LONGEST_TEXT = 160


def _imported(ctx: click.Context, parameter: click.Parameter, name: str | None) -> Any:
    if name == "entailment":
        return entailment_verifier()
    try:
        return name and pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise click.BadParameter(f"{error}. Write it as package.module:name.") from None


def _plottable(ctx: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    if path and (path.suffix.lower() not in (".png", ".svg", ".pdf") or not path.parent.is_dir()):
        raise click.BadParameter("name a .png, .svg or .pdf file in a folder that exists.")
    if path and importlib.util.find_spec("matplotlib") is None:
        raise click.BadParameter('install celery-cache-middleware with its "plot" extra.')
    return path


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.95,
    show_default=True,
    help="The threshold whose mistakes are listed.",
)
@click.option("--embedder", metavar="MODULE:NAME", callback=_imported, help="Your own embedder.")
@click.option(
    "--verify", metavar="NAME", callback=_imported, help="'entailment', or your own as MODULE:NAME."
)
@click.option("--worst", type=click.IntRange(0), default=5, help="Mistakes of each kind to list.")
@click.option(
    "--max-wrong",
    type=click.FloatRange(0, 100),
    metavar="PERCENT",
    help="Exit 1 if more of the different pairs are served.",
)
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_plottable,
    help="Draw the table into this file.",
)
@click.option("--encoding", default="utf-8-sig", help="The file's encoding, if not UTF-8.")
@json_option
def calibrate(
    file: Path,
    worst: int,
    max_wrong: float | None,
    plot: Path | None,
    encoding: str,
    as_json: bool,
    **matching: Any,
) -> None:
    """Count right and wrong semantic hits by threshold.

    FILE is CSV or JSON Lines with the columns a, b and same.
    """
    try:
        pairs = read_pairs(file, encoding)
    except PairsError as error:
        raise click.BadParameter(str(error), param_hint="FILE") from None
    hidden = not sys.stderr.isatty()
    with click.progressbar(pairs, label="Pairs", file=sys.stderr, hidden=hidden) as progress:
        result = calibration.calibrate(progress, **matching)
    if as_json:
        output.print_json(_document(result, worst))
    else:
        _print(result, worst)
    if plot:
        from cache_middleware.semantic.calibration_plot import save_plot

        try:
            save_plot(result, plot)
        except OSError as error:
            raise click.FileError(str(plot), error.strerror) from None
    if max_wrong is not None and not result.different:
        raise click.UsageError("--max-wrong needs some pairs whose label is false.")
    if max_wrong is not None and 100 * len(result.wrong_hits) > max_wrong * result.different:
        share = _share(len(result.wrong_hits), result.different)
        raise click.ClickException(f"Wrong hits: {share}, which is over {max_wrong:g}%.")


def _document(result: calibration.Calibration, worst: int) -> dict[str, Any]:
    def listed(mistakes: list[calibration.Mistake]) -> list[dict[str, Any]]:
        return [
            {**pair._asdict(), "similarity": round(similarity, 4), "reason": reason}
            for pair, similarity, reason in mistakes[:worst]
        ]

    return result._asdict() | {
        "scores": [score._asdict() for score in result.scores],
        "wrong_hits": listed(result.wrong_hits),
        "missed": listed(result.missed),
    }


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.1%})" if total else "-"


def _print(result: calibration.Calibration, worst: int) -> None:
    output.say(f"{result.same:,} same and {result.different:,} different pairs, {result.embedder}")
    output.say()
    columns = [
        output.figure("Threshold", "threshold", "{:.3f}".format),
        output.figure("Right hits", "right_hits", lambda n: _share(n, result.same)),
        output.figure("Wrong hits", "wrong_hits", lambda n: _share(n, result.different)),
        output.figure("Cosine alone: right", "cosine_right_hits", lambda n: _share(n, result.same)),
        output.figure("wrong", "cosine_wrong_hits", lambda n: _share(n, result.different)),
    ]
    output.print_table(columns, [score._asdict() for score in result.scores])
    for title, mistakes in (("Wrong hits", result.wrong_hits), ("Missed", result.missed)):
        output.say()
        output.say(f"{title} at {result.threshold:g}: {len(mistakes):,}")
        for pair, similarity, reason in mistakes[:worst]:
            output.say(f"  line {pair.line}, cosine {similarity:.3f}: {reason}")
            for text in (pair.a, pair.b):
                output.say(f"    {text[:_LONGEST_TEXT]}{'…' * (len(text) > _LONGEST_TEXT)}")
