"""The report: its sentences, its figures, and the page in a real browser."""

import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from playwright.sync_api import sync_playwright
from studies import summary, table

import prepsig
from prepsig.cli.tools import main
from prepsig.report.charts import pareto_front
from prepsig.report.failure import clear_failure, write_failure
from prepsig.report.verdict import verdict

HOSTILE = "</script><img src=x onerror=alert(1)>$\\frac$"


@pytest.fixture(scope="module")
def browser():
    if not (program := next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens a page, and fails on any error, dialog or request for something outside it."""
    faults = []

    def open_page(path, width=1280):
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("console", lambda m: m.type in ("error", "warning") and faults.append(m.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        inside = (path.as_uri(), "data:")
        page.on("request", lambda r: r.url.startswith(inside) or faults.append(r.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    assert not faults


@pytest.fixture(scope="module")
def flipped(tmp_path_factory):
    """Thirty pipelines of a table. The tool with a hostile name reverses the effect in ``a``."""
    folder, rng, rows = tmp_path_factory.mktemp("flipped"), np.random.default_rng(0), []
    common = rng.normal(size=(8, 2, 2))
    for size, tool, person, dose in product(range(15), ("x", HOSTILE), range(8), (0, 1)):
        a, b = common[person, dose] + 0.3 * rng.normal(size=2) + dose * np.array([size, 2])
        rows.append([size, tool, person, ("off", "on")[dose], a if tool == "x" else -a, b])
    columns = ["size", "tool", "subject", "drug", "a", "b"]
    pd.DataFrame(rows[: -16 * 3] + rows[-16 * 2 :], columns=columns).to_csv(folder / "t.csv")
    arguments = ["--target", "drug", "--pipeline", "size", "tool", "--folds", "2", "--nprocs", "1"]
    assert main(["test", str(folder / "t.csv"), str(folder / "out"), *arguments]) == 0
    return folder / "out"


@pytest.mark.parametrize("name", ["pet_result", "bold_result", "flipped"])
def test_the_page_loads_alone_and_fits_a_phone(request, visit, name):
    page = visit(request.getfixturevalue(name) / "report.html", width=390)
    widths = page.evaluate("[...document.querySelectorAll('figure img')].map(i => i.naturalWidth)")
    assert len(widths) >= 5 and all(widths[:5])
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for link in page.locator("nav a").all():
        assert page.locator(link.get_attribute("href")).count() == 1


def test_the_table_sorts_and_filters(visit, flipped):
    page, expected = visit(flipped / "report.html"), table(flipped)

    def column(number):
        return page.locator(f"#table tbody td:nth-child({number})").all_inner_texts()

    assert len(column(1)) == 25 and float(column(1)[0]) == round(expected.score.max(), 3)
    page.click("#more")
    page.get_by_role("button", name="score", exact=True).click()
    assert_allclose(list(map(float, column(1))), sorted(expected.score), atol=0.00051)
    page.select_option("select[name=tool]", index=1)
    assert column(4) == [HOSTILE] * 14
    for _ in range(2):
        page.get_by_role("button", name="size").click()
    assert column(3) == [str(size) for size in (14, *range(12, -1, -1))]
    page.select_option("select[name=size]", label="10")
    assert page.inner_text("#count").startswith("1 of 1 pipelines")


def test_the_answer_says_whether_pipelines_agree(flipped, pet_result):
    text = " ".join(verdict(summary(flipped)))
    assert "on is higher than off in b; the direction depends on the preprocessing in a" in text
    assert "drug is lower than baseline in " in " ".join(verdict(summary(pet_result)))


def test_similarity_is_the_mean_correlation_of_features(flipped):
    features = table(flipped, "features")[["a", "b"]].to_numpy().reshape(29, 16, 2)
    expected = np.mean([np.corrcoef(features[..., i]) for i in range(2)], axis=0)
    assert_allclose(table(flipped, "similarity").iloc[:, 1:], expected, atol=0.00051)


def test_the_methods_say_what_ran(bold_result, flipped):
    text = (bold_result / "group/CITATION.md").read_text("utf-8")
    assert "0 or 12 mm FWHM" in text and "3 participants through 16 pipelines" in text
    assert "99 times" in text and "Strother et al. (2002)" in text and "Berrett" not in text
    assert " <img" not in (flipped / "group/CITATION.md").read_text("utf-8").replace("\\<", "")


def test_figures_are_saved_and_can_be_drawn_again(bold_result):
    drawn = prepsig.figures(prepsig.load_group(bold_result))
    assert {"specification", "impact", "prediction", "similarity", "maps"} < set(drawn)
    saved = {path.name for path in (bold_result / "group/figures").iterdir()}
    assert saved == {f"{name}.{kind}" for name in drawn for kind in ("svg", "png")}


def test_the_specification_curve_marks_each_pipelines_options():
    y, options = np.arange(20) % 2, list(product("ab", "cde"))
    rng = np.random.default_rng(0)
    features = {own: rng.normal(size=(20, 2)) + y[:, None] * rng.random() * 3 for own in options}
    result = prepsig.multiverse_test(features, y, permutations=99, cv=2, score="brier")
    curve, grid = prepsig.figures(result, ["first", "second"])["specification"].axes
    points = sorted(tuple(p) for line in curve.lines for p in line.get_xydata())
    assert [score for _, score in points] == sorted(result.scores)
    marked = (grid.images[0].get_array()[2::5] < 255).any(axis=2)
    rows = [text.get_text() for text in grid.texts]
    assert [tuple(np.compress(own, rows)) for own in marked.T] == [
        options[j] for j in np.argsort(result.scores)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_pareto_front_is_what_nothing_beats(seed):
    points = np.unique(np.random.default_rng(seed).integers(9, size=(30, 2)), axis=0)
    unbeaten = [j for j, own in enumerate(points) if (points >= own).all(axis=1).sum() == 1]
    assert sorted(pareto_front(*points.T * 1.0)) == unbeaten


def test_a_failure_has_a_page_and_spares_the_last_result(visit, flipped, tmp_path):
    assert write_failure(tmp_path, [HOSTILE]) == tmp_path / "report.html"
    assert visit(tmp_path / "report.html").inner_text("pre") == HOSTILE
    clear_failure(tmp_path)
    assert not list(tmp_path.iterdir())
    earlier = shutil.copytree(flipped, tmp_path / "out")
    assert "earlier result" in write_failure(earlier, ["no"]).read_text("utf-8")
    clear_failure(earlier)
    assert (earlier / "report.html").read_bytes() == (flipped / "report.html").read_bytes()
