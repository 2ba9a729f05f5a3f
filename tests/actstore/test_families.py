"""One suite that every model family inherits."""

import itertools
import shutil
from functools import partial

import numpy as np
import pytest
import soundfile
import torch
import transformers
import xarray as xr

import actstore
from actstore import recording
from actstore.models.plain import PlainRunner
from tests.samples import add_utterance, copy_corpus, corpus_files

pytestmark = pytest.mark.filterwarnings("error::actstore.models.loading.SlowPathWarning")

SMALL = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 64}
CONVOLUTIONS = {"conv_dim": (16,) * 7, "num_conv_pos_embedding_groups": 4}
PRE_NORM = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Two sentences, an 11,000-sample clip of two words, and one twice as long of twelve."""
    corpus = copy_corpus(tmp_path_factory.mktemp("clips"), per_speaker=1)
    for speaker in ("awb", "kal16"):
        shutil.rmtree(corpus / speaker)
    samples, _ = soundfile.read(corpus_files(corpus)["rms-synthetic-0000"][0])
    add_utterance(corpus, "s-1-short", "THE TABLE", samples[5000:16000])
    add_utterance(
        corpus, "s-1-twice", "WE DON'T KNOW WHO CARRIED THE HEAVY TABLE UP THE OLD STAIRS", samples[:22000]
    )
    return corpus


def row_errors(ours, expected):
    return np.linalg.norm(ours - expected, axis=-1) / np.linalg.norm(expected, axis=-1)


class Family:
    published = None  # or else `config` gives a small model with random weights
    head = "AutoModel"
    final_norm = None  # the submodule that `transformers` puts after the last block, if any
    is_packed = True
    worst_row = 2e-4

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, tmp_path_factory):
        if cls.published:
            return cls.published
        folder = tmp_path_factory.mktemp("model")
        torch.manual_seed(0)
        network = getattr(transformers, cls.head).from_config(cls.config())
        with torch.no_grad():  # fresh norms and biases are 1 and 0, which would hide mistakes
            for parameter in network.parameters():
                parameter += torch.randn_like(parameter) * (0.2 if parameter.ndim == 1 else 0.05)
        network.save_pretrained(folder)
        cls.preprocessor().save_pretrained(folder)
        return str(folder)

    @pytest.fixture(scope="class")
    @classmethod
    def extracted(cls, model, clips, tmp_path_factory):
        """The dataset, and the most utterances that shared a forward pass."""
        passes, original = [], PlainRunner.collect
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(recording.BATCH_POSITIONS, "cpu", 3000)
            patch.setattr(
                PlainRunner, "collect", lambda *each: passes.append(len(each[2])) or original(*each)
            )
            return cls.extract(model, clips, tmp_path_factory.mktemp("store")), passes[-1]

    @staticmethod
    def extract(model, corpus, folder, **options):
        options |= {"name": "it", "per_utterance": "all", "keep_silence": True}
        return actstore.extract(corpus, folder / "a.zarr", model, **options)["it"].load()

    @pytest.fixture(scope="class")
    @classmethod
    def expected(cls, model, clips):
        """Each utterance alone through `transformers`, with the last layer taken before any final norm."""
        network = transformers.AutoModel.from_pretrained(model).eval()
        network = network.get_encoder() if network.config.is_encoder_decoder else network
        before_norm, states = [], {}
        if cls.final_norm:
            norm = network.get_submodule(cls.final_norm)
            norm.register_forward_pre_hook(lambda _, inputs: before_norm.append(inputs[0]))
        for name, (audio, text) in corpus_files(clips).items():
            with torch.no_grad():
                layers = list(
                    network(**cls.inputs(model, audio, text), output_hidden_states=True).hidden_states
                )
            states[name] = torch.cat(layers[:-1] + (before_norm or layers)[-1:]).numpy()
        return states

    def assert_equal_to_plain(self, dataset, expected):
        for name, rows in dataset.groupby("utterance"):
            plain = expected[name][dataset.layer.values][:, rows.position.values]
            ours = rows.activations.values
            assert row_errors(ours.reshape(len(ours), -1), plain.reshape(len(ours), -1)).max() < 2e-4
            assert row_errors(ours, plain).max() < self.worst_row

    def test_every_row_of_every_layer_equals_the_plain_pass(self, extracted, expected):
        dataset, _ = extracted
        assert list(dataset.layer) == list(range(len(expected["s-1-short"])))
        assert dataset.attrs["last_layer"] == "before any final norm"
        self.assert_equal_to_plain(dataset, expected)

    def test_utterances_share_a_pass_only_on_the_fast_path(self, extracted):
        dataset, last_pass = extracted
        assert (last_pass > (dataset.utterance == dataset.utterance[-1]).sum()) == self.is_packed

    def test_rows_do_not_depend_on_neighbours_order_or_layers(self, model, extracted, clips, tmp_path):
        for new, old in (("a-1-1", "s-1-twice"), ("a-1-2", "s-1-short")):
            audio, text = corpus_files(clips)[old]
            add_utterance(tmp_path / "corpus", new, text, soundfile.read(audio)[0])
        swapped = self.extract(model, tmp_path / "corpus", tmp_path, layers=[0, 2])
        dataset = extracted[0].sel(layer=[0, 2])
        ours = xr.concat(
            [dataset.activations[:, dataset.utterance == each] for each in ("s-1-twice", "s-1-short")], "row"
        )
        assert row_errors(swapped.activations.values, ours.values).max() < 2e-5

    @pytest.mark.gpu
    def test_on_a_gpu(self, model, clips, expected, tmp_path):
        torch.cuda.reset_peak_memory_stats()
        self.assert_equal_to_plain(self.extract(model, clips, tmp_path), expected)
        assert torch.cuda.max_memory_allocated() > 0


class SpeechFamily(Family):
    preprocessor = transformers.Wav2Vec2FeatureExtractor
    frames, first_time = 34, 0.0125  # of 11,000 samples

    @staticmethod
    def inputs(model, audio, text):
        samples, rate = soundfile.read(audio, dtype="float32")
        return transformers.AutoFeatureExtractor.from_pretrained(model)(
            samples, sampling_rate=rate, return_tensors="pt"
        )

    def test_frame_times(self, extracted):
        rows = extracted[0].isel(row=extracted[0].utterance == "s-1-short")
        assert list(rows.position) == list(range(self.frames))
        np.testing.assert_allclose(rows.time, self.first_time + 0.02 * np.arange(self.frames))


class TextFamily(Family):
    start = ""  # what must be put before the text
    first_position = 1

    @staticmethod
    def preprocessor():
        return transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")

    @classmethod
    def inputs(cls, model, audio, text):
        return {
            "input_ids": transformers.AutoTokenizer.from_pretrained(model)(
                cls.start + text, return_tensors="pt"
            ).input_ids
        }

    def test_tokens_keep_their_words_and_special_ones_get_no_row(self, extracted, clips):
        rows = extracted[0].isel(row=extracted[0].utterance == "s-1-twice")
        text = corpus_files(clips)["s-1-twice"][1]
        assert list(rows.position) == list(range(self.first_position, self.first_position + len(rows.row)))
        assert "".join(
            text[start:end] for start, end in zip(rows.char_start.values, rows.char_end.values, strict=True)
        ) == text.replace(" ", "")
        assert [word for word, _ in itertools.groupby(rows.word.values)] == text.split()


class TestWav2Vec2(SpeechFamily):
    published = "facebook/wav2vec2-base-960h"
    worst_row = 5e-4  # the plain pass's own worst rows are 2.2e-4 from float64's, and ours add to that


class TestWav2Vec2PreTrained(SpeechFamily):
    head = "AutoModelForPreTraining"
    config = partial(transformers.Wav2Vec2Config, **SMALL, **CONVOLUTIONS)


class TestWav2Vec2LargeWithSpeakerHead(SpeechFamily):
    head, final_norm = "AutoModelForAudioClassification", "encoder.layer_norm"
    config = partial(transformers.Wav2Vec2Config, **SMALL, **CONVOLUTIONS, **PRE_NORM)


class TestHubert(SpeechFamily):
    config = partial(transformers.HubertConfig, **SMALL, **CONVOLUTIONS)


class TestHubertLarge(SpeechFamily):
    head, final_norm = "AutoModelForCTC", "encoder.layer_norm"
    config = partial(transformers.HubertConfig, **SMALL, **CONVOLUTIONS, **PRE_NORM)


class TestWavLM(SpeechFamily):
    is_packed = False
    config = partial(transformers.WavLMConfig, **SMALL, **CONVOLUTIONS)


class TestWavLMLarge(TestWavLM):
    final_norm = "encoder.layer_norm"
    config = partial(transformers.WavLMConfig, **SMALL, **CONVOLUTIONS, **PRE_NORM)


class TestWhisper(SpeechFamily):
    published, final_norm = "openai/whisper-tiny", "layer_norm"
    frames, first_time = 35, 0


class TestAnotherSpeechEncoder(SpeechFamily):
    is_packed = False
    config = partial(transformers.Data2VecAudioConfig, **SMALL, **CONVOLUTIONS)


class TestBert(TextFamily):
    published = "google-bert/bert-base-uncased"


class TestRoberta(TextFamily):
    published = "FacebookAI/roberta-base"


class TestModernBert(TextFamily):
    published, final_norm = "answerdotai/ModernBERT-base", "final_norm"


class TestGpt2(TextFamily):
    published, final_norm, start = "distilbert/distilgpt2", "ln_f", "<|endoftext|>"


class TestAnEncoderThatReusesOneBlock(TextFamily):
    is_packed = False
    config = partial(transformers.AlbertConfig, **SMALL, vocab_size=30522, embedding_size=8)


class TestAnotherDecoder(TextFamily):
    is_packed, final_norm, start = False, "norm", "<|endoftext|>"
    config = partial(transformers.LlamaConfig, **SMALL, vocab_size=50257)
    preprocessor = partial(transformers.AutoTokenizer.from_pretrained, "distilbert/distilgpt2")


class TestAnEncoderBesideADecoder(TextFamily):
    is_packed, final_norm = False, "final_layer_norm"
    config = partial(
        transformers.T5Config, vocab_size=30522, d_model=32, d_kv=16, d_ff=64, num_layers=3, num_heads=2
    )
