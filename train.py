"""The same as `torchrda fit`."""

import sys

from torchrda.cli import main

if __name__ == "__main__":
    sys.exit(main(["fit", *sys.argv[1:]]))
