"""`celery cache calibrate`: try thresholds on pairs, or budgets on traffic. It needs no server."""

import importlib.util
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import click

from cache_middleware.admin.commands import output
from cache_middleware.admin.commands.options import json_option
from cache_middleware.core.errors import ConfigurationError
from cache_middleware.semantic import calibrate as calibration
from cache_middleware.semantic.labelled_pairs import Exchange, Pair, PairsError, read_labelled
from cache_middleware.semantic.policy import error_budget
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


def _budgets(ctx: click.Context, _: click.Parameter, values: tuple[float, ...]) -> list[float]:
    try:
        return [error_budget(value) for value in values]
    except ConfigurationError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.95,
    show_default=True,
    help="The threshold whose mistakes are listed.",
)
@click.option(
    "--max-error",
    "budgets",
    type=float,
    multiple=True,
    callback=_budgets,
    metavar="SHARE",
    help="A budget to try on requests; repeat it for more.  [default: 0.01, 0.02, 0.05]",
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
    budgets: list[float],
    worst: int,
    max_wrong: float | None,
    encoding: str,
    **options: Any,
) -> None:
    """Count right and wrong semantic hits on your own data.

    FILE is CSV or JSON Lines. With the columns a, b and same, its pairs are judged at several
    thresholds. With the columns text and answer, its requests are replayed at several budgets.
    """
    try:
        pairs, exchanges = read_labelled(file, encoding)
    except PairsError as error:
        raise click.BadParameter(str(error), param_hint="FILE") from None
    if pairs and budgets:
        raise click.UsageError("--max-error needs a file with the columns text and answer.")
    if exchanges and max_wrong is not None:
        raise click.UsageError("--max-wrong needs a file with the columns a, b and same.")
    if pairs:
        _judge_pairs(pairs, worst, max_wrong, **options)
    else:
        _replay(exchanges, budgets or calibration.BUDGETS, **options)


def _progress(label: str, **options: Any) -> Any:
    hidden = not sys.stderr.isatty()
    return click.progressbar(label=label, file=sys.stderr, hidden=hidden, **options)


@contextmanager
def _plotting(path: Path) -> Iterator[ModuleType]:
    from cache_middleware.semantic import calibration_plot  # matplotlib is an extra

    try:
        yield calibration_plot
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from None


def _replay(
    exchanges: list[Exchange],
    budgets: Sequence[float],
    plot: Path | None,
    as_json: bool,
    **matching: Any,
) -> None:
    with _progress("Requests", length=2 * len(exchanges)) as bar:
        results = calibration.replay(exchanges, budgets=budgets, progress=bar.update, **matching)
    rows = [
        {"name": result.name, **vars(result)}
        | {"learned": len(result.learned), "learned_wrong": result.learned_wrong}
        for result in results
    ]
    answers = len({exchange.answer for exchange in exchanges})
    if as_json:
        output.print_json({"requests": len(exchanges), "answers": answers, "results": rows})
    else:
        output.say(f"{len(exchanges):,} requests with {answers:,} different answers")
        output.say()
        _print_replay(rows)
    if plot:
        with _plotting(plot) as plots:
            plots.save_replay_plot(results, plot)


def _print_replay(rows: list[dict[str, Any]]) -> None:
    def share(title: str, part: str, whole: str) -> output.Column:
        return output.Column(title, lambda row: _share(row[part], row[whole]), is_figure=True)

    columns = [
        output.Column("Cache", lambda row: row["name"]),
        share("Answered", "hits", "calls"),
        share("Wrong", "wrong", "hits"),
        output.figure("Learned hits", "learned"),
        share("Wrong among them", "learned_wrong", "learned"),
    ]
    output.print_table(columns, rows)
    for row in rows:
        if row["max_error"] and not row["is_serving"]:
            output.say(f"{row['name']} holds back at the end: {row['reason']}.")


def _judge_pairs(
    pairs: list[Pair],
    worst: int,
    max_wrong: float | None,
    plot: Path | None,
    as_json: bool,
    **matching: Any,
) -> None:
    with _progress("Pairs", iterable=pairs) as progress:
        result = calibration.calibrate(progress, **matching)
    if as_json:
        output.print_json(_document(result, worst))
    else:
        _print(result, worst)
    if plot:
        with _plotting(plot) as plots:
            plots.save_plot(result, plot)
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
