"""Draws area against time, for each preset and for ReX, from the results of `benchmarks.search.against_rex`."""

import json

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from benchmarks.common import HERE, PRESETS, RESULTS

MODELS = {"resnet18": "ResNet-18", "resnet50": "ResNet-50", "vit-b16": "ViT-B/16"}
OURS, REX = "#0072b2", "#d55e00"


def results(model):
    files = {search: RESULTS / f"against-rex-{model}-{search}.json" for search in PRESETS}
    return {search: json.loads(file.read_text()) for search, file in files.items() if file.exists()}


def draw(axes, runs, tool, colour, label):
    points = {name: (run["mean_seconds"][tool], 100 * run["geometric_mean_area"][tool]) for name, run in runs.items()}
    axes.plot(*zip(*points.values(), strict=True), "o-", color=colour, label=label)
    for name, point in points.items():
        offset = (5, -12) if name == PRESETS[-1] else (5, 5)
        axes.annotate(name, point, xytext=offset, textcoords="offset points", color=colour, fontsize=9)


def main():
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, (model, title) in zip(figure.subplots(1, len(MODELS)), MODELS.items(), strict=True):
        runs = results(model)
        draw(axes, runs, "sufficio", OURS, "Sufficio")
        draw(axes, {"ReX": runs["default"]}, "rex", REX, "ReX 0.4.1")
        axes.axhline(100 * runs["default"]["geometric_mean_area"]["rex"], color=REX, linestyle=":", linewidth=1)
        axes.set(xscale="log", title=f"{title}, {runs['default']['images']} photos", xlabel="Seconds an image")
        axes.margins(0.2)
        axes.set_ylim(bottom=0)
        axes.xaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{value:g}"), minor_formatter=NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("MPS area, % (geometric mean)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(HERE.parent / "docs" / "area-against-time.png", dpi=110)


if __name__ == "__main__":
    main()
