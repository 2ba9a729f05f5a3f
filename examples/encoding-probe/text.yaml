# The text half of the encoding-probe study, on all transcripts of train-clean-100. See docs/study-encoding.md.
title: Encoding probes on the text of LibriSpeech train-clean-100
description: spaCy's word vectors stand in for fastText. There is no audio, so no acoustics or phonetics.
corpus: ../data/train-clean-100-text
output: ../output/encoding-text
models:
  - google-bert/bert-base-uncased
  - {id: FacebookAI/roberta-base, share: 0.21}
  - {id: answerdotai/ModernBERT-base, share: 0.21}
features: [speaker, syntax, lexicon]
encode:
  - {title: Encoding, ablate: &ablations [speaker, syntax, lexicon, syntax+lexicon]}
  - {title: "Encoding, split row by row", datasets: bert-base-uncased, ablate: *ablations, split: {group: none}}
decode:
  - {title: "Syntax from word vectors (table 4)", datasets: bert-base-uncased, inputs: lexicon, targets: syntax, split: {group: none}}
  - {title: "The same, split by utterance", datasets: bert-base-uncased, inputs: lexicon, targets: syntax}
  - {title: Decoding, datasets: bert-base-uncased, layers: &layers [0, 4, 8, 12], targets: &targets [syntax, speaker]}
  - {title: "Decoding, split row by row", datasets: bert-base-uncased, layers: *layers, targets: *targets, split: {group: none}}
