title: actstore demo
description: >-
  A few minutes of synthetic speech cannot support a finding.
  These figures show what a study looks like, not what the models do with real speech.
corpus: corpus
models: [facebook/wav2vec2-base-960h, google-bert/bert-base-uncased]
per_utterance: all
features: [acoustics, phonetics, speaker, syntax, lexicon]
encode:
  ablate: [acoustics, phonetics, speaker, syntax, lexicon, acoustics+speaker, phonetics+speaker, syntax+lexicon]
decode:
  targets: [speaker, phone, pos]
