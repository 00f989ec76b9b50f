"""Clips a second against a plain script, on real videos: python -m benchmarks.extraction.speed

Needs ../shared/data. Every method runs in this process on one thread, with its models loaded and nothing cached,
and is timed in CPU seconds. The methods take turns clip by clip.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.extraction.plain import PlainEncoder, video_features
from flocktune.trainer.corpora import Clip
from flocktune.trainer.extraction import build_recipe
from flocktune.trainer.extraction.extractor import Extractor, Request

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
VIDEOS = {
    "CREMA-D 480x360": DATA / "crema_d_clips/VideoFlash/1001_DFA_HAP_XX.flv",
    "RAVDESS 1280x720": DATA / "ravdess_clips/Actor_01/01-01-01-01-01-01-01.mp4",
}
PLAIN = "plain script"


def flocktune_features(extractor: Extractor, video: Path, end: float | None = None) -> NDArray[np.float32]:
    outcome = extractor.extract([Request(Clip(video=video, end=end), ("visual",))])[0]["visual"]
    if not isinstance(outcome, np.ndarray):
        raise RuntimeError(f"{video}: {outcome}")
    return outcome


def methods_for(preset: str, fps: float) -> dict[str, Callable[[Path], NDArray[np.float32]]]:
    step = build_recipe(preset).steps["visual"]
    encoder = PlainEncoder(step.encoder)
    methods = {
        PLAIN: partial(video_features, fps=fps, encoder=encoder, min_face=None),
        "plain, our min_face": partial(video_features, fps=fps, encoder=encoder, min_face=step.min_face),
    }
    video_features(VIDEOS["CREMA-D 480x360"], 1, encoder, step.min_face)  # to warm up
    for name, precision in (("flocktune", "float32"), ("flocktune, bfloat16", "bfloat16")):
        extractor = Extractor(build_recipe(preset, {"visual.fps": fps, "visual.precision": precision}), "cpu")
        flocktune_features(extractor, VIDEOS["CREMA-D 480x360"], end=0.4)
        methods[name] = partial(flocktune_features, extractor)
    return methods


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--efficientnet-fps", type=float, default=25)
    parser.add_argument("--vit-fps", type=float, default=10, help="below the preset's 25, to keep the run short")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(f"{'preset':13}{'video':18}{'method':21}{'frames':>7}{'clips/s':>9}{'speed-up':>9}{'cosine':>8}")
    for preset, fps in (("branchformer", arguments.efficientnet_fps), ("ecmaf", arguments.vit_fps)):
        methods = methods_for(preset, fps)
        totals: dict[str, float] = defaultdict(float)
        for corpus, video in VIDEOS.items():
            seconds, means = {}, {}
            for name, method in methods.items():
                before = time.process_time()
                features = method(video)
                seconds[name], means[name] = time.process_time() - before, features.mean(axis=0)
                totals[name] += seconds[name]
                cosine = means[name] @ means[PLAIN] / np.linalg.norm(means[name]) / np.linalg.norm(means[PLAIN])
                figures = f"{1 / seconds[name]:9.3f}{seconds[PLAIN] / seconds[name]:9.2f}{cosine:8.3f}"
                print(f"{preset:13}{corpus:18}{name:21}{len(features):7}{figures}", flush=True)
        for name, total in totals.items():
            print(f"{preset:13}{'both':18}{name:21}{'':7}{len(VIDEOS) / total:9.3f}{totals[PLAIN] / total:9.2f}")


if __name__ == "__main__":
    main()
