"""What a spreadsheet holds besides its data: a row of totals, and columns that number or name the rows."""

import re

import numpy as np
import pandas as pd

from torchrda.data.labels import fold

SUM = "totals?|totale|sum|summe|suma|somme|gesamt(summe|ergebnis)?|итого|合[计計]"
TOTAL = rf"((grand|sub) ?)?({SUM})( ?[:/(&].*)?"
AVERAGE = r"(average|avg|mean|median):?"  # ordinary categories too, so only the source loses such a row
IDENTIFIER = r"(.*[ _.])?id|index|idx|row( ?(no|number))?|no\.?|nr\.?|#|unnamed: \d+"
MANY_ROWS = 20  # among so many, measurements repeat or leave gaps
FOOTER = 8  # rows, at most


def called_total(column: pd.Series, known: list[str], *, labelled: bool) -> list[int]:
    """The places of the rows that a word such as "Total" marks, if it is no category.

    That is the last row. In the source it may also be the first, or the start of a footer.
    """
    count = len(column)
    if count < 3 or column.dtype.kind != "O":
        return []
    for place in [*range(count - FOOTER, count), 0] if labelled and count >= MANY_ROWS else [count - 1]:
        word = fold(str(column.iloc[place]))
        fits = re.fullmatch(f"{TOTAL}|{AVERAGE}" if labelled and place == count - 1 else TOTAL, word)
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


def identifies_rows(name: str, column: pd.Series) -> bool:
    """Whether the values are text that never repeats, or whole numbers that count or are called an id."""
    if column.dtype.kind != "f":
        return len(column) >= MANY_ROWS and column.is_unique
    values = column.dropna().drop_duplicates()
    if len(values) < max(4, 0.95 * len(column)) or (values % 1).any():
        return False
    even = values.sort_values().diff().value_counts(normalize=True).iloc[0]  # the share of the commonest gap
    counts = even > 0.9 or (values.is_monotonic_increasing and (even > 0.5 or name.endswith("id")))
    return bool((counts and len(values) >= MANY_ROWS) or re.fullmatch(IDENTIFIER, name))
