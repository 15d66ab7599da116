import kaldi_native_io as kaldi
import numpy as np
import pytest

from dbm_jax.errors import InputError
from dbm_jax.formats import features, htk

FRAMES = np.random.default_rng(0).normal(size=(30, 5)).astype(np.float32)


@pytest.mark.parametrize(
    "method", ["float", "double", "kSpeechFeature", "kTwoByteAuto", "kOneByteAuto"]
)
def test_archive_matches_kaldi_for_each_matrix_type(method, tmp_path):
    writers = {"float": kaldi.FloatMatrixWriter, "double": kaldi.DoubleMatrixWriter}
    compression = [] if method in writers else [getattr(kaldi.CompressionMethod, method)]
    scp = tmp_path / "feats.scp"
    with writers.get(method, kaldi.CompressedMatrixWriter)(
        f"ark,scp:{tmp_path}/a.ark,{scp}"
    ) as ark:
        for key, frames in {"a": FRAMES, "b": 9 * FRAMES[::2]}.items():
            ark.write(key, frames.astype(float if method == "double" else np.float32), *compression)
    specifiers = dict(map(str.split, scp.read_text().splitlines()))
    with kaldi.RandomAccessFloatMatrixReader(f"scp:{scp}") as reference:
        for key in "ab":
            np.testing.assert_allclose(
                features.read(tmp_path / specifiers[key]), reference[key], atol=1e-4
            )


def test_htk_file_written_by_htk_is_decoded(recordings):
    frames, period, _ = htk.decode((recordings / "htk" / "test.mfc").read_bytes())
    assert (frames.shape, period) == ((142, 39), 0.01)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.npy", FRAMES[0], "one row per frame"),
        ("a.npy", FRAMES[:0], "one row per frame"),
        ("a.npy", np.full((2, 2), np.nan), "not finite"),
        ("a.npy", np.array([[{}]]), "cannot be read as features"),
        ("a.npy", b"", "cannot be read as features"),
        ("a.htk", htk.encode(FRAMES, 25)[:-1], "cut off"),
        ("a.txt", b"1 2 3\n4 5 6\n7 8 9\n", "not an uncompressed HTK file"),
        ("a.ark", b"a \0BFM ", "add the clip's offset"),
        ("a.ark:1", b"a \0BFM ", "no binary Kaldi matrix"),
        ("a.ark:2", b"a \0BFM \4\xff\xff\xff\x7f\4\xff\xff\xff\x7f", "cut off"),
        ("a.npy", None, "no such file"),
    ],
)
def test_invalid_feature_file_error_names_file_and_cause(name, content, cause, tmp_path):
    file = tmp_path / name.partition(":")[0]
    if isinstance(content, bytes):
        file.write_bytes(content)
    elif content is not None:
        np.save(file, content)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        features.read(tmp_path / name)


@pytest.fixture
def matrix_specifier(tmp_path):
    with kaldi.FloatMatrixWriter(f"ark,scp:{tmp_path}/a.ark,{tmp_path}/a.scp") as archive:
        archive.write("a", FRAMES)
    return (tmp_path / "a.scp").read_text().split()[1]


@pytest.mark.parametrize("ranges", ["[0:4]", "[3:9,1:2]", "[:,0:3]", "[20:31]"])
def test_matrix_ranges_match_kaldi(matrix_specifier, ranges, tmp_path):
    (tmp_path / "b.scp").write_text(f"a {matrix_specifier}{ranges}\n")
    with kaldi.RandomAccessFloatMatrixReader(f"scp:{tmp_path}/b.scp") as reference:
        actual = features.read(tmp_path / f"{matrix_specifier}{ranges}")
        np.testing.assert_array_equal(actual, reference["a"])


@pytest.mark.parametrize("ranges", ["[4:3]", "[0:33]", "[30:31]", "[0:4,0:5]", "[4]", "[]"])
def test_invalid_matrix_range_raises(matrix_specifier, ranges, tmp_path):
    with pytest.raises(InputError, match="range"):
        features.read(tmp_path / f"{matrix_specifier}{ranges}")
