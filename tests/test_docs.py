"""The manual's examples run, on small stand-ins for its corpus and model."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import actstore
from cluster.cli import build_parser, main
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
    "page",
    [page for page in PAGES if examples(page, "python") and page.name != "service.md"],
    ids=lambda page: page.name,
)
def test_python_examples_run(page, workplace, monkeypatch):
    monkeypatch.chdir(workplace)
    exec("\n".join(examples(page, "python")).replace("layer=[0, 6]", "layer=[0, 2]"), {"__name__": "manual"})
    assert actstore.open("run.zarr").verify() == []


def commands(page):
    lines = (line for block in examples(page, "sh") for line in block.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("actstore ")]


def test_the_tutorial_runs(workplace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("LibriSpeech", "facebook"):
        Path(name).symlink_to(workplace / name)
    for command in commands(ROOT / "docs/tutorial.md"):
        assert main(command + ["--no-ray"] * (command[0] in ("extract", "features"))) == 0
    assert "Each layer was predicted from acoustics, phonetics, speaker" in Path("report.html").read_text()


def test_every_command_and_study_file_is_understood():
    assert all(build_parser().parse_args(command) for page in PAGES for command in commands(page))
    studies = [
        read_study(path)
        for path in ROOT.glob("examples/*/*.yaml")
        if path.parent.name != "clusters" and path.parent.name != "output"
    ]
    assert len(studies) == 7
    assert all(study.questions() and study.requests() and study.sources() is not None for study in studies)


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
