"""The examples in the manual and in docstrings do what they say."""

import doctest
import re
import runpy
import tomllib
from pathlib import Path
from typing import get_args

import pytest

import prepsig.multiverse
import prepsig.pet.frames
from prepsig.study.choosing import choose
from prepsig.study.pipelines import list_pipelines
from prepsig.study.schema import Study, Table, load_study
from prepsig.study.steps import MODELS

ROOT = Path(__file__).resolve().parents[1]


def read(page):
    return (ROOT / page).read_text("utf-8")


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", read(page), re.DOTALL)


@pytest.mark.parametrize(
    ("page", "counts"), [("README.md", [48]), ("docs/study.md", [36, 96, 6, 1])]
)
def test_study_files(page, counts):
    studies = [load_study(tomllib.loads(text)) for text in examples(page, "toml")]
    assert [len(list_pipelines(study)) for study in studies] == counts


def test_the_estimators_by_path():
    mixed, choices = (
        choose(MODELS["scans"], tomllib.loads(text)["evaluation"]["models"])
        for text in examples("docs/models.md", "toml")
    )
    assert [choice.label for choice in mixed] == ["lda", "mahalanobis"]
    assert [own.label for own in choices][1:] == [
        "SVC kernel=poly grid={C=[0.1, 1, 10]}",
        "MLPClassifier hidden_layer_sizes=[20, 10]",
    ]


def test_the_first_python_example():
    names = {}
    exec(examples("docs/python.md", "python")[0], names)
    assert names["result"].p_corrected.min() < 0.05


def test_the_reference_of_options_is_up_to_date():
    written = runpy.run_path(str(ROOT / "docs/write_options.py"))["page"]()
    assert written == read("docs/options.md"), "run: python docs/write_options.py"


def keys_of(table, prefix=""):
    for name, field in table.model_fields.items():
        kinds = field.annotation, *get_args(field.annotation)
        inner = [kind for kind in kinds if kind in Table.__subclasses__()]
        yield from keys_of(inner[0], f"[{name}] ") if inner else [prefix + name]


def test_the_table_of_keys_is_that_of_the_schema():
    table = read("docs/study.md").partition("| Key |")[2].partition("\n\n")[0]
    documented = set()
    for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE):
        first, *others = re.findall("`(.*?)`", cell)
        prefix = "".join(first.rpartition(" ")[:2])
        documented |= {first.strip("[]") if not prefix else first, *(prefix + k for k in others)}
    # Besides its own keys, [data] takes any entity.
    assert documented == {*keys_of(Study), "data"}


def prose(page):
    return re.sub("```.*?```", "", read(page), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall("^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def test_links_and_anchors_resolve():
    broken, count = [], 0
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            count += 1
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert count and not broken, "\n".join(broken)


@pytest.mark.parametrize("module", [prepsig.multiverse, prepsig.pet.frames])
def test_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed
