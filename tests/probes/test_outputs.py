import base64
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import probes
from actstore import InputError, StoreError
from probes.figures import drawings
from tests.samples import simulate

NASTY = "<script>$x^$</script>"
SETS = ["acoustics", "speaker", "phone"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    data = simulate(layers=3).assign_attrs(name=NASTY)
    data = data.assign_coords(
        speaker=("row", np.array([f"={name}" for name in data.speaker.values], dtype=object))
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACTSTORE_CACHE_GB", "0")
        found = {
            "encode": probes.encode(
                data, SETS, ablate=[*SETS, SETS[:2]], shares=True, per_unit=True, predictions=True
            ),
            "deeper": probes.encode(simulate(layers=5).assign_attrs(name="deeper"), SETS),
            "banded": probes.encode(data, SETS, method="banded"),
            "decode": probes.decode(
                data, ["phone", "lexicon"], by="speaker", control="word", given="acoustics", predictions=True
            ),
            "inputs": probes.decode(data, "phone", inputs=["acoustics", "lexicon"]),
            "retrieve": probes.retrieve(data, "lexicon"),
            "similarity": probes.similarity(data),
            "repeat": probes.repeat(probes.decode, data, "phone", seeds=[0, 1]),
        }
    return found | {
        f"compare {name}": probes.compare(found[name], found[name])
        for name in ("encode", "decode", "retrieve")
    }


def test_every_result_survives_saving(results, tmp_path):
    for result in results.values():
        probes.save(result, tmp_path / "result.zarr")
        loaded = probes.load(tmp_path / "result.zarr")
        xr.testing.assert_identical(loaded, result)
        assert list(loaded) == list(result)


def test_a_damaged_result_is_refused_and_other_folders_are_safe(results, tmp_path):
    probes.save(results["encode"], tmp_path / "result.zarr")
    (tmp_path / "result.zarr/uv/c/0/0").unlink()
    with pytest.raises(StoreError, match="damaged"):
        probes.load(tmp_path / "result.zarr")
    (tmp_path / "precious.zarr").mkdir()
    (tmp_path / "precious.zarr/data").touch()
    with pytest.raises(InputError, match="something other than"):
        probes.save(results["encode"], tmp_path / "precious.zarr")


def test_csv_files_hold_the_scores_and_no_formula(results, tmp_path):
    written = probes.save(results["encode"], tmp_path / "e.csv")
    assert [path.name for path in written] == ["e.csv", "e-feature_set.csv", "e-among.csv"]
    table = pd.read_csv(written[0]).set_index(["layer", "removed"])
    assert table.gap_low[2, "acoustics+speaker"] == pytest.approx(results["encode"].gap_low[2, -1])
    main, levels = map(pd.read_csv, probes.save(results["decode"], tmp_path / "d.csv"))
    assert len(main) == 3 * 2
    assert set(levels.level) == {"'=s0", "'=s1", "'=s2", "'=s3"}


def test_the_encoding_figure_shows_the_numbers(results):
    fit = results["encode"]
    lines = {line.get_label(): line for axes in probes.plot(fit).axes for line in axes.lines}
    assert lines["Full probe"].get_linestyle() == "--"
    np.testing.assert_allclose(lines["Full probe"].get_ydata(), fit.uv.sel(removed="none"))
    np.testing.assert_allclose(
        lines["− acoustics − speaker"].get_ydata(), fit.uv.sel(removed="acoustics+speaker")
    )
    panel = probes.plot([fit, results["deeper"]], kind="gap").axes[0]
    assert panel.get_xlabel() == "Relative depth"
    assert [list(line.get_xdata()) for line in panel.lines[1:]] == [[0, 0.5, 1], [0, 0.25, 0.5, 0.75, 1]]


def test_the_decoding_figure_shows_its_baseline(results):
    curve, baseline, _ = probes.plot(results["decode"]).axes[0].lines
    np.testing.assert_allclose(curve.get_ydata(), results["decode"].accuracy[:, 0])
    assert baseline.get_ydata()[0] == results["decode"].accuracy_baseline[0, 0]
    assert list(drawings([results["decode"]])) == [
        "scores",
        "macro_f1",
        "selectivity",
        "gain",
        "breakdown",
        "levels",
    ]


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_figures_are_saved_in_each_format(results, tmp_path, suffix, start):
    probes.plot(results["decode"].sel(layer=1), tmp_path / f"figure.{suffix}")
    assert (tmp_path / f"figure.{suffix}").read_bytes().startswith(start)


def test_the_report_is_self_contained_and_keeps_text_as_text(results, tmp_path):
    page = probes.report(list(results.values()), tmp_path / "report.html", title=NASTY).read_text()
    assert {"Encoding", "Decoding", "Retrieval", "Similarity", "Comparison"} <= set(
        re.findall("<h2.*?>(.*?)</h2>", page)
    )
    assert "<script" not in page
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))
    assert not any(b"<script" in base64.b64decode(image) for image in re.findall('base64,(.*?)"', page))
    assert f"{results['encode'].uv[1, 0].item():.4f}" in page
