import importlib.util

import numpy as np
import pytest
import sklearn
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from torchrda.estimators import LambdaShiftLasso, LambdaShiftRidge, LambdaShiftSVC
from torchrda.regions import GridRegions

pytestmark = pytest.mark.filterwarnings("error::torchrda.solvers.ConvergenceWarning")
needs_cvx = pytest.mark.skipif(not importlib.util.find_spec("cvxpylayers"), reason="needs the extra cvx")
KINDS = [LambdaShiftSVC, LambdaShiftRidge, pytest.param(LambdaShiftLasso, marks=needs_cvx)]


def shifted_sinc():
    rng = np.random.default_rng(0)
    source, target = rng.normal(1, 0.5, (300, 1)), rng.normal(2, 0.25, (300, 1))
    return source, np.sinc(source[:, 0]) + rng.normal(0, 0.05, 300), target


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::torchrda.solvers.CollapseWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_estimator_checks(kind):
    check_estimator(kind(), on_skip=None)


@pytest.mark.parametrize("kind", KINDS)
def test_a_pipeline_transforms_the_target_too(kind):
    X, y, X_target = shifted_sinc()
    y = y > -0.1 if kind is LambdaShiftSVC else y
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = Pipeline([("scale", StandardScaler()), ("model", kind(0))], transform_input=["X_target"])
        pipeline.fit(X, y, X_target=X_target)
    scale = StandardScaler().fit(X).transform
    assert pipeline[-1].coef_ == pytest.approx(kind(0).fit(scale(X), y, scale(X_target)).coef_)
    assert pipeline[-1].coef_ != pytest.approx(kind(0).fit(scale(X), y).coef_)


@pytest.mark.parametrize("regions", [16, GridRegions(16)])
def test_ridge_follows_the_target(regions):
    X, y, X_target = shifted_sinc()
    adapted, plain = (
        np.mean(
            (LambdaShiftRidge(regions=regions).fit(X, y, t).predict(X_target) - np.sinc(X_target[:, 0])) ** 2
        )
        for t in (X_target, None)
    )
    assert adapted < plain / 4


def test_named_regions_give_the_weighted_svm():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    y = np.where(X[:, 0] + 0.5 * rng.normal(size=60) > 0, "yes", "no")
    sites = np.repeat(["north", "south"], [20, 40])
    model = LambdaShiftSVC(0, C=10).fit(
        X, y, source_regions=sites, target_regions=["north"] * 3 + ["south", "east"]
    )
    svc = SVC(kernel="linear", tol=1e-9).fit(X, y, sample_weight=np.where(sites == "north", 6 / 20, 2 / 40))
    assert model.decision_function(X) == pytest.approx(svc.decision_function(X), abs=1e-4)
    assert model.solution_.unsupported_mass == pytest.approx(0.2)
    with pytest.raises(ValueError, match="both source_regions and target_regions"):
        model.fit(X, y, source_regions=sites)
    with pytest.raises(ValueError, match="features"):
        model.fit(X, y, X[:, :2])
