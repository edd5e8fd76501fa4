"""Draws docs/speedups.svg from the tables of docs/performance.md, so that the figures stand in one place.

usage: plot.py
A row is drawn if it has two bold numbers: its speedups at 1 and at 2 threads.
"""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).parents[1] / "docs"
SECTIONS = ["float32", "Low precision and decoders"]


def speedups(section: str) -> dict[str, list[float]]:
    text = (DOCS / "performance.md").read_text().split(f"\n## {section}\n")[1].split("\n#")[0]
    rows = {}
    for line in text.splitlines():
        numbers = re.findall(r"\*\*([\d.]+)\*\*", line)
        if len(numbers) == 2:
            rows[line.split("|")[1].strip()] = list(map(float, numbers))
    return rows


def main() -> None:
    # Text stays text, and the same figures give the same file.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "defrost", "font.size": 9})
    figure, panels = plt.subplots(1, len(SECTIONS), figsize=(9, 4.2), sharex=True, layout="constrained")
    for panel, section in zip(panels, SECTIONS, strict=True):
        rows = speedups(section)
        places = np.arange(len(rows))
        one, two = zip(*rows.values(), strict=True)
        panel.barh(places - 0.2, one, 0.4, color="#9ecae1", label="1 thread")
        panel.barh(places + 0.2, two, 0.4, color="#2171b5", label="2 threads")
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_yticks(places, list(rows))
        panel.invert_yaxis()
        panel.set(title=section, xlabel="the fastest peer's time over defrost's")
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(DOCS / "speedups.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
