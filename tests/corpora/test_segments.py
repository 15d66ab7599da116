import math
import shutil

import numpy as np
import pytest
from scipy.io import wavfile

from dbm_jax import corpora
from dbm_jax.corpora import identity
from dbm_jax.errors import InputError
from dbm_jax.evaluation import splits


@pytest.fixture
def read_manifest(tmp_path):
    wavfile.write(tmp_path / "a.wav", 100, np.arange(7000, dtype=np.int16))

    def read(*lines):
        (tmp_path / "manifest.csv").write_text("\n".join(lines))
        return corpora.read(tmp_path)

    return read


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("1.25", "62.5", (1.25, 62.5)),
        ("1,250", "62,5", (1.25, 62.5)),
        ("0:01.25", "00:01:02,500", (1.25, 62.5)),
        (".5", "2 s", (0.5, 2)),
        ("5E-01", "2e1", (0.5, 20)),
        ("2", "-1", (2, math.inf)),
    ],
)
def test_time_formats(start, end, expected, read_manifest):
    (utterance,) = read_manifest("audio;text;Start (s);End", f"a.wav;yes;{start};{end}").utterances
    assert utterance.interval == expected
    assert utterance.name == "a.wav#{:g}-{:g}".format(*expected)


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ("2,2", "end must be after start"),
        ("-1,2", "start must be a time in seconds"),
        (",2", "start must be a time in seconds"),
        ("2,", "end must be a time in seconds"),
        ("0,nan", "end must be a time in seconds"),
        ("0,1:75", "end must be a time in seconds"),
        ('0,"1,250"', "end '1,250' is ambiguous"),
        ("0,62500", "end must be at most 14400 seconds"),
        ("69,71", r".*a\.wav#69-71: the recording ends at 70\.00 s"),
    ],
)
def test_invalid_time_is_reported_with_its_line(times, cause, read_manifest):
    with pytest.raises(InputError, match=f"line 3: {cause}"):
        read_manifest("audio,text,start,end", "a.wav,yes,0,1", f"a.wav,no,{times}")


@pytest.mark.parametrize("test_clip", ["a.wav,1.5,3", "copy.wav,1.5,3", "a.wav,,"])
def test_test_segment_may_touch_but_not_overlap_training(test_clip, read_manifest, tmp_path):
    shutil.copy(tmp_path / "a.wav", tmp_path / "copy.wav")
    lines = "audio,start,end,text,split", "a.wav,1,2,yes,train", "a.wav,2,3,yes,test"
    fold = splits.listed(read_manifest(*lines))
    assert len(set(map(identity.compute_fingerprint, fold.train + fold.test))) == 2
    with pytest.raises(InputError, match=r"overlaps the training clip a\.wav#1-2"):
        splits.listed(read_manifest(*lines, f"{test_clip},yes,test"))
