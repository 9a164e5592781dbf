import runpy
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_papers_claim_reproduces_at_a_fixed_slope(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "paper_experiment.py"))
    scans = [example["scan"](seed) for seed in range(example["SEEDS"])]
    chosen, source_best, target_best = example["summarise"](scans)
    assert (chosen.mean(0)[2:5] < 1.05 * target_best).all()
    assert source_best > 2 * target_best
    assert example["count_collapses"](16, 0.3) == 10
    example["plot"](scans[0], chosen, source_best, target_best, tmp_path / "figure.png")
    assert (tmp_path / "figure.png").stat().st_size > 10_000
