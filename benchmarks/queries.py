"""Reading and selecting, how quickly commands start, and the service beside the Python call."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

import actstore
import cluster
import probes
from actstore.labels import stored_labels
from benchmarks import data, encoding, measure
from benchmarks.data import ABLATIONS, FEATURES

COMMAND = Path(sys.executable).with_name("actstore")


def _cold(function, runs=5):
    def run():
        stored_labels.cache_clear()
        return function()

    return measure.median_time(run, cold=False, runs=runs)


def reading(folder):
    """one layer of 230,000 × 768, and 1% of its rows by speaker, beside a default Zarr array"""
    path, plain = data.stored(folder, 230_000, 13), folder / "plain.zarr"
    speakers = ["17", "101", "230"]
    if not plain.exists():
        actstore.open(path)["model"][["activations"]].isel(layer=[6]).load().to_zarr(
            plain, consolidated=False
        )

    def peer():
        return xr.open_zarr(plain, consolidated=False, chunks=None).sel(layer=6)

    def peer_selection():
        dataset = peer()
        return dataset.activations[np.isin(dataset.speaker.values, speakers)].values

    def ours(where):
        return actstore.select(actstore.open(path)["model"], where, layers=6).activations.values[0]

    (whole, values), (theirs, expected) = (
        _cold(lambda: ours(None)),
        _cold(lambda: peer().activations.values, 3),
    )
    assert np.array_equal(values, expected)
    print(f"=> the layer: {whole:.3f} s, the peer {theirs:.3f} s; {theirs / whole:.1f}x")
    (part, values), (their_part, expected) = (
        _cold(lambda: ours({"speaker": speakers})),
        _cold(peer_selection, 3),
    )
    assert np.array_equal(values, expected)
    print(
        f"=> {len(values):,} rows: {part:.3f} s, {part / whole:.2f} of our whole layer and "
        f"{part / theirs:.2f} of the peer's; the peer selects in {their_part:.3f} s"
    )


def _seconds(*command, runs=5):
    run = lambda: subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)  # noqa: E731
    return measure.median_time(run, cold=False, runs=runs)[0]


def start_up(folder):
    """`actstore --help` and `actstore info` beside `import xarray`"""
    peer = _seconds(sys.executable, "-c", "import xarray")
    for arguments in (["--help"], ["info", data.stored(folder, 230_000, 13)]):
        seconds = _seconds(COMMAND, *arguments)
        print(
            f"=> {arguments[0]}: {seconds:.2f} s, {seconds / peer:.2f} times the {peer:.2f} s of the import"
        )


def commands(folder):
    """each query as a whole command, on one layer of 5,000 and of 230,000 rows"""
    out = folder / "out"
    cases = {
        "select and show": "--where speaker=17",
        "means by speaker": "--mean-by speaker",
        "nearest rows": "--nearest 7",
        "a unit's top rows": "--top-unit 7",
        **{f"to {kind}": f"--out {out}.{kind}" for kind in ("npy", "parquet")},
        "1% to csv": f"--where speaker=17,101,230 --out {out}.csv",
    }
    for name, options in cases.items():
        small, large = (
            _seconds(
                COMMAND,
                "query",
                data.stored(folder, rows, 13, check=False),
                "model",
                "--layer",
                6,
                *options.split(),
                runs=1,
            )
            for rows in (5_000, 230_000)
        )
        print(f"=> {name}: {small:.1f} s and {large:.1f} s")


def service(folder):
    """new questions from warm statistics, through HTTP and as Python calls"""
    path = data.stored(folder, 230_000, 13)
    own = Path(
        tempfile.mkdtemp(dir=Path(os.environ["ACTSTORE_CACHE"]).parent)
    )  # neither side warms the other
    command, environment = [COMMAND, "serve", path, "--port", "0"], os.environ | {"ACTSTORE_CACHE": str(own)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            client = cluster.Client(server.stdout.readline().split()[-1])
            cold, _ = measure.timed(lambda: client.encode("model", FEATURES, ablate=ABLATIONS))
            here, _ = measure.median_time(lambda: encoding.study(path), cold=True, runs=1)
            pairs = []
            for left_out in FEATURES:
                features = [name for name in FEATURES if name != left_out]
                remote, fit = measure.timed(lambda: client.encode("model", features, ablate=[]))
                local, expected = measure.timed(
                    lambda: probes.encode(actstore.open(path)["model"], features, ablate=[])
                )
                measure.agree("UV", float(abs(fit.uv - expected.uv).max()), 0, 1e-6)
                pairs.append((remote, local, remote / local))
            again, _ = measure.timed(lambda: client.encode("model", FEATURES, ablate=ABLATIONS))
        finally:
            server.terminate()
    remote, local, ratio = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"=> cold {cold:.1f} s, in Python {here:.1f} s; another subset {remote:.2f} s, in Python {local:.2f} "
        f"s; {ratio:.2f} times; a "
        f"repeat {again:.2f} s"
    )


CASES = {"read": reading, "start-up": start_up, "queries": commands, "service": service}
