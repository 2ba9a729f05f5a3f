# Contrastive alignment of a small encoder to a language model. See docs/study-alignment.md.
# For your own recordings, point `corpus` at their arrays and edit encoder.py. To make these arrays:
#   actstore extract examples/data/LibriSpeech/test-clean examples/output/mel.zarr --model log-mel --per-utterance all --keep-silence
#   actstore query examples/output/mel.zarr log-mel --out examples/output/mel.arrays
title: Aligning an encoder of log-mel arrays to GPT-2
description: Log-mel arrays of read speech stand in for brain recordings.
corpus: ../output/mel.arrays
alignments: ../output/mel.arrays
output: ../output/alignment
per_utterance: all
models:
  - {id: openai-community/gpt2, level: utterance, layers: [6]}
  - {id: "module:encoder.py:raw", name: raw}
  - {id: "module:encoder.py:encoder", name: before}
  - {id: "module:encoder.py:encoder", name: after, align: {targets: gpt2, epochs: 15, batch_size: 64}}
decode: {title: Phoneme probe, datasets: [raw, before, after], targets: phone}
retrieve: {targets: gpt2}
compare: [[after, before], [after, raw]]
