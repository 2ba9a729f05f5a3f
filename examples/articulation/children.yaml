# Articulatory probing with adults against children. See docs/study-articulation.md.
title: Articulatory features in children's and adults' English
description: speechocean762 stands in for KeSpeech, and PocketSphinx's phone recogniser for Allosaurus.
corpus: ../data/speechocean762
output: ../output/articulation-children
models: [facebook/wav2vec2-base-960h]
phones: pocketsphinx
level: phone
pool: centre
features: [articulation]
labels:
  age_group: {child: {age: {max: 17}}, adult: {age: {min: 18}}}
split: {group: speaker, balance: age_group, test: 0.4}
decode: {targets: articulation, method: logistic, by: age_group, reference: adult}
