"""Synthesise the demo corpus's audio from its transcripts. Needs `flite` on the PATH."""

import subprocess
import tempfile
from pathlib import Path

import soundfile

CORPUS = Path(__file__).parents[1] / "cluster/demo/corpus"

with tempfile.TemporaryDirectory() as scratch:
    wave = Path(scratch, "spoken.wav")
    for transcript in sorted(CORPUS.glob("*/*/*.trans.txt")):
        for line in transcript.read_text().splitlines():
            name, text = line.split(maxsplit=1)
            voice = name.partition("-")[0]
            subprocess.run(["flite", "-voice", voice, "-t", text.lower(), "-o", wave], check=True)
            soundfile.write(transcript.with_name(f"{name}.ogg"), *soundfile.read(wave))
