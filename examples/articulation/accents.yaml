# Articulatory probing across accents. See docs/study-articulation.md.
title: Articulatory features in spoken digits, by accent
description: >-
  The Free Spoken Digit Dataset stands in for KeSpeech, and PocketSphinx's phone recogniser for Allosaurus.
  It has six speakers, so three train and three test.
corpus: ../data/fsdd
output: ../output/articulation-accents
models: [facebook/wav2vec2-base-960h]
phones: pocketsphinx
level: phone
pool: centre
features: [articulation]
split: {group: speaker, stratify: accent, test: 0.5, folds: 3}
decode: {targets: articulation, method: logistic, by: accent, reference: USA/neutral}
