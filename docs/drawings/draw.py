"""The drawings of concepts.md. `python docs/drawings/draw.py` makes them anew."""

import sys
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Arc, Circle

from nearkin.linear import WithinClassWhitening
from nearkin.report.plots import BAD, GOOD, INK

GREEN, GREY = "#2e8b57", "#8a94a0"
COLOURS = np.array([GOOD, BAD, GREEN])


def panels(*titles, width=3.6, height=3.0, reach=None):
    figure = Figure((width * len(titles), height), layout="constrained")
    every = figure.subplots(1, len(titles), squeeze=False)[0]
    for axes, title in zip(every, titles, strict=True):
        axes.set_title(title, fontsize=11)
        if reach:
            axes.set(xlim=reach[:2], ylim=reach[2:], aspect="equal")
            axes.axis("off")
    return figure, *every


def point(axes, place, colour, label, offset=(7, 5)):
    axes.plot(*place, "o", color=colour, markersize=8)
    axes.annotate(label, place, offset, textcoords="offset points", color=colour)


def arrow(axes, start, end, colour=INK):
    axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0})


def classifier():
    figure, left, right = panels(
        "A classifier: the stranger is Bo", "Distances: the stranger is unknown", reach=(-3, 3, -2.2, 2.6)
    )
    centres = np.array([[-1.7, 0.9], [0.9, 0.9], [-0.4, -1.3]])
    items = centres[:, None] + np.random.default_rng(1).normal(0, 0.2, (3, 7, 2))
    for end in ([-0.4, 2.6], [3, -1.9], [-3, -1.4]):
        left.plot([-0.4, end[0]], [0.1, end[1]], color=GREY)
    for centre, own, colour, name in zip(centres, items, COLOURS, ("Ann", "Bo", "Cy"), strict=True):
        right.add_patch(Circle(centre, 0.7, fill=False, color=colour, linestyle="--"))
        for axes in (left, right):
            axes.scatter(*own.T, s=14, color=colour)
            axes.text(*centre + np.array([0, 0.8]), name, color=colour, ha="center")
    for axes in (left, right):
        point(axes, (2.4, -0.4), INK, "stranger", (-22, -16))
    return figure


def siamese():
    figure, axes = panels("", width=7.2, height=2.3, reach=(0, 12, -1.9, 1.9))

    def box(x, y, text, colour=INK, pad=0.4):
        style = {"boxstyle": f"round,pad={pad}", "facecolor": "white", "edgecolor": colour}
        axes.text(x, y, text, ha="center", va="center", color=colour, bbox=style)

    for y, name, colour in ((1.2, "anchor", INK), (0, "positive", GOOD), (-1.2, "negative", BAD)):
        box(1, y, name, colour)
        box(7.2, y, f"vector {name[0]}", colour)
        for start, end in (((1.8, y), (3, y)), ((5.2, y), (6.4, y)), ((8, y), (9.2, y / 3))):
            arrow(axes, start, end, colour)
    box(4.1, 0, "\n\n\none network\none set of\nweights\n\n\n", pad=0.6)
    box(10.6, 0, "loss from\nd(a, p) and\nd(a, n)", pad=0.9)
    return figure


def margin():
    figure, axes = panels("", width=6, height=3.4, reach=(-2.4, 5, -2.1, 2.1))
    axes.add_patch(Circle((0, 0), 1.9, color=BAD, alpha=0.12, linewidth=0))
    axes.add_patch(Circle((0, 0), 1.1, facecolor="white", edgecolor=GOOD, linestyle="--"))
    point(axes, (0, 0), INK, "anchor", (-18, -15))
    point(axes, (-0.66, 0.88), GOOD, "positive", (-48, 4))
    point(axes, (0.5, 0.45), BAD, "hard", (-14, 8))
    point(axes, (1.35, -0.6), BAD, "semi-hard: inside the margin", (8, -3))
    point(axes, (2.6, 0.9), GREY, "easy: no loss, no gradient", (8, -3))
    axes.annotate("", (0, -1.1), (0, -1.9), arrowprops={"arrowstyle": "<->", "shrinkA": 0, "shrinkB": 0})
    axes.text(0.1, -1.58, "margin")
    return figure


