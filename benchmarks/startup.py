"""How long `torchrda predict` takes on a table, as a ratio to `python -c "import torch"`. Needs heart/."""

import statistics
import subprocess
import sys
import tempfile
import time

from torchrda import runs

ROUNDS = 9
COMMAND = "import sys; from torchrda.cli import main; sys.exit(main())"  # as the installed script does


def seconds(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = {"source": "heart/cleveland.csv", "target": "heart/va.csv", "label": "disease"}
        runs.fit("table", {"data": data}, out=f"{folder}/run")
        predict = "predict", f"{folder}/run", data["target"], "--out", f"{folder}/new.csv", "--overwrite"
        times = [(seconds("import torch"), seconds(COMMAND, *predict)) for _ in range(ROUNDS)]
    plain, ours = map(statistics.median, zip(*times, strict=True))
    print(f"import torch: {plain:.2f} s; torchrda predict: {ours:.2f} s; ratio: {ours / plain:.2f}")


if __name__ == "__main__":
    main()
