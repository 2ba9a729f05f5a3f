"""Matching the alignments that a user has, as TextGrids or CTM files, to the utterances."""

import json
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from actstore.align.textgrid import Interval, read_tiers, spoken_tiers
from actstore.corpus.base import CorpusOptions, Source, Utterance
from actstore.corpus.paths import stem
from actstore.errors import InputError, UtteranceError, some
from actstore.store.folder import Folder, Location, read_file
from actstore.tables import TEXT, read_lines

UNMATCHED = "alignments that match no utterance"


def attach_alignments(table: pd.DataFrame, options: CorpusOptions, source: Source) -> pd.DataFrame:
    """Fill the columns `textgrid` and `ctm`, and take the text from them where there is none."""
    places = [locate_files(location) for location in options.alignments]
    grids = {name: path for place in places for name, path in place.by_stem(".textgrid").items()}
    ctms = [place.path(name) for place in places for name in place.ending(".ctm", "ctm")]
    if grids and ctms:
        raise InputError("The alignments hold both TextGrids and CTM files. Name one kind.")
    if grids:
        table = table.assign(textgrid=match_files(table, grids, source))
    elif ctms:
        table = table.assign(ctm=_from_ctm(table, ctms, source))
    supplied = (table["textgrid"] != "") | (table["ctm"] != "")
    if places and not supplied.any():
        raise InputError(
            f"None of the alignments in {some(options.alignments)} matches an utterance. TextGrids and CTM "
            f"lines must be named as the utterances or their audio are: {some(table['id'], 3)}."
        )
    if supplied.any() and options.aligner is None:
        source.problems["utterances without an alignment"] += list(table["id"][~supplied])
    lacking = supplied & (table["text"] == "")
    if supplied.any() and (options.aligner is None or lacking.any()):
        _check_tiers(table["textgrid"][table["textgrid"] != ""].iloc[:20], options)
    rows = table.loc[lacking, ["id", "segment", "textgrid", "ctm"]].to_dict("records")
    table.loc[lacking, "text"] = [_spoken_text(Utterance(**row), options) for row in rows]
    return table


def locate_files(location: Location) -> Source:
    folder = Folder.at(location)
    if folder.kind() is None:
        raise InputError(f"There are no alignments at {folder}. Check the path.")
    return Source(*Folder.holding(folder.url)) if folder.kind() == "file" else Source(folder)


def match_files(table: pd.DataFrame, files: dict[str, str], source: Source) -> pd.Series:
    """For each utterance, the file named as it or its audio is. Of namesakes, the one in the same folders."""
    by_name = defaultdict(list)
    for relative, path in files.items():
        by_name[relative.rpartition("/")[2]].append((f"/{relative}", path))
    # A name that several recordings share says nothing without their folders.
    audio_stems = pd.Series([stem(audio) for audio in table["audio"].unique() if audio])
    shared = set(audio_stems[audio_stems.duplicated()])

    def match(name: str, audio: str) -> str:
        for own in (f"/{name}", audio.rpartition(".")[0]):
            base = own.rpartition("/")[2]
            found = by_name.get(base, [])
            if len(found) > 1 or base in shared:
                found = [
                    each
                    for each in found
                    if each[0].endswith(own) or (own.endswith(each[0]) and each[0] != f"/{base}")
                ]
            if len(found) == 1:
                return str(found[0][1])
        return ""

    matched = [match(name, audio) for name, audio in zip(table["id"], table["audio"], strict=True)]
    used = set(matched)
    source.problems[UNMATCHED] += sorted(name for name, path in files.items() if path not in used)
    return pd.Series(matched, table.index, TEXT)


def _check_tiers(files: Iterable[str], options: CorpusOptions) -> None:
    """A tier name that none of these files has is the user's mistake, not one file's."""
    error = None
    for file in files:
        try:
            spoken_tiers(read_tiers(read_file(file)), options.word_tier, options.phone_tier)
            return
        except UtteranceError as raised:
            error = error or f"{file} cannot be used: {raised}."
    if error:
        raise InputError(error)


def _spoken_text(utterance: Utterance, options: CorpusOptions) -> str:
    try:
        if utterance.ctm:
            words = json.loads(utterance.ctm)["words"]
        else:
            tiers = read_tiers(read_file(utterance.textgrid), utterance)
            words = spoken_tiers(tiers, options.word_tier, options.phone_tier)[0]
    except UtteranceError:  # aligning it gives the reason
        return ""
    return " ".join(part for *_, word in words for part in word.split())


def _from_ctm(table: pd.DataFrame, files: list[str], source: Source) -> pd.Series:
    """Lines are NAME CHANNEL START DURATION LABEL. A file with "phon" in its name holds phones."""
    tiers: dict[str, dict[str, list[Interval]]] = {"words": defaultdict(list), "phones": defaultdict(list)}
    for file in files:
        tier = tiers["phones" if "phon" in file.rpartition("/")[2].lower() else "words"]
        for number, line in read_lines(file):
            try:
                if not line.startswith(";;"):
                    name, _, start, duration, label, *_ = line.split()
                    tier[name].append((float(start), round(float(start) + float(duration), 6), label))
            except ValueError:
                raise InputError(
                    f"{file}, line {number}: a CTM line is NAME CHANNEL START DURATION LABEL."
                ) from None
    names, used = tiers["words"].keys() | tiers["phones"].keys(), set()

    def intervals(name: str, recording: str, audio: str, segment: str) -> str:
        key = next(
            (each for each in (name, recording, name.rpartition("/")[2], stem(audio)) if each in names), None
        )
        if key is None:
            return ""
        used.add(key)
        first, last = (0, float("inf")) if key == name else Utterance(name, segment=segment).bounds()
        return json.dumps(
            {
                kind: [
                    (round(max(0, start - first), 6), round(end - first, 6), label)
                    for start, end, label in sorted(tier.get(key, []))
                    if first <= (start + end) / 2 < last
                ]
                for kind, tier in tiers.items()
            }
        )

    rows = zip(
        table["id"], table.get("recording", table["id"]), table["audio"], table["segment"], strict=True
    )
    found = pd.Series([intervals(*row) for row in rows], table.index, TEXT)
    source.problems[UNMATCHED] += sorted(names - used)
    return found
