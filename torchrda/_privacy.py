"""What the files of a run may hold of the source's rows. People hand those files to others."""

SUMMARY_ROWS = 5  # no stored figure sums up fewer rows
WORD_ROWS = 3  # no stored word or category occurs in fewer rows


class RowWarning(UserWarning):
    """A warning that quotes the user's rows. A run shows it, but its files get only what is `kept`."""

    def __init__(self, shown: str, kept: str = "") -> None:
        super().__init__(shown)
        self.kept = kept
