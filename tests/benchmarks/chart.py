"""The headline times as a picture."""

from statistics import median

from matplotlib.figure import Figure

from tests.benchmarks.measure import OURS, show_time


def draw(results, path):
    rows = -(-len(results) // 2)
    figure = Figure(figsize=(10, 2.1 * rows), layout="constrained")
    for index, (title, times) in enumerate(results.items(), start=1):
        axes = figure.add_subplot(rows, 2, index)
        medians = {name: median(seconds) for name, seconds in times.items()}
        colours = ["#1f7a4d" if name == OURS else "#b4bcc6" for name in medians]
        bars = axes.barh(list(medians), list(medians.values()), color=colours)
        axes.bar_label(bars, [show_time(each) for each in medians.values()], padding=4)
        axes.set_title(title, loc="left", fontweight="bold")
        axes.set(xticks=[], xlim=(0, max(medians.values()) * 1.25))
        axes.invert_yaxis()
        axes.tick_params(left=False)
        axes.spines[:].set_visible(False)
    figure.supxlabel("Median time; shorter is better", color="#555")
    figure.savefig(path, dpi=110)
