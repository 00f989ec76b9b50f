"""The real models, against each library's own pipeline."""

import numpy as np
import pytest
import torch
from scipy.io import wavfile

from flocktune.trainer.corpora import Clip
from flocktune.trainer.errors import DataError
from flocktune.trainer.extraction import Replay, build_recipe
from flocktune.trainer.extraction.pretrained import pin_models
from flocktune.trainer.extraction.processing import subtract_noise
from tests.corpora.helpers import shared
from tests.media.download_models import BERT, DETR, EFFICIENTNET, VIT, WAV2VEC2
from tests.media.helpers import crema, extractor, inputs, outcomes, tone, write_video, write_wav


@pytest.fixture(scope="module")
def videos():
    return sorted([*shared("crema_d_clips").glob("*/*.flv"), *shared("ravdess_clips").glob("*/*.mp4")])


@pytest.mark.parametrize(("preset", "model", "width"), [("ecmaf", VIT, 768), ("branchformer", EFFICIENTNET, 1408)])
def test_faces_of_the_nine_videos_match_the_librarys_pipeline(videos, preset, model, width):
    from PIL import Image

    from benchmarks.extraction.plain import PlainEncoder

    made, plain = extractor(preset, fps=2), PlainEncoder(model)
    clips = [Clip(video=video, end=0.6) for video in videos]
    assert len(clips) == 9
    for clip, features in zip(clips, outcomes(made, "visual", clips), strict=True):
        assert features.shape == (2, width)
        crop = Image.fromarray(inputs(made, "visual", clip)[1])
        np.testing.assert_allclose(features[1], plain(crop), atol=2e-4)


def test_boxes_match_mtcnn_on_the_full_picture(videos, monkeypatch):
    from facenet_pytorch import MTCNN
    from torchvision.ops import box_iou

    from benchmarks.extraction.plain import frames_at
    from flocktune.trainer.extraction.faces import Mtcnn

    for video in videos[::2]:
        frame = frames_at(video, 0.1)[0]
        with torch.inference_mode():
            (ours,) = Mtcnn(0.1, torch.device("cpu"))([frame])
        with monkeypatch.context() as patch:
            patch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # for the weights in its package
            reference = MTCNN()
        theirs = reference.detect(frame)[0][:1].astype(float)
        assert box_iou(torch.tensor(ours), torch.tensor(theirs)).max() > 0.8


def test_the_speakers_half_has_the_speakers_face(videos, tmp_path):
    from benchmarks.extraction.plain import frames_at

    left = np.asarray(frames_at(videos[0], 0.1)[0])
    right = np.asarray(frames_at(videos[-1], 0.1)[0].crop((160, 0, 1120, 720)).resize((480, 360)))
    files = {"left": left, "right": right, "both": np.hstack([left, right])}
    files = {name: write_video(tmp_path / f"{name}.avi", [picture]) for name, picture in files.items()}
    made = extractor("branchformer")
    alone = {half: inputs(made, "visual", Clip(video=files[half])).astype(float) for half in ("left", "right")}
    for half, other in (("left", "right"), ("right", "left")):
        crop = inputs(made, "visual", Clip(video=files["both"], half=half))
        assert np.abs(crop - alone[half]).mean() < np.abs(crop - alone[other]).mean() / 3


def test_a_hub_detector_takes_mtcnns_place():
    from transformers import pipeline

    from benchmarks.extraction.plain import frames_at

    frame = frames_at(crema(), 0.1)[0]
    boxes = [np.clip(list(one["box"].values()), 0, frame.size * 2) for one in pipeline("object-detection", DETR)(frame)]
    expected = frame.crop(max(boxes, key=lambda box: np.prod(box[2:] - box[:2])).tolist()).resize((224, 224))
    (crop,) = inputs(extractor("branchformer", detector=DETR, fps=1), "visual", Clip(video=crema(), end=0.5))
    assert np.abs(crop - np.asarray(expected, float)).mean() < 5


def test_an_inner_stage_of_efficientnet():
    import timm
    from torchvision.transforms.functional import normalize

    made, clip = extractor("branchformer", visual__layer=2, fps=1), Clip(video=crema(), end=0.5)
    pixels = torch.tensor(inputs(made, "visual", clip)).permute(0, 3, 1, 2) / 255
    model = timm.create_model(f"hf-hub:{EFFICIENTNET}", pretrained=True, features_only=True).eval()
    stages = model(normalize(pixels, timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD))
    expected = stages[2].mean(dim=(2, 3)).detach()
    np.testing.assert_allclose(outcomes(made, "visual", [clip])[0], expected, atol=2e-4)


def speech_reference(name, path, layer=None):
    from transformers import AutoFeatureExtractor, AutoModel

    wave = wavfile.read(path)[1] / 32768
    values = AutoFeatureExtractor.from_pretrained(name)(wave, sampling_rate=16_000, return_tensors="pt")
    with torch.inference_mode():
        outputs = AutoModel.from_pretrained(name).eval()(**values, output_hidden_states=True)
    return (outputs.last_hidden_state if layer is None else outputs.hidden_states[layer])[0]


