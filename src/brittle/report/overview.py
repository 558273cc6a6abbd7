"""An overview of runs for a paper: as Markdown, LaTeX or CSV."""

import csv
import io
import math
import re
from collections.abc import Callable

from brittle.errors import listing
from brittle.names import printable, spreadsheet_text
from brittle.runs.overview import Cell, Column, Overview

_IN_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}",
    "L∞": r"$\ell_\infty$", "L2": r"$\ell_2$", "L1": r"$\ell_1$", "L0": r"$\ell_0$",
    "±": r"$\pm$", "†": r"$^\dagger$", "×": r"$\times$", "°": r"$^\circ$", "–": "--",
    "ε": r"$\varepsilon$", "α": r"$\alpha$", "β": r"$\beta$", "λ": r"$\lambda$",
    "σ": r"$\sigma$", "δ": r"$\delta$", "∞": r"$\infty$", "≤": r"$\le$", "≥": r"$\ge$",
}  # fmt: skip
_LATEX_SPECIALS = re.compile(r"\bL[012]\b|L∞|[\\~^<>|\[*±†×°–εαβλσδ∞≤≥&%$#_{}]")


def markdown(overview: Overview) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_|<>\[\]&$~]", r"\\\g<0>", text)

    heading, *rows = (f"| {' | '.join(row)} |" for row in _rows(overview, escaped))
    rule = "|---|" + "---:|" * len(overview.columns)
    return "\n".join([heading, rule, *rows, "", escaped(_caption(overview)), ""])


def latex(overview: Overview) -> str:
    def escaped(text: str) -> str:
        return _LATEX_SPECIALS.sub(lambda found: _IN_LATEX.get(found[0], "\\" + found[0]), text)

    heading, *rows = (" & ".join(row) + r" \\" for row in _rows(overview, escaped))
    return "\n".join(
        [
            r"\begin{table} % needs \usepackage{booktabs}",
            r"\centering",
            rf"\caption{{{escaped(_caption(overview))}}}",
            rf"\begin{{tabular}}{{l{'r' * len(overview.columns)}}}",
            *(r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    )


def as_csv(overview: Overview) -> str:
    """One line for each cell, unrounded."""
    writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
    writer.writerow(["model", "column", "eps", "images", "runs", "mean", "sd", "doubts"])
    for model in overview.models:
        for column in overview.columns:
            if cell := overview.cells.get((model, column)):
                names = [
                    spreadsheet_text(printable(name)) for name in (model, overview.title(column))
                ]
                numbers = [column.eps, column.images, len(cell.values), cell.mean, cell.spread]
                writer.writerow([*names, *numbers, " ".join(sorted(cell.doubts))])
    return buffer.getvalue()


FORMATS = {"markdown": markdown, "latex": latex, "csv": as_csv}
ENDINGS = {"markdown": "md", "latex": "tex", "csv": "csv"}


def _rows(overview: Overview, escaped: Callable[[str], str]) -> list[list[str]]:
    is_one_size = len({column.images for column in overview.columns}) == 1
    sizes = ("" if is_one_size else f", {column.images:,} images" for column in overview.columns)
    titles = [overview.title(c) + size for c, size in zip(overview.columns, sizes, strict=True)]
    rows = [["Model", *titles]]
    for model in overview.models:
        rows.append([model, *(_text(overview.cells.get((model, c)), c) for c in overview.columns)])
    return [[escaped(printable(text)) for text in row] for row in rows]


def _text(cell: Cell | None, column: Column) -> str:
    if cell is None:
        return "–"
    if math.isinf(cell.mean):
        return "not reached" + "†" * bool(cell.doubts)
    numbers = [cell.mean] if cell.spread is None else [cell.mean, cell.spread]
    texts = (f"{value:.3g}" if column.eps is None else f"{100 * value:.2f}" for value in numbers)
    return " ± ".join(texts) + "†" * bool(cell.doubts)


def _caption(overview: Overview) -> str:
    cells, sizes = overview.cells.values(), {column.images for column in overview.columns}
    images = f" on {sizes.pop():,} images" if len(sizes) == 1 else ""
    sentences = [f"Accuracy in percent{images}, under brittle's {listing(overview.attacks, 20)}."]
    if any(column.eps is None for column in overview.columns):
        sentences.append("Medians are distances, over the images that are right when clean.")
    if counts := sorted({len(cell.values) for cell in cells} - {1}):
        runs = f"{counts[0]}" if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
        sentences.append(f"Where there is a ±, the mean and standard deviation of {runs} runs.")
    if doubts := sorted({doubt for cell in cells for doubt in cell.doubts}):
        sentences.append(f"† May be too high: {listing(doubts, 20)}.")
    return printable(" ".join(sentences))
