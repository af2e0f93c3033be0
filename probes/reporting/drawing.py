"""Charts as PDF, PNG and SVG."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from featstore.wording import printable
from probes.reporting.content import Arcs, Bars, Chart, Dots, HeatMap, Line, Lines, Scatter

COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
"""Okabe and Ito's, without the yellow that is faint on white. Markers and hatches repeat them."""
_GREY = "#666666"
_MARKERS = "osD^vPX*"
_HATCHES = ("", "////", "....", "xxxx")
_LEVEL_STYLES: tuple[Any, ...] = ("--", ":", "-.", (0, (8, 2, 1, 2, 1, 2)), (0, (1, 4)))
_WIDTH = 5.5
_MOST_TICKS = 9
_MOST_LINES = 14
"""More are told apart by a scale of colours, and not by a legend."""
_MOST_MARKERS, _MOST_NAMES = 40, 40
_MOST_DOTS = 20_000
_ROUNDS = 20
_WIDER_SCRIPTS = ("Noto Sans CJK JP", "Noto Sans", "Arial Unicode MS", "Microsoft YaHei")
_UNDATED: dict[str, Any] = {"pdf": {"CreationDate": None}, "png": {}, "svg": {"Date": None}}


def render(chart: Chart, kinds: Sequence[str] = tuple(_UNDATED)) -> tuple[dict[str, bytes], bool]:
    """The file of each format, and whether the fonts had every character."""
    installed = {font.name for font in fontManager.ttflist}
    style: Any = {
        **mpl.rcParamsDefault,  # The user's own settings could turn on LaTeX.
        "font.family": ["DejaVu Sans", *(name for name in _WIDER_SCRIPTS if name in installed)],
        "font.size": 9,
        "text.parse_math": False,
        "pdf.fonttype": 42,
        "svg.hashsalt": "featstore",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "grid.color": "#e3e3e3",
        "hatch.linewidth": 0.5,
    }
    del style["backend"]
    files = {}
    with mpl.rc_context(style), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = Figure(layout="constrained")
        if isinstance(chart, HeatMap):
            _heat_map(figure, chart)
        elif isinstance(chart, Lines):
            _lines(figure, chart)
        elif isinstance(chart, Arcs):
            _arcs(figure, chart)
        elif isinstance(chart, Scatter):
            _scatter(figure, chart)
        else:
            _bars(figure, chart)
        for kind in kinds:
            figure.savefig(file := io.BytesIO(), format=kind, dpi=200, metadata=_UNDATED[kind])
            figure.set_layout_engine(None)  # Once is enough, and it is slow.
            files[kind] = file.getvalue()
    return files, not any("missing from" in str(warning.message) for warning in caught)


def _lines(figure: Figure, chart: Lines) -> None:
    axes, legend = figure.add_subplot(), list[tuple[Artist, str]]()
    places = {name: number for number, name in enumerate(chart.categories)}

    def xs_of(line: Line) -> list[float]:
        return [places[p.x] if isinstance(p.x, str) else p.x for p in line.points]

    many = [line for line in chart.lines if line.style is not None and line.points]
    if is_crowded := len(many) > _MOST_LINES:
        curves = [np.column_stack([xs_of(line), [p.y for p in line.points]]) for line in many]
        _on_a_scale(axes, curves, [line.label for line in many])
    for line in (line for line in chart.lines if line.style is None or not is_crowded):
        xs, is_dense = xs_of(line), len(line.points) > _MOST_MARKERS
        # A concatenation is no step on from the layer before it.
        joined = [not (isinstance(p.x, str) and "+" in p.x) for p in line.points]
        ys, colour = np.array([p.y for p in line.points]), _colour(line)
        shape = "_" if line.style is None else _MARKERS[line.style % len(_MARKERS)]
        marker: dict[str, Any] = {"marker": shape, "markersize": 4, "color": colour}
        look: dict[str, Any] = marker | ({"markersize": 0, "lw": 0.8} if is_dense else {"lw": 1.3})
        style = "--" if line.dashed else "-"
        (drawn,) = axes.plot(xs, np.where(joined, ys, np.nan), linestyle=style, **look)
        axes.plot(xs, np.where(joined, np.nan, ys), linestyle="none", **marker)
        ends = [(x, *p.interval) for x, p in zip(xs, line.points, strict=True) if p.interval]
        if ends and is_dense:
            at, lows, highs = zip(*ends, strict=True)
            axes.fill_between(at, lows, highs, color=colour, lw=0, alpha=0.2)
        elif ends:
            axes.vlines(*zip(*ends, strict=True), color=colour, lw=1, alpha=0.7)
        legend.append((drawn, line.label))
    for number, (label, level) in enumerate(chart.levels.items()):
        style = _LEVEL_STYLES[number % len(_LEVEL_STYLES)]
        legend.append((axes.axhline(level, color=_GREY, linestyle=style, lw=1, zorder=1), label))
    if chart.categories:
        _category_axis(axes, chart.categories)
    else:
        _number_axis(axes, sorted({float(p.x) for line in chart.lines for p in line.points}))
    axes.set(xlabel=_label(chart.x_label), ylabel=_label(chart.y_label))
    axes.grid(axis="y")
    _finish(figure, 3.0, legend)


