"""A calibration as a picture. Needs the `plot` extra."""

from pathlib import Path

from matplotlib.figure import Figure

from cache_middleware.semantic.calibrate import Calibration
from cache_middleware.semantic.learning.replay import Result


def save_plot(calibration: Calibration, path: Path) -> None:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    thresholds, right, wrong, cosine_right, cosine_wrong = zip(*calibration.scores, strict=True)
    panels = [
        (f"Right hits, of {calibration.same} same pairs", right, cosine_right),
        (f"Wrong hits, of {calibration.different} different pairs", wrong, cosine_wrong),
    ]
    for axes, (title, matched, bare) in zip(figure.subplots(1, 2), panels, strict=True):
        axes.plot(thresholds, matched, marker="o", label="this cache", clip_on=False)
        axes.plot(thresholds, bare, marker="o", linestyle="--", color="gray", label="cosine alone")
        axes.axvline(calibration.threshold, color="lightgray", zorder=0)
        axes.set(title=title, xlabel="threshold", ylim=(0, None))
        axes.legend()
    figure.savefig(path, dpi=150)


def save_replay_plot(results: list[Result], path: Path) -> None:
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    ours = [result for result in results if result.threshold is None]
    bare = [result for result in results if result.threshold is not None]
    for series, label, color in (ours, "this cache", "tab:blue"), (bare, "cosine alone", "gray"):
        points = [(100 * r.wrong / max(r.hits, 1), 100 * r.hits / r.calls) for r in series]
        axes.plot(*zip(*points, strict=True), marker="o", label=label, color=color, clip_on=False)
        for result, point in zip(series, points, strict=True):
            axes.annotate(result.name, point, (6, -10), textcoords="offset points", size=8, c=color)
    axes.margins(x=0.15)
    axes.set(xlabel="wrong, % of all hits", ylabel="answered, % of calls")
    axes.set(title=f"{results[0].calls:,} requests", xlim=(0, None), ylim=(0, None))
    axes.legend()
    figure.savefig(path, dpi=150)