@pytest.mark.parametrize("layer", [None, 6])
def test_wav2vec2(layer):
    paths = [crema("1001_DFA_HAP_XX.wav"), crema("1001_DFA_SAD_XX.wav")]
    made = extractor("branchformer", audio__encoder=WAV2VEC2, audio__layer=layer)
    features = outcomes(made, "audio", [Clip(audio=path) for path in paths])
    np.testing.assert_allclose(features[0], speech_reference(WAV2VEC2, paths[0], layer), atol=2e-3)


@pytest.fixture
def robust(tmp_path):
    """wav2vec2-large-robust's architecture, tiny and with random weights."""
    from transformers import Wav2Vec2Config, Wav2Vec2FeatureExtractor, Wav2Vec2Model

    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "conv_dim": [16] * 7}
    config = Wav2Vec2Config(feat_extract_norm="layer", do_stable_layer_norm=True, conv_bias=True, **sizes)
    Wav2Vec2Model(config).save_pretrained(tmp_path / "robust")
    Wav2Vec2FeatureExtractor(return_attention_mask=True).save_pretrained(tmp_path / "robust")
    return tmp_path / "robust"


@pytest.mark.parametrize("layer", [None, 1])
def test_padding_changes_nothing_in_a_local_model(robust, tmp_path, layer):
    paths = [write_wav(tmp_path / f"{seconds}.wav", tone(seconds)) for seconds in (1.05, 1.0, 0.4)]
    made = extractor("branchformer", audio__encoder=robust, audio__layer=layer)
    for path, features in zip(paths, outcomes(made, "audio", [Clip(audio=path) for path in paths]), strict=True):
        np.testing.assert_allclose(features, speech_reference(robust, path, layer), atol=1e-4)


def test_models_that_would_give_wrong_features_are_refused(robust, tmp_path):
    clip = Clip(audio=write_wav(tmp_path / "a.wav", tone(1)))
    for settings, message in (({"audio__layer": 4}, "layers are 0 to 3"), ({"audio__encoder": BERT}, "input_ids")):
        with pytest.raises(DataError, match=message):
            outcomes(extractor("branchformer", **{"audio__encoder": robust} | settings), "audio", [clip])

    recipe = build_recipe("branchformer", {"audio.encoder": robust}, modalities=["audio"])
    pinned, config = pin_models(recipe), robust / "config.json"
    config.write_text(config.read_text().replace('"num_hidden_layers": 3', '"num_hidden_layers": 4'))
    with pytest.raises(DataError, match="has changed since"):
        Replay(pinned).features(clip)
    with pytest.raises(DataError, match="would be left random"):
        Replay(recipe).features(clip)
    (robust / "model.safetensors").rename(robust / "pytorch_model.bin")
    with pytest.raises(DataError, match="Pickled weights aren't read"):
        pin_models(recipe)
    with pytest.raises(DataError, match="is not a folder, and can't be fetched"):
        pin_models(build_recipe("ecmaf", {"text.encoder": "no/such/folder"}))


def test_bert():
    from transformers import pipeline

    texts = ["[LAUGHTER] Don\u2019t FORGET -- a jacket!!", "word " * 500, "?! [BREATHING]"]
    short, long, empty = outcomes(extractor("ecmaf"), "text", [Clip(text=text) for text in texts])
    np.testing.assert_allclose(short, pipeline("feature-extraction", BERT)("don't forget a jacket")[0], atol=1e-4)
    assert long.shape == (128, 768)
    assert empty.cause == "no words"


def test_a_text_model_saved_without_its_tokenizer_is_refused(tmp_path):
    from transformers import BertConfig, BertModel

    BertModel(BertConfig(hidden_size=12, num_hidden_layers=1, intermediate_size=8)).save_pretrained(tmp_path)
    with pytest.raises(DataError, match="tokenizer"):
        outcomes(extractor("ecmaf", text__encoder=tmp_path), "text", [Clip(text="hello")])


def test_the_log_mel_is_librosas():
    import librosa

    wave, _ = librosa.load(crema("1001_DFA_HAP_XX.wav"), sr=16_000)
    wave = librosa.util.normalize(subtract_noise(wave))
    power = librosa.feature.melspectrogram(y=wave, sr=16_000, n_fft=512, win_length=400, hop_length=160, n_mels=128)
    (features,) = outcomes(extractor("ecmaf"), "audio", [Clip(audio=crema("1001_DFA_HAP_XX.wav"))])
    np.testing.assert_allclose(features, librosa.power_to_db(power).T, atol=1e-2)


def test_spectral_subtraction_removes_added_noise():
    speech = (wavfile.read(crema("1001_DFA_ANG_XX.wav"))[1] / 32768).astype(np.float32)
    noisy = speech + np.random.default_rng(0).normal(0, speech.std() / 2, len(speech)).astype(np.float32)
    assert np.square(subtract_noise(noisy) - speech).mean() < np.square(noisy - speech).mean() / 2
