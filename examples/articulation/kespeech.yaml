# Articulatory probing across Mandarin sub-dialects. See docs/study-articulation.md.
title: Articulatory features in KeSpeech
corpus: ../data/KeSpeech/Tasks/SubdialectID/test # a Kaldi folder with utt2spk and utt2subdialect
only: {subdialect: {not: Mandarin}}
output: ../output/articulation-kespeech
models: [TencentGameMate/chinese-wav2vec2-base] # a self-supervised model of 12 layers; the paper names none
phones: allosaurus
level: phone
pool: centre
features: [articulation]
split: {group: speaker, balance: subdialect}
decode: {targets: articulation, method: logistic, by: subdialect, reference: Beijing}
