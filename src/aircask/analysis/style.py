"""How plots look, and how they become SVG."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from aircask.base.words import printable

WIDTH = 9.6  # inches
# Okabe and Ito's colours, then Tol's: they stay apart for colour-blind readers.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#999933", "#882255", "#F0E442", "#8C613C", "#000000"),
)
MARKERS = "osD^vPX<"
REST = "#C4C8CC"
GUIDE = "#70757A"
PLAIN = "{x:,.10g}"  # numbers on an axis, as people write them
SETTINGS = {
    "font.size": 9.5,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E8EAED",
    "date.converter": "concise",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 5,
}


@contextmanager
def plot_style() -> Iterator[None]:
    # From the defaults, as a user's own settings might ask for TeX.
    with matplotlib.style.context(SETTINGS, after_reset=True), warnings.catch_warnings():
        # The browser draws the text, with fonts that matplotlib may lack.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_figure(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def label(text: str, width: int = 56) -> str:
    text = printable(text)
    return text if len(text) <= width else f"{text[: width - 1]}\N{HORIZONTAL ELLIPSIS}"


def plain_log_y(axes: Axes) -> None:
    """A logarithmic axis with numbers as people write them."""
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    ratio = high / low
    steps = (1,) if ratio > 1000 else (1, 2, 5) if ratio > 20 else (1, 1.5, 2, 3, 4, 6, 8)
    axes.yaxis.set_major_locator(LogLocator(subs=steps))
    axes.yaxis.set_major_formatter(PLAIN)
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(which="minor", length=0)


def log_x(axes: Axes, ticks: Sequence[int], labels: Sequence[str]) -> None:
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, labels)
    axes.tick_params(which="minor", length=0, labelbottom=False)


def as_svg(figure: Figure, name: str) -> str:
    """The same figure gives the same text, and no id clashes with another figure's."""
    out = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": name}):
        unsaid = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(out, format="svg", metadata=unsaid)
    svg = out.getvalue()
    return re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
