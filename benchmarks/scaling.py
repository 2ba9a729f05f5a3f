"""More workers and more utterances."""

import shutil
import time

import numpy as np

import actstore
import cluster
from actstore.corpus.reading import read_corpus
from benchmarks import data, encoding, measure, sources
from benchmarks.extraction import real_utterances, write_corpus
from benchmarks.sources import Frames


def _two_against_one(work):
    """`work(ray, workers)` gives the seconds of each of its parts."""
    seconds = []
    for workers in (1, 2):
        with cluster.connect(cpus=workers) as ray:
            seconds.append(work(ray, workers))
    for part in seconds[0]:
        one, two = (each[part] for each in seconds)
        print(f"=> {part}: {one:.1f} s on one worker, {two:.1f} s on two; {one / two:.2f}x")


def probe_workers(folder):
    """the encoding study on two one-core workers against one; medians of three cold runs"""

    def run(ray, _):
        encoding.study(data.stored(folder, 5_000, 13), executor=ray)  # starts the workers

        def seconds():
            path = data.stored(folder, 230_000, 13)  # into the page cache again
            return measure.median_time(lambda: encoding.study(path, executor=ray), cold=True, runs=1)[0]

        return {"the encoding study": np.median([seconds() for _ in range(3)])}

    _two_against_one(run)


def source_workers(folder):
    """aligning and feature sources on two one-core workers against one, with their start-up taken off"""
    every = real_utterances()
    corpus = write_corpus(folder / "scaling", every[::4], audio=True)
    few = write_corpus(
        folder / "scaling-few", sorted(every, key=lambda each: len(each.text))[:40], audio=True
    )
    stores = {
        "acoustics": sources.speech_store(folder, 200)[0],
        "syntax": sources.text_store(folder, 10_000)[0],
        "lexicon": sources.text_store(folder, 100_000)[0],
    }
    warming = sources.text_store(folder, 2_000)[0]

    def stages(ray, _):
        found = {}
        for source in (few, corpus):
            shutil.rmtree(store := source.with_suffix(".zarr"), ignore_errors=True)
            options = {"per_utterance": "all", "keep_silence": True}
            extraction = actstore.prepare(source, store, actstore.Module(Frames()), **options)
            found["alignment"] = measure.timed(lambda: extraction.run(_TasksOnly(ray)))[0]
        sources.adding(few.with_suffix(".zarr"), "acoustics", ray)
        sources.adding(warming, ["syntax", "lexicon"], ray)
        return found | {feature: sources.adding(store, feature, ray) for feature, store in stores.items()}

    _two_against_one(stages)


def posterior_workers(folder):
    """the sources that run a network, on two cores against one, less the time for one utterance"""
    short = sorted(real_utterances(), key=lambda each: len(each.text))[:40]
    one, many = (sources.speech_store(folder, count, short)[0] for count in (1, 544))
    features = {"CTC": sources.CTC_MODEL, "ppgs": f"ppgs:{sources.ppgs_weights(folder)}"}

    def seconds(ray, source):
        start_up, total = (sources.adding(store, f"phonetics:source={source}", ray) for store in (one, many))
        return total - start_up

    for source in features.values():  # the driver's imports
        sources.adding(one, f"phonetics:source={source}")
    _two_against_one(lambda ray, _: {name: seconds(ray, source) for name, source in features.items()})


class _TasksOnly:
    """The executor without its actors, whose start-up would count."""

    def __init__(self, ray):
        self.submit, self.slots = ray.submit, ray.slots


def extraction_workers(folder):
    """BERT on two one-core actors against one, less the time for one utterance"""
    every = real_utterances()
    corpus = write_corpus(
        folder / "scaling-text", [every[index % len(every)] for index in range(800)], audio=False
    )

    def run(ray, count):
        shutil.rmtree(store := folder / "scaling-text.zarr", ignore_errors=True)
        one = write_corpus(folder / "scaling-one", [min(every, key=lambda each: len(each.text))], audio=False)
        model = "google-bert/bert-base-uncased"
        start_up, total = (
            measure.timed(
                lambda: actstore.extract(source, store, model, name=source.name, executor=ray, workers=count)
            )[0]
            for source in (one, corpus)
        )
        print(f"{count}: {total:.1f} s in all, {start_up:.1f} s for one utterance")
        return {"BERT": total - start_up}

    actstore.prepare(corpus, folder / "unused.zarr", "google-bert/bert-base-uncased")  # imports
    _two_against_one(run)


def _drive(folder, count):
    """Segments of one short file, so that the corpus costs no disk and the model next to nothing."""
    import soundfile

    soundfile.write(folder / "sound.wav", np.random.default_rng(0).normal(0, 0.1, 4800), 16000)
    lines = (f"u{number:07},sound.wav,s{number // 100},{number % 7}\n" for number in range(count))
    (manifest := folder / f"{count}.csv").write_text("id,audio,speaker,session\n" + "".join(lines))
    shutil.rmtree(store := manifest.with_suffix(".zarr"), ignore_errors=True)
    with cluster.connect() as ray:
        before, busy = measure.peak_gigabytes(), time.process_time()
        seconds, _ = measure.timed(
            lambda: actstore.extract(
                manifest, store, actstore.Module(Frames()), keep_silence=True, executor=ray
            )
        )
        busy, peak = time.process_time() - busy, measure.peak_gigabytes()
    reading, _ = measure.timed(lambda: read_corpus(manifest))
    array = actstore.open(store).group("Frames").array("activations")
    return (
        f"=> {count:,} utterances, {array.rows:,} rows in {array.blocks} blocks: read in {reading:.1f} s, "
        f"all done in {seconds:.0f} s; the driver's CPU {1e6 * busy / count:.0f} µs an utterance and "
        f"{1e3 * busy / array.blocks:.0f} ms a block, its peak {peak:.2f} GB "
        f"({before:.2f} before)"
    )


def utterances(folder):
    """the driver at 30,000 and at 300,000 utterances, with a trivial model"""
    for count in (30_000, 300_000):
        print(measure.in_fresh_process(_drive, folder, count))


CASES = {
    "probe-workers": probe_workers,
    "source-workers": source_workers,
    "posterior-workers": posterior_workers,
    "extraction-workers": extraction_workers,
    "utterances": utterances,
}
