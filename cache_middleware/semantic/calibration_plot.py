"""A calibration as a picture. Needs the `plot` extra."""

from pathlib import Path

from matplotlib.figure import Figure

from cache_middleware.semantic.calibrate import Calibration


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
