# The encoding-probe study (arXiv 2605.00607) on a small corpus. See docs/study.md.
title: Encoding probes on LibriSpeech test-clean
corpus: LibriSpeech/test-clean # put or link it beside this file
output: output
models: [facebook/wav2vec2-base-960h, google-bert/bert-base-uncased]
per_utterance: all # an hour of speech takes 6 GB; the paper samples 15 frames or 10 tokens from 100 hours
features: [acoustics, phonetics, speaker, syntax, lexicon]
encode:
  ablate: [acoustics, phonetics, speaker, syntax, lexicon, acoustics+speaker, phonetics+speaker, syntax+lexicon]
decode:
  targets: [speaker, phone, syntax, lexicon]