def collapse():
    titles = (
        "At the start: many triplets teach",
        "Trained: few random triplets do",
        "Collapsed: the loss is the margin",
    )
    figure, *every = panels(*titles, width=2.9, height=2.6, reach=(-1.3, 1.3, -1.2, 1.2))
    rng, labels = np.random.default_rng(0), np.arange(36) % 3
    angles = rng.uniform(0, 2 * np.pi, 36), 2.1 * labels + rng.normal(0.5, 0.2, 36), rng.normal(0.8, 0.015, 36)
    for axes, own in zip(every, angles, strict=True):
        axes.add_patch(Circle((0, 0), 1, fill=False, color=GREY))
        axes.scatter(np.cos(own), np.sin(own), color=COLOURS[labels], s=26, zorder=2)
    return figure


def cosine():
    figure, left, right = panels("Two unit vectors", "d² = 2 − 2 cos θ")
    left.set(xlim=(-1.2, 1.4), ylim=(-1.15, 1.15), aspect="equal")
    left.axis("off")
    left.add_patch(Circle((0, 0), 1, fill=False, color=GREY))
    left.add_patch(Arc((0, 0), 0.6, 0.6, theta2=65))
    ends = np.array([[1, 0], [np.cos(np.radians(65)), np.sin(np.radians(65))]])
    for end in ends:
        arrow(left, (0, 0), end, GOOD)
    left.plot(*ends.T, color=BAD)
    left.text(0.3, 0.17, "θ")
    left.text(0.58, 0.36, "d", color=BAD)
    similarity = np.linspace(-1, 1, 200)
    right.plot(similarity, np.sqrt(2 - 2 * similarity), color=BAD)
    right.set(xlabel="Cosine similarity", ylabel="Distance")
    return figure


def mahalanobis():
    rng, labels = np.random.default_rng(0), np.arange(150) % 3
    rows = np.column_stack([rng.normal(0, 1.3, 150), 0.55 * labels + rng.normal(0, 0.1, 150)]) @ [
        [0.87, 0.5],
        [-0.5, 0.87],
    ]
    figure, *every = panels("The rows x", "Lx, with L from WithinClassWhitening")
    for axes, own in zip(every, (rows, WithinClassWhitening(shrinkage=0).fit_transform(rows, labels)), strict=True):
        axes.scatter(*own.T, color=COLOURS[labels], s=12)
        axes.set(aspect="equal", adjustable="datalim", xticks=[], yticks=[])
    return figure


def attention():
    figure, left, right = panels("A query and three keys", "softmax(cosines / 0.25)")
    angles, names = np.radians([15, 70, 150]), ["key 1", "key 2", "key 3"]
    left.set(xlim=(-1.4, 1.5), ylim=(-0.3, 1.3), aspect="equal")
    left.axis("off")
    for angle, name, colour in zip([*angles, np.radians(35)], [*names, "query"], [*COLOURS, INK], strict=True):
        arrow(left, (0, 0), end := np.array([np.cos(angle), np.sin(angle)]), colour)
        left.text(*end * (1.27, 1.12), name, color=colour, ha="center")
    weights = np.exp(np.cos(angles - np.radians(35)) / 0.25)
    right.bar(names, weights / weights.sum(), color=COLOURS)
    right.set(ylabel="Weight of its value")
    return figure


def fpir():
    figure, axes = panels("One threshold, more and more identities", width=5.4)
    enrolled = np.geomspace(1, 1e5, 200)
    for far, colour in zip((1e-2, 1e-3, 1e-5), COLOURS, strict=True):
        axes.semilogx(enrolled, 100 * (1 - (1 - far) ** enrolled), color=colour, label=f"far {far:.5f}".rstrip("0"))
    axes.set(xlabel="Identities enrolled", ylabel="Strangers named (fpir), %")
    axes.legend(frameon=False)
    return figure


def main(folder, suffix="svg"):
    style = {"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False}
    with matplotlib.rc_context(style):
        for draw in (classifier, siamese, margin, collapse, cosine, mahalanobis, attention, fpir):
            draw().savefig(Path(folder, f"{draw.__name__}.{suffix}"), metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:] or [Path(__file__).parent])
