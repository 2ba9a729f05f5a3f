"""The manual's examples run, on small stand-ins for its corpus and model."""

import re
import shutil
from pathlib import Path

import pytest

import actstore
from cluster.study import read_study
from tests.conftest import FEATURES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def workplace(tmp_path_factory, corpus, speech_model):
    folder = tmp_path_factory.mktemp("manual")
    shutil.copytree(corpus, folder / "LibriSpeech/test-clean")
    model = shutil.copytree(speech_model, folder / "facebook/wav2vec2-base-960h")
    actstore.add_features(actstore.extract(corpus, folder / "run.zarr", model, per_utterance="all"), FEATURES)
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, workplace, monkeypatch):
    monkeypatch.chdir(workplace)
    exec("\n".join(examples(page, "python")).replace("layer=[0, 6]", "layer=[0, 2]"), {"__name__": "manual"})
    assert actstore.open("run.zarr").verify() == []


def test_the_study_example_is_valid(tmp_path):
    (tmp_path / "study.yaml").write_text(*examples(ROOT / "docs/study.md", "yaml"))
    assert list(read_study(tmp_path / "study.yaml").questions()) == [
        "encode",
        "decode",
        "decode-2",
        "retrieve",
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text().lower()
