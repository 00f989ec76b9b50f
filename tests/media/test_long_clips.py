import struct
import sys

import pytest

from tests.onboarding.helpers import run_capped

DECODE = """import pathlib, sys
from flocktune.trainer.extraction.decoding import SoundTrack, decode
decode(pathlib.Path(sys.argv[1]), 0, None, [track := SoundTrack(60)])
print(track.fault.cause)"""


@pytest.mark.parametrize("stated_size", [2_000_000_000, 0xFFFFFFFF], ids=["with its length", "written as a stream"])
def test_seventeen_hours_of_sound_are_refused_within_the_caps(tmp_path, stated_size):
    layout = struct.pack("<IHHIIHH", 16, 1, 1, 16_000, 32_000, 2, 16)
    with (tmp_path / "long.wav").open("wb") as file:
        file.write(b"RIFF\xff\xff\xff\xffWAVEfmt " + layout + b"data" + struct.pack("<I", stated_size))
        file.truncate(2_000_000_044)
    result = run_capped(sys.executable, "-c", DECODE, tmp_path / "long.wav")
    assert result.stdout == "too long\n", result.stderr
