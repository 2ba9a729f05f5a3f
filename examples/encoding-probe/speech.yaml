# The speech half of the encoding-probe study, on a part of test-clean. See docs/study-encoding.md. First run:
#   actstore finetune examples/data/LibriSpeech/test-clean examples/output/speaker-tuned \
#     --model facebook/wav2vec2-base-960h --held-out 0.4 --steps 130 --seconds 1
title: Encoding probes on LibriSpeech test-clean
description: >-
  Only utterances that speaker-tuned was not trained on. The aligner's phones stand in for ppgs,
  and spaCy's word vectors for fastText.
corpus: ../data/LibriSpeech/test-clean
tables: ../output/speaker-tuned/utterances.jsonl
only: {finetuning: held-out}
output: ../output/encoding-speech
models: [facebook/wav2vec2-base-960h, ../output/speaker-tuned]
per_utterance: all
features: [acoustics, phonetics, speaker, syntax, lexicon]
split: {test: 0.25, folds: 3} # each speaker has four utterances
encode:
  - title: Encoding
    ablate: &ablations [acoustics, phonetics, speaker, syntax, lexicon, acoustics+speaker, phonetics+speaker, syntax+lexicon]
  - {title: "Encoding, split row by row", datasets: wav2vec2-base-960h, ablate: *ablations, split: {group: none}}
decode:
  - {title: Decoding, targets: [speaker, phone]}
  - {title: "Decoding, split row by row", datasets: wav2vec2-base-960h, targets: [speaker, phone], split: {group: none}}
  - {title: "Speaker from features (table 3)", datasets: wav2vec2-base-960h, inputs: [acoustics, phonetics, acoustics+phonetics], targets: speaker}
compare: [[speaker-tuned, wav2vec2-base-960h]]
