import json

import pytest


@pytest.fixture
def write_study(tmp_path, corpus, speech_model, text_model):
    """A study of both small models. Keyword arguments replace its keys, and None removes one."""

    def write(**changes):
        study = {
            "corpus": str(corpus),
            "models": [speech_model, text_model],
            "per_utterance": "all",
            "features": ["acoustics", "phonetics", "speaker"],
            "encode": {"ablate": ["speaker", "acoustics+speaker"]},
            "decode": {"targets": ["speaker", "phone"]},
        }
        path = tmp_path / "study.yaml"
        path.write_text(
            json.dumps({key: value for key, value in (study | changes).items() if value is not None})
        )
        return path

    return write
