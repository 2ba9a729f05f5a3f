# The whole encoding-probe paper (arXiv 2605.00607), on its own corpus and models. See docs/study-encoding.md.
title: Encoding probes on LibriSpeech train-clean-100
corpus: ../data/LibriSpeech/train-clean-100
output: ../output/encoding-paper
per_utterance: 15
models:
  # The paper repeats these two with eleven samples. Each seed draws its sample from these larger ones.
  - {id: facebook/wav2vec2-base, per_utterance: 165}
  - {id: google-bert/bert-base-uncased, per_utterance: all}
  - facebook/wav2vec2-base-960h
  - superb/wav2vec2-base-superb-sid
  - facebook/wav2vec2-large
  - facebook/wav2vec2-large-960h
  - facebook/hubert-base-ls960
  - facebook/hubert-large-ll60k
  - facebook/hubert-large-ls960-ft
  - microsoft/wavlm-base
  - {id: FacebookAI/roberta-base, per_utterance: 10}
  - {id: answerdotai/ModernBERT-base, per_utterance: 10}
  # actstore finetune ../data/LibriSpeech/train-clean-100 ../output/wav2vec2-sid --model facebook/wav2vec2-base
  - ../output/wav2vec2-sid
features:
  - acoustics
  - phonetics: {source: ppgs}
  - speaker
  - syntax
  - lexicon: {vectors: facebook/fasttext-en-vectors}
split: {group: none} # row by row, as in the paper
encode:
  - title: Speech models (A.5)
    datasets: &speech [wav2vec2-base, wav2vec2-base-960h, wav2vec2-sid, wav2vec2-base-superb-sid, wav2vec2-large,
      wav2vec2-large-960h, hubert-base-ls960, hubert-large-ll60k, hubert-large-ls960-ft, wavlm-base]
    per_utterance: 15
    ablate: &ablations [acoustics, phonetics, speaker, syntax, lexicon, acoustics+speaker, phonetics+speaker, syntax+lexicon]
  - {title: Text models (A.5), datasets: &text [bert-base-uncased, roberta-base, ModernBERT-base], per_utterance: 10, ablate: *ablations}
  - title: Eleven samples of speech
    datasets: wav2vec2-base
    per_utterance: 15
    seeds: &seeds [0, 100, 200, 300, 400, 500, 600, 700, 800, 900, 1000]
    ablate: *ablations
  - {title: Eleven samples of text, datasets: bert-base-uncased, per_utterance: 10, seeds: *seeds, ablate: *ablations}
  - title: Three forms of phonetics (A.2)
    datasets: wav2vec2-base
    per_utterance: 15
    features: [phonetics, "onehot:phonetics", "id:phonetics"]
    ablate: []
    alone: true
decode:
  - {title: Decoding speech models, datasets: *speech, per_utterance: 15, targets: [speaker, "onehot:phonetics", syntax, lexicon]}
  - {title: Decoding text models, datasets: *text, per_utterance: 10, targets: [syntax, lexicon]}
  - title: Decoding three forms of phonetics (A.2)
    datasets: wav2vec2-base
    per_utterance: 15
    targets: [phonetics, "onehot:phonetics", "id:phonetics"]
  - title: Speaker from acoustics and phonetics (A.3, table 3)
    datasets: wav2vec2-base-960h
    inputs: [acoustics, phonetics, acoustics+phonetics]
    targets: speaker
  - {title: "Syntax from word vectors (A.4, table 4)", datasets: roberta-base, inputs: lexicon, targets: syntax}
