"""Synthetic files whose content tells the time, so that a cut can be checked; and real ones."""

import numpy as np
import pytest
from scipy.io import wavfile
from scipy.signal import correlate

from flocktune.trainer.corpora import Clip
from tests.corpora.helpers import shared
from tests.media.helpers import all_inputs, crema, extractor, inputs, tone, write_video, write_wav


@pytest.fixture(scope="module")
def made():
    return extractor("branchformer", detector="none", size=32, audio__encoder="log-mel")


@pytest.fixture(scope="module", params=[".avi", ".mkv", ".mov"])
def dialog(request, tmp_path_factory):
    """Four seconds at 50 fps. The left half's brightness is the frame's number, and the sound is a ramp."""
    pictures = np.zeros((200, 64, 128, 3), np.uint8)
    pictures[:, :, :64] = np.arange(200)[:, None, None, None]
    pictures[:, :, 64:, 0] = 255
    path = tmp_path_factory.mktemp("dialog") / f"dialog{request.param}"
    return write_video(path, pictures, fps=50, sound=np.linspace(0, 0.8, 64_000, dtype=np.float32))


def test_a_turn_is_cut_by_time_and_side_in_one_pass(made, dialog, monkeypatch):
    import av

    opened, real_open = [], av.open
    monkeypatch.setattr(av, "open", lambda path, **options: opened.append(path) or real_open(path, **options))
    turn = all_inputs(made, Clip(video=dialog, start=2, end=3, half="left"), "visual", "audio")
    assert opened == [str(dialog)]
    np.testing.assert_allclose(turn["visual"].mean(axis=(1, 2, 3)), np.arange(100, 150, 2), atol=2.5)
    np.testing.assert_allclose(turn["audio"], np.linspace(0.4, 0.6, 16_000), atol=5e-4)
    right = inputs(made, "visual", Clip(video=dialog, end=0.2, half="right"))
    np.testing.assert_allclose(right.mean(axis=(0, 1, 2)), [255, 0, 0], atol=10)
    assert inputs(made, "audio", Clip(video=dialog, start=3.5, end=9)).cause == "cut short"


def test_a_slow_video_gives_each_frame_once(made, tmp_path):
    slow = write_video(tmp_path / "slow.mp4", np.zeros((10, 32, 32, 3), np.uint8), fps=10)
    assert len(inputs(made, "visual", Clip(video=slow))) == 10
    assert inputs(made, "audio", Clip(video=slow)).cause == "no audio track"


def test_a_phone_video_is_turned_upright(made, tmp_path):
    pictures = np.zeros((3, 32, 64, 3), np.uint8)
    pictures[:, :, 32:] = 255  # a quarter turn anticlockwise brings the right side to the top
    crop = inputs(made, "visual", Clip(video=write_video(tmp_path / "phone.mp4", pictures, rotation=90)))[0]
    assert crop[:12].min() > 240
    assert crop[20:].max() < 15


@pytest.mark.parametrize(("aspect", "rotation"), [("2", 0), ("1/2", 0), ("2", 90), ("1/2", -90)])
def test_pixels_are_made_square_before_the_picture_is_turned(tmp_path, aspect, rotation):
    from flocktune.trainer.extraction.decoding import PictureTrack, decode

    pictures = np.zeros((2, 64, 96, 3), np.uint8)
    pictures[:, : 32 if aspect == "2" else 16, : 16 if aspect == "2" else 32] = 255  # a square, in a player
    shown = []
    video = write_video(tmp_path / "a.mp4", pictures, rotation=rotation, pixel_aspect=aspect)
    decode(video, 0, None, [PictureTrack(60, 25, None, shown.append)])
    bright = shown[0][..., 0] > 128
    assert (bright.any(axis=0).sum(), bright.any(axis=1).sum()) == (32, 32)


def test_the_speakers_crops_come_from_a_second_pass_if_a_larger_face_passes(tmp_path):
    def coloured_boxes(images):
        masks = ([np.argwhere(np.asarray(image)[..., colour] > 128) for colour in range(3)] for image in images)
        return [np.array([[*at.min(0)[::-1], *at.max(0)[::-1] + 1] for at in each if len(at)], float) for each in masks]

    pictures = np.zeros((40, 96, 256, 3), np.uint8)
    pictures[5:, :48, :48, 0] = 255  # the speaker comes late
    pictures[:, :32, 80:112, 1] = 255
    pictures[30:36, :, 160:, 2] = 255
    made = extractor("branchformer", detector="none", size=32)
    clip = Clip(video=write_video(tmp_path / "a.mp4", pictures))
    assert len(inputs(made, "visual", clip)) == 40
    made._detectors["visual"] = coloured_boxes
    np.testing.assert_allclose(inputs(made, "visual", clip).mean(axis=(1, 2)), [[255, 0, 0]] * 35, atol=12)


def test_sound_is_resampled(made, tmp_path):
    wave = inputs(made, "audio", Clip(audio=write_wav(tmp_path / "a.wav", tone(1, rate=48_000), 48_000)))
    np.testing.assert_allclose(wave[50:-50], tone(1)[50:-50], atol=1e-3)


def test_real_sound_matches_the_corpus_wav(made):
    reference = wavfile.read(crema("1001_DFA_HAP_XX.wav"))[1] / 32768
    np.testing.assert_array_equal(inputs(made, "audio", Clip(audio=crema("1001_DFA_HAP_XX.wav"))), reference)
    inside = inputs(made, "audio", Clip(video=crema()))
    assert correlate(inside, reference).max() / np.linalg.norm(inside) / np.linalg.norm(reference) > 0.95


@pytest.mark.parametrize(
    "name", ["crema_d_clips/VideoFlash/1001_DFA_HAP_XX.flv", "ravdess_clips/Actor_01/01-01-01-01-01-01-01.mp4"]
)
def test_a_cut_of_a_real_video_is_that_part_of_the_whole(made, name):
    whole, part = (
        all_inputs(made, Clip(video=shared(name), **span), "visual", "audio")
        for span in ({}, {"start": 1.0, "end": 1.6})
    )
    assert len(part["visual"]) == 15
    assert np.abs(part["visual"] - whole["visual"][25:40].astype(float)).mean() < 0.5
    lag = correlate(whole["audio"], part["audio"], "valid").argmax()
    assert abs(lag - 16_000) < 0.06 * 16_000  # a track may start a frame or two after its file
    assert len(part["audio"]) == 9600


def test_a_cut_whose_lead_in_is_before_the_first_key_frame(made):
    assert len(inputs(made, "audio", Clip(video=crema(), start=0.51, end=1.01))) == 8000
