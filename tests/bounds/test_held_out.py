"""Pooling the held-out rows hides each of them, and keeps the bound."""

import pytest
import torch

from torchrda.bounds.certificate import check_settings
from torchrda.bounds.classification import certify_classifier, classifier_held_out
from torchrda.bounds.regression import certify_regressor, regressor_held_out

OPTIONS = {"class_shares": False, "calibrated": False, "unknown_rows": None}


def test_rows_with_the_same_means_of_five_are_pooled_alike():
    scores = torch.arange(50.0).square() + 3 * torch.arange(50)
    move = torch.tensor([0.5, -0.5, 0, 0.25, -0.25]).repeat(10)
    first, second = (
        regressor_held_out(scores + x, scores + x + 1 + torch.arange(50) // 5 + x, 99).pooled()
        for x in (0, move)
    )
    torch.testing.assert_close(first.scores, second.scores)
    torch.testing.assert_close(first.losses, second.losses)
    assert first.losses.tolist() == (1 + torch.arange(50) // 5).tolist() and first.pooled() is first


@pytest.mark.parametrize("rare", [[], [0.4, 2.2], [0.1, 0.2, 0.3, 0.4, 2.2, 2.3]])
def test_a_score_that_many_rows_share_stays_and_a_rare_one_goes(rare):
    scores = torch.tensor([1.0] * 5 + [2.0] * 9 + rare).double()
    held_out = regressor_held_out(scores, torch.randn(len(scores)), 9)
    pooled = held_out.pooled()
    assert (pooled.scores == 1).sum() >= 5 and (pooled.scores == 2).sum() >= 9
    assert (
        not set(rare) & set(pooled.scores.float().tolist())
        and pooled.losses.unique(return_counts=True)[1].min() >= 5
    )
    assert pooled.losses.sum() == pytest.approx(held_out.losses.sum())


def test_a_group_keeps_its_mean_score_and_its_losses():
    groups, scores, labels = torch.arange(60) % 6, torch.randn(60), torch.randn(60)
    held_out = regressor_held_out(scores, labels, 9, groups)
    pooled = held_out.pooled()
    for field in "scores", "losses":
        torch.testing.assert_close(*(x.groups.bincount(getattr(x, field)) for x in (pooled, held_out)))


@pytest.mark.slow
def test_the_pooled_bound_is_as_tight_and_holds_under_a_shift_toward_hard_rows():
    def draw(rows, spread):
        signal = spread * torch.randn(rows)
        return torch.stack([0 * signal, signal], 1), (torch.rand(rows) < signal.sigmoid()).long()

    found = []
    for _ in range(40):
        source, (target, truth) = classifier_held_out(*draw(300, 4)), draw(1000, 1.5)
        settings = OPTIONS | check_settings(0, 0.2, "in_hand")
        bounds = (
            certify_classifier(x, target, None, None, **settings).value for x in (source, source.pooled())
        )
        found.append([*bounds, float((target.argmax(1) != truth).double().mean())])
    exact, pooled, error = torch.tensor(found).T
    assert (pooled < error).double().mean() <= 0.2 and abs((pooled - exact).mean()) < 0.01


def test_and_so_does_a_regressions():
    source, target = torch.rand(400), torch.rand(2000).sqrt()
    held_out = regressor_held_out(source, source * (1 + torch.randn(400)), 1)
    settings = check_settings(0, 0.05, "in_hand")
    exact, pooled = (
        certify_regressor(x, target, None, **settings).value for x in (held_out, held_out.pooled())
    )
    assert (
        pooled == pytest.approx(exact, abs=0.02)
        and pooled > (target * torch.randn(2000)).abs().clamp(max=1).mean()
    )
