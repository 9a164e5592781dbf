import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import sparse

from torchrda.bounds import certify, certify_regression
from torchrda.bounds.auditing import share_interval
from torchrda.report import ReportData, render_report

MARKUP = '<b id=planted>$x^$ & "quotes" {{ 7*7 }}</b>'


def thumbnail(row):
    buffer = io.BytesIO()
    Image.new("RGB", (32, 24), (row % 256, 90, 160)).save(buffer, "PNG" if row % 2 else "JPEG")
    return buffer.getvalue()


def classification(rows=300, names=("cat", "dog", "eel")):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=400)
    source = rng.normal(size=(400, 3)) + 3 * np.eye(3)[labels]
    target = rng.normal(size=(rows, 3)) + 2 * np.eye(3)[rng.integers(3, size=rows)]
    certificate = certify(source, labels, target)
    return ReportData(
        metrics={"bound": certificate.to_dict(), "source_error": certificate.source_error},
        predictions=np.array(names)[target.argmax(1)],
        confidence=rng.random(rows),
        source_features=source,
        target_features=target,
    )


def regression():
    source, noise, target = np.random.default_rng(0).normal(size=(3, 300))
    certificate = certify_regression(source, source + 0.2 * noise, target, max_loss=2)
    metrics = {"bound": certificate.to_dict(), "oracle": {"rmse": 0.25, "source_only_rmse": 0.375}}
    return ReportData(
        metrics=metrics, predictions=target, reference_predictions=target + np.arange(300) / 100
    )


@pytest.fixture
def show(browser, tmp_path):
    """Open a report, and check that it loads nothing, logs nothing, draws every image and fits the width."""

    def open_page(data, width=1200):
        path, events = tmp_path / "report.html", []
        path.write_text(render_report(data), encoding="utf-8")
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto(path.as_uri())
        assert events == [path.as_uri()]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    return open_page


@pytest.mark.slow
@pytest.mark.parametrize(("width", "pictures"), [(1200, thumbnail), (360, thumbnail), (360, None)])
def test_every_section_shows_and_markup_stays_text(show, width, pictures):
    data = classification(names=[MARKUP + "a" * 300, MARKUP, MARKUP + "\udcff"])
    data = replace(
        data,
        metrics={**data.metrics, "oracle": {MARKUP: 1}},
        source_name=MARKUP,
        classes=[MARKUP, 7, 0.5],
        target_name="</title>" + MARKUP,
        decisions=[MARKUP],
        warnings=[MARKUP],
        ids=[f'">{MARKUP}{row}' for row in range(300)],
        excerpts=[MARKUP * 50] * 300,
        thumbnail=pictures,
        curves={
            MARKUP: (range(1000), np.geomspace(2, 0.1, 1000)),
            "one": ([1], [float("nan")]),
            "no": ([], []),
        },
    )
    page = show(data, width)
    sections = page.eval_on_selector_all("section", "all => all.map(section => section.id)")
    assert " ".join(sections) == "verdict warnings guard line terms regions map curves rows oracle"
    assert page.locator("#planted").count() == 0
    for part in ("header", "#warnings", "#guard", "#regions", "#map", "#curves", "#rows", "#oracle"):
        assert MARKUP in page.inner_text(part)


def test_verdict_rounds_the_limit_up_and_states_the_assumption(show):
    data = classification()
    bound = {**data.metrics["bound"], "value": 0.31201}
    page = show(replace(data, metrics={"bound": bound}, adapted=False))
    assert "The error is at most 31.3%" in page.inner_text(".lead")
    assert "not adapted" in page.inner_text("header")
    assert bound["assumption"] in page.inner_text("#verdict")
    assert page.locator("#rows tr td").first.inner_text() == str(data.confidence.argmin())


def test_regression_has_units_and_keeps_the_oracle_apart(show):
    page = show(regression(), width=360)
    assert "error is at most" in page.inner_text(".lead") and "%" not in page.inner_text("header")
    assert page.locator("#oracle tr").last.inner_text().split() == ["rmse", "0.25", "0.375"]
    assert page.inner_text("main").count("0.375") == 1
    assert page.locator("#rows tr td").first.inner_text() == "299"


def test_a_vacuous_bound_is_called_so():
    bound = certify([[2.0, 0.0]], [0], [[0.0, 1.0]]).to_dict()
    page = render_report(ReportData(metrics={"bound": bound}))
    assert "No useful limit" in page and "The error is at most" not in page


@pytest.mark.parametrize(
    "features", [np.ones((1, 1)), np.zeros((9, 4), np.float16), sparse.eye(700, format="csr")]
)
def test_map_takes_degenerate_and_sparse_features(features):
    assert 'id="map"' in render_report(
        replace(regression(), source_features=features, target_features=features)
    )


@pytest.mark.slow
def test_page_repeats_and_does_not_grow_with_the_rows():
    page = render_report(classification(rows=1000))
    assert page == render_report(classification(rows=1000))
    assert len(render_report(classification(rows=200_000))) < 1.2 * len(page) < 500_000


@pytest.mark.slow
def test_a_page_is_not_green_while_a_rare_class_is_missed_or_guessing_does_as_well():
    def page(recall, guess_error):
        def rare(hits, misses):
            share = share_interval(hits, misses, 0, 0, 0.05)
            return [{"label": "rare", "recall": share, "precision": share}]

        audit = {"low": 0, "high": 0.06, "error": 0, "delta": 0.05, "rows": 60, "blank": 0, "population": 900}
        audit |= {"tolerance": 0.1, "verdict": "holds", "classes": rare(0, 0), "guess_error": guess_error}
        held_out = {"guess_error": 0.3, "commonest": "usual", "classes": rare(recall, 100 - recall)}
        return render_report(
            ReportData(metrics=classification().metrics | {"audit": audit, "held_out": held_out})
        )

    assert 'class="good"' in page(90, 0.3) and 'class="good"' not in page(90, 0.05) + page(7, 0.3)
    assert "finds only 7% of" in page(7, 0.3)