def _on_a_scale(axes: Axes, curves: Sequence[NDArray[Any]], names: Sequence[str]) -> None:
    """Thin lines, coloured by their order. The scale names some of them."""
    order, width = np.arange(len(curves)), 0.9 if len(curves) < 100 else 0.4
    lines = LineCollection(curves, array=order, cmap="viridis", linewidths=width, alpha=0.8)
    axes.add_collection(lines)
    if alone := [n for n, curve in enumerate(curves) if len(curve) == 1]:
        xs, ys = np.concatenate([curves[n] for n in alone]).T
        axes.scatter(xs, ys, s=6, c=alone, cmap="viridis", vmin=0, vmax=len(curves) - 1)
    axes.autoscale_view()
    named = _spaced(len(names), 7)
    scale = axes.figure.colorbar(lines, ax=axes, fraction=0.04, aspect=30)
    scale.set_ticks(named, labels=[_label(names[n], 24) for n in named], size=7)


def _spaced(count: int, most: int) -> list[int]:
    """Which of so many places get their name."""
    return list(range(0, count, -(-count // most) or 1))


def _category_axis(axes: Axes, categories: list[str]) -> None:
    are_numbers = all(name.isdecimal() for name in categories)
    named = _spaced(len(categories), _MOST_NAMES // (1 + are_numbers))
    crowded = sum(len(categories[n]) + 1 for n in named) > 65
    axes.set_xticks(named, [_label(categories[n]) for n in named], rotation=90 * crowded)
    axes.set_xlim(-0.4, len(categories) - 0.6)


def _number_axis(axes: Axes, xs: list[float]) -> None:
    positive = [x for x in xs if x > 0]
    logarithmic = xs[0] >= 0 and len(positive) > 1 and positive[-1] / positive[0] >= 30
    # Many values at even steps, as of checkpoints, would crowd at one end.
    logarithmic &= len(xs) <= _MOST_TICKS or xs[len(xs) // 2] < xs[-1] / 4
    if logarithmic and xs[0] > 0:
        axes.set_xscale("log")
    elif logarithmic:
        axes.set_xscale("symlog", linthresh=positive[0], linscale=0.5)
        axes.set_xlim(-0.2 * positive[0], 1.3 * positive[-1])
    if logarithmic or (len(xs) <= _MOST_TICKS and all(x == round(x, 2) for x in xs)):
        # At the values themselves, but not where their labels would touch.
        places = axes.xaxis.get_transform().transform(np.array(xs))
        kept, most = [0], 65 // (len(f"{xs[-1]:,.0f}") + 3)
        for number in range(1, len(xs)):
            if places[number] - places[kept[-1]] >= (places[-1] - places[0]) / min(
                most, _MOST_TICKS + 1
            ):
                kept.append(number)
        ticks = [xs[number] for number in kept]
        axes.set_xticks(ticks, [f"{x:,.0f}" if abs(x) >= 1000 else f"{x:.3g}" for x in ticks])
        axes.minorticks_off()
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=all(x.is_integer() for x in xs)))


def _bars(figure: Figure, chart: Bars) -> None:
    axes, legend = figure.add_subplot(), list[tuple[Artist, str]]()
    names = list(dict.fromkeys(str(p.x) for group in chart.groups for p in group.points))
    places = {name: n for n, name in enumerate(names)}
    named = _spaced(len(names), _MOST_NAMES // (1 + (len(names) > _MOST_NAMES)))
    height = 0.8 / len(chart.groups)
    for number, group in enumerate(chart.groups):
        ys = [places[str(p.x)] - 0.4 + height * (number + 0.5) for p in group.points]
        look: dict[str, Any] = {"color": _colour(group), "hatch": _HATCHES[number % len(_HATCHES)]}
        bars = axes.barh(ys, [p.y for p in group.points], height, edgecolor="white", lw=0, **look)
        legend.append((bars[0], group.label))
    axes.set_yticks(named, [_label(names[n]) for n in named])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.axvline(0, color="black", lw=0.8)
    axes.set_xlabel(_label(chart.value_label, 60))
    axes.grid(axis="x")
    _finish(
        figure,
        0.7 + len(named) * (0.1 + 0.1 * len(chart.groups)),
        legend if len(legend) > 1 else [],
    )


def _heat_map(figure: Figure, chart: HeatMap) -> None:
    axes, values = figure.add_subplot(), np.array(chart.values, float)
    few = max(values.shape) <= 8
    low, high = chart.limits
    mesh = axes.pcolormesh(np.ma.masked_invalid(values), cmap="Blues", vmin=low, vmax=high)
    for (row, column), value in np.ndenumerate(values):
        if abs(value) >= (0 if few else 0.5):
            text = f"{value:.{int(few)}f}"
            ink = "white" if value > low + 0.6 * (high - low) else "black"
            size = 9 if few else 6
            axes.text(column + 0.5, row + 0.5, text, color=ink, size=size, ha="center", va="center")
    labels = [[_label(name, 24) for name in names] for names in (chart.rows, chart.columns)]
    turned = 90 * (sum(len(name) + 2 for name in labels[1]) > 45)
    size = 9 if few else 7
    axes.set_yticks(np.arange(len(chart.rows)) + 0.5, labels[0], size=size)
    axes.set_xticks(np.arange(len(chart.columns)) + 0.5, labels[1], size=size, rotation=turned)
    axes.set(xlabel=chart.column_label, ylabel=chart.row_label)
    axes.invert_yaxis()
    if chart.title:
        axes.set_title(textwrap.fill(_label(chart.title, 150), 76), size=9)
    figure.colorbar(mesh, label=chart.value_label, fraction=0.04, aspect=30)
    longest = max(map(len, labels[1])) if turned else 0
    _finish(figure, 1 + len(chart.rows) * (0.45 if few else 0.19) + 0.055 * longest, [])


def _arcs(figure: Figure, chart: Arcs) -> None:
    axes, words = figure.add_subplot(), [_label(word, 16) for word in chart.words]
    sizes = np.array([len(word) + 2 for word in words])
    xs, turn = np.cumsum(sizes) - sizes / 2, np.linspace(0, np.pi, 40)
    for x, word in zip(xs, words, strict=True):
        axes.text(x, 0, word, ha="center", va="center", size=min(9, 680 / sizes.sum()))
    for side, edges in ((1, chart.gold), (-1, chart.found)):
        for a, b in edges:
            is_right = (a, b) in chart.gold
            across = (xs[a] + xs[b]) / 2 + (xs[b] - xs[a] - 0.8) / 2 * np.cos(turn)
            colour = "black" if side > 0 else COLOURS[0 if is_right else 5]
            height = side * (0.5 + (b - a) ** 0.7 * np.sin(turn))
            axes.plot(across, height, color=colour, lw=1.1, linestyle="-" if is_right else "--")
    axes.set_xlim(0, sizes.sum())
    axes.set_axis_off()
    _finish(figure, 0.3 + 0.2 * float(np.ptp(axes.get_ylim())), [])


def _scatter(figure: Figure, chart: Scatter) -> None:
    axes, legend = figure.add_subplot(), list[tuple[Artist, str]]()
    total = sum(len(group.xs) for group in chart.groups)
    step, size = -(-total // _MOST_DOTS), float(np.clip(12_000 / total, 2, 16))
    if is_crowded := chart.joined and len(chart.groups) > _MOST_LINES:
        curves = [np.column_stack([group.xs, group.ys]) for group in chart.groups]
        _on_a_scale(axes, curves, [group.label for group in chart.groups])
    for group in () if is_crowded else chart.groups:
        look: dict[str, Any] = {"color": _colour(group)}
        if chart.joined:
            (drawn,) = axes.plot(group.xs, group.ys, lw=1.3, **look)
        else:
            # Past the last colour, the marker tells groups apart.
            look["marker"] = "o" if (group.style or 0) < len(COLOURS) else "^"
            (drawn,) = axes.plot([], [], linestyle="none", markersize=5, **look)
            _dots(axes, group, step, look | {"s": size}, chart.colour_label)
        legend += [(drawn, group.label)] if group.label else []
    if chart.diagonal:
        middle = float(np.median(chart.groups[0].xs))
        axes.axline((middle, middle), slope=1, color=_GREY, linestyle="--", lw=1)
    axes.set(xlabel=_label(chart.x_label), ylabel=_label(chart.y_label))
    axes.set_title(_label(chart.title, 76), size=9)
    _finish(figure, 4.0, legend, chart.colour_label)


def _dots(axes: Axes, group: Dots, step: int, look: dict[str, Any], label: str) -> None:
    look |= {"linewidths": 0, "alpha": 0.75, "rasterized": True}
    xs, ys = group.xs[::step], group.ys[::step]
    if group.shades is not None:
        del look["color"]
        drawn = axes.scatter(xs, ys, c=group.shades[::step], **look)
        axes.figure.colorbar(drawn, label=_label(label), fraction=0.04, aspect=30)
        return
    for turn in range(_ROUNDS):  # In turns with the other groups, so that none hides the rest.
        axes.scatter(xs[turn::_ROUNDS], ys[turn::_ROUNDS], zorder=1 + turn / _ROUNDS, **look)


def _finish(
    figure: Figure, height: float, legend: Sequence[tuple[Artist, str]], title: str = ""
) -> None:
    if legend:
        labels = [textwrap.fill(printable(label), 70) for _, label in legend]
        columns = max(1, min(4, 75 // (max(map(len, labels)) + 7)))
        height += 0.19 * (-(-len(labels) // columns) + "".join(labels).count("\n"))
        handles = [handle for handle, _ in legend]
        look: dict[str, Any] = {"ncols": columns, "frameon": False, "title": _label(title) or None}
        figure.legend(handles, labels, loc="outside lower center", **look)
    figure.set_size_inches(_WIDTH, height)


def _colour(line: Line | Dots) -> str:
    return _GREY if line.style is None else COLOURS[line.style % len(COLOURS)]


def _label(text: str, longest: int = 44) -> str:
    """Tables have the whole of a name that is cut here."""
    text = printable(text)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
