import numpy as np
import pytest
import sklearn
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from torchrda.estimators import (
    ImportanceWeightedClassifier,
    NearestNeighbourClassifier,
    ProperClassifier,
    StructuralCorrespondenceClassifier,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [
        ImportanceWeightedClassifier,
        NearestNeighbourClassifier,
        ProperClassifier,
        StructuralCorrespondenceClassifier,
    ],
)
def test_scikit_learns_checks(kind):
    check_estimator(kind(), on_skip=None)


def test_nearest_neighbour_matches_distances(rng):
    source, labels, target = rng.normal(size=(50, 3)), rng.integers(4, size=50), rng.normal(size=(20, 3))
    found = NearestNeighbourClassifier().fit(source, labels, target).predict(target)
    assert (found == labels[cdist(target, source).argmin(1)]).all()


def test_importance_weights_are_the_density_ratio(rng):
    source, target = rng.normal(size=(8000, 1)), rng.normal(0.5, size=(4000, 1))
    model = ImportanceWeightedClassifier().fit(source, source[:, 0] > 0, target)
    np.testing.assert_allclose(model.weights_, np.exp(0.5 * source[:, 0] - 0.125), rtol=0.15)


@pytest.mark.parametrize("kind", [ImportanceWeightedClassifier, ProperClassifier])
def test_a_stump_is_placed_where_the_target_needs_it(kind, rng):
    source, target = rng.normal(-0.7, 1.2, size=(2000, 1)), rng.normal(1, 0.4, size=(500, 1))
    labels, truth = (abs(x[:, 0]) > 1 for x in (source, target))
    stump = DecisionTreeClassifier(max_depth=1)
    assert kind(stump).fit(source, labels, target).score(target, truth) > 0.95
    assert stump.fit(source, labels).score(target, truth) < 0.6


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("nested", [False, True])
def test_the_weights_reach_the_last_step_of_a_pipeline(nested, routing, rng):
    source, target = rng.normal(-0.7, 1.2, size=(400, 1)), rng.normal(1, 0.4, size=(100, 1))
    labels, last = abs(source[:, 0]) > 1, LogisticRegression()
    pipeline = make_pipeline(StandardScaler(), make_pipeline("passthrough", last) if nested else last)
    with sklearn.config_context(enable_metadata_routing=routing):
        model = ImportanceWeightedClassifier(pipeline).fit(source, labels, target)
        found = model.predict_proba(target)
    scale = StandardScaler().fit(source).transform
    weighted, plain = (
        LogisticRegression().fit(scale(source), labels, each) for each in (model.weights_, None)
    )
    np.testing.assert_allclose(found, weighted.predict_proba(scale(target)))
    assert abs(found - plain.predict_proba(scale(target))).max() > 0.2


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("kind", [ProperClassifier, StructuralCorrespondenceClassifier])
def test_the_others_take_a_pipeline_too(kind, routing, rng):
    source, target = rng.integers(2, size=(2, 80, 5))
    with sklearn.config_context(enable_metadata_routing=routing):
        model = kind(make_pipeline(MaxAbsScaler(), LogisticRegression())).fit(source, source[:, 0], target)
        assert model.score(target, target[:, 0]) > 0.9


def test_a_labeller_that_cannot_get_the_target_is_named(rng):
    source, labeller = (
        rng.normal(size=(40, 2)),
        make_pipeline(StandardScaler(), ImportanceWeightedClassifier()),
    )
    with pytest.warns(UserWarning, match="ImportanceWeightedClassifier gets no X_target"):
        ProperClassifier(labeller=labeller).fit(source, source[:, 0] > 0, source + 0.1)


def test_proper_probabilities_keep_a_column_for_each_source_class():
    model = ProperClassifier().fit([[0], [5], [10]], ["a", "b", "c"], [[0], [1], [9], [10]])
    assert model.predict_proba([[10]])[0] == pytest.approx([0, 0, 1], abs=0.02)


def test_correspondence_carries_over_to_words_that_the_source_lacks(rng):
    def documents(domain):
        labels, rates = np.arange(800) % 2, np.zeros((800, 3, 2, 10))  # shared, source and target words
        rates[np.arange(800), 0, labels], rates[np.arange(800), domain, labels] = 0.15, 0.15
        return rng.random((800, 60)) < rates.reshape(800, 60), labels

    (source, labels), (target, truth) = documents(1), documents(2)
    bare = ~target[:, :20].any(1)
    model = StructuralCorrespondenceClassifier(n_components=2).fit(sparse.csr_matrix(source), labels, target)
    assert (model.pivots_ < 20).all()
    assert model.score(target[bare], truth[bare]) > 0.8
    assert LogisticRegression().fit(source, labels).score(target[bare], truth[bare]) < 0.6


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (ImportanceWeightedClassifier(KNeighborsClassifier()), TypeError, "sample_weight"),
        (ImportanceWeightedClassifier(make_pipeline(KNeighborsClassifier())), TypeError, "KNeighbors"),
        (ImportanceWeightedClassifier(max_weight=0), ValueError, "max_weight"),
        (StructuralCorrespondenceClassifier(n_pivots=0), ValueError, "n_pivots"),
        (StructuralCorrespondenceClassifier(), ValueError, "both domains"),
        (ProperClassifier(), ValueError, "one class"),
    ],
)
def test_bad_input_is_named(model, error, message):
    with pytest.raises(error, match=message):
        model.fit([[1, 0], [2, 0]], [0, 1], [[0, 1], [0, 1]])
