"""Turns measurements into the tables and the chart of docs/performance.md."""

import re
from dataclasses import dataclass
from pathlib import Path

from comparisons import Comparison

PREFIXES = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(1e6, "MB"), (1e3, "kB")],
}
HEADERS = {
    "peers": ["Work", "Peer", "lazyops", "The peer", "Ratio", "Goal"],
    "scaling": ["Work", "Compared with", "Cost", "That one's cost", "Ratio"],
}


@dataclass(frozen=True)
class Measurement:
    comparison: Comparison
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    @property
    def misses_goal(self) -> bool:
        return self.comparison.goal is not None and self.ratio > self.comparison.goal

    def row(self) -> str:
        what = self.comparison
        cells = [what.work, what.peer, amount(self.ours, what.unit), amount(self.theirs, what.unit)]
        cells.append(f"**{self.ratio:#.3g}**")
        if what.section == "peers":
            cells.append(f"{what.goal:.3g}{', missed' * self.misses_goal}" if what.goal else "")
        return table_row(cells)


def amount(value: float, unit: str) -> str:
    scale, name = next((pair for pair in PREFIXES[unit] if value >= pair[0]), PREFIXES[unit][-1])
    return (
        f"{value / scale:.{0 if value / scale >= 100 else 1 if value / scale >= 10 else 2}f} {name}"
    )


def table_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def write_page(page: Path, machine: str, measurements: list[Measurement]) -> None:
    """Replaces what stands between each pair of markers, and draws the chart beside the page."""
    parts = {"machine": machine}
    for section, header in HEADERS.items():
        rows = [each.row() for each in measurements if each.comparison.section == section]
        parts[section] = "\n".join([table_row(header), "|---" * len(header) + "|", *rows])
    markers = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    page.write_text(markers.sub(lambda at: f"{at[1]}{parts[at[2]]}\n{at[3]}", page.read_text()))
    timed = [
        m for m in measurements if m.comparison.section == "peers" and m.comparison.unit == "s"
    ]
    draw_chart(page.with_suffix(".svg"), timed)


def draw_chart(path: Path, measurements: list[Measurement]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "lazyops", "font.size": 9})
    figure = Figure(figsize=(9, 0.3 * len(measurements) + 1), layout="constrained")
    axes = figure.subplots()
    labels = [f"{m.comparison.work} / {m.comparison.peer}".replace("`", "") for m in measurements]
    colours = ["#c8553d" if each.misses_goal else "#2a6f97" for each in measurements]
    bars = axes.barh(labels, [each.ratio for each in measurements], color=colours, height=0.6)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    goals = [(m.comparison.goal, row) for row, m in enumerate(measurements) if m.comparison.goal]
    axes.scatter(*zip(*goals, strict=True), marker="|", s=180, color="#999999", label="goal")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="time of lazyops / time of the peer (lower is better)")
    axes.set_ylim(len(measurements) - 0.4, -0.6)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center right", frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
