"""The settings for reading tables and arrays."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

Layout = Literal["channels_first", "channels_last"]


@dataclass(kw_only=True)
class ReadOptions:
    """How to read a table or an array. Column names match in any letter case.

    Args:
        label: The column of labels. By default the one named "label".
        id: The column that identifies each row in the predictions. By default rows are numbered from 0.
        text: The column of text. If it is given, no other column is a feature.
        drop: Columns to leave out.
        columns: With "shared", a fit uses only the columns that all of its tables have, and names the others.
            By default a table that lacks one of the source's columns is refused.
        categorical: Columns of categories, however much they look like numbers.
        separator: The character between columns. By default it is found in each file.
        decimal: The decimal mark, "." or ",", for files whose numbers leave it open.
        encoding: The text encoding. By default UTF-8.
        header: The row of the column names, from 1; by default it is found in each file. With 0 there is
            none, and the columns are named 0, 1, 2 and so on.
        missing: Marks of a missing value, besides the usual ones.
        day_first: Whether 01/02/2024 is the first of February, for files whose dates leave it open.
        quotes: Whether quotation marks enclose cells, for files that can be read either way.
        keep: Columns to use although they seem only to number the rows, as a year may.
        group: The column that names each row's subject, such as a patient, if a subject has several rows.
        signals: Whether arrays hold signals, as (rows, channels, length) or (rows, length). "channels_last"
            reads (rows, length, channels), and "channels_first" allows more channels than the length.
        rate: The samples a second of signals in arrays. A WAV or FLAC file tells its own.
        channels: The names of the signals' channels, for the page on which a person labels them.
    """

    label: str | int | None = None
    id: str | int | None = None
    text: str | int | None = None
    drop: list[str | int] | str | int | None = None
    columns: Literal["shared"] | None = None
    categorical: list[str | int] | str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    missing: list[str | float] | str | float | None = None
    day_first: bool | None = None
    quotes: bool | None = None
    keep: list[str | int] | str | int | None = None
    group: str | int | None = None
    signals: bool | Layout | None = None
    rate: float | None = None
    channels: list[str | int] | str | None = None

    def __post_init__(self) -> None:
        if self.separator in ("\\t", "tab"):
            self.separator = "\t"
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"`separator` must be one character or 'tab', but is {self.separator!r}.")
        if self.columns not in (None, "shared"):
            raise ValueError(f"`columns` can only be 'shared', but is {self.columns!r}. See also `drop`.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"`decimal` must be '.' or ',', but is {self.decimal!r}.")
        if self.signals not in (None, True, False, *get_args(Layout)):
            raise ValueError(
                f"`signals` must be true, 'channels_first' or 'channels_last', but is {self.signals!r}."
            )
        if self.rate is not None and not 0 < self.rate < float("inf"):
            raise ValueError(f"`rate` is a number of samples a second, above 0, but is {self.rate}.")
        if self.header is not None and self.header < 0:
            raise ValueError(f"`header` is a row number from 1, or 0 for none, but is {self.header}.")


def as_list(setting: Any) -> list[Any]:
    """A setting that may be given as nothing, as one value or as several."""
    return [] if setting is None else list(setting) if isinstance(setting, list | tuple) else [setting]
