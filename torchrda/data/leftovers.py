"""What a spreadsheet holds besides its data: a row of totals, and columns that number or name the rows."""

import re

import numpy as np
import pandas as pd

from torchrda.data.labels import fold

SUM = "totals?|totale|sum|summe|suma|somme|gesamt(summe|ergebnis)?|итого|合[计計]"
TOTAL = re.compile(rf"((grand|sub) ?)?({SUM})( ?[:/(&].*)?")
AVERAGE = re.compile(r"(average|avg|mean|median):?")  # categories too, so only the source loses such a row
IDENTIFIER = r"(.*[ _.])?id|index|idx|row( ?(no|number))?|no\.?|nr\.?|#|unnamed: \d+"
MANY_ROWS = 20  # among so many, measurements repeat or leave gaps
FOOTER = 8  # rows, at most


def called_total(column: pd.Series, known: list[str], *, labelled: bool) -> list[int]:
    """The places of the rows that a word such as "Total" marks, if it is no category.

    That is the last row. In the source it may also be the first, or the start of a footer.
    """
    count, cells = len(column), column.values
    if count < 3 or column.dtype.kind != "O":
        return []
    for place in [*range(count - FOOTER, count), 0] if labelled and count >= MANY_ROWS else [count - 1]:
        word = fold(str(cells[place]))
        fits = TOTAL.fullmatch(word) or (labelled and place == count - 1 and AVERAGE.fullmatch(word))
        if fits and word not in known and sum(fold(str(each)) == word for each in column) == 1:
            return [*range(place, count)] if place else [0]
    return []


def ends_in_sums(numbers: np.ndarray) -> bool:
    """Whether most `numbers` (N, D) of the last row are sums of those above, and unlike any one of them."""
    if len(numbers) < 6 or not (filled := ~np.isnan(numbers[-1])).any():
        return False
    above, last = np.nan_to_num(numbers[:-1, filled]), numbers[-1, filled]
    sums = np.isclose(last, above.sum(0), rtol=1e-3, atol=0) & (np.abs(last) > 2 * np.abs(above).max(0))
    return bool(sums.mean() > 0.5)


def identifies_rows(name: str, cells: np.ndarray) -> bool:
    """Whether the values are text that never repeats, or whole numbers that count or are called an id."""
    if cells.dtype.kind != "f":
        return len(cells) >= MANY_ROWS and len({*cells.tolist()}) == len(cells)
    if (cells > np.floor(cells)).any():
        return False
    if len(distinct := pd.unique(cells[~np.isnan(cells)])) < max(4, 0.95 * len(cells)):
        return False
    gaps = np.diff(np.sort(distinct))
    even = np.unique(gaps, return_counts=True)[1].max() / len(gaps)  # the share of the commonest gap
    counts = even > 0.9 or ((np.diff(distinct) > 0).all() and (even > 0.5 or name.endswith("id")))
    return bool((counts and len(distinct) >= MANY_ROWS) or re.fullmatch(IDENTIFIER, name))
