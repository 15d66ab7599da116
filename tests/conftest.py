import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import dbm_jax
from dbm_jax.corpora import synthetic

PHRASES = ("good morning", "i have a headache", "more water please", "thank you")

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The workers share any GPU.

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=10,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests, and the processes that they start, out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def recordings():
    """The directory of real recordings that WORKSPACE.md describes."""
    if not os.environ.get("DBM_JAX_TEST_DATA"):
        pytest.skip("needs real recordings: DBM_JAX_TEST_DATA is not set")
    return Path(os.environ["DBM_JAX_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def sclite():
    """A function that returns sclite's (correct, S, D, I) counts by speaker, and for "Sum"."""
    if not shutil.which("sctk"):
        pytest.skip("needs sclite, from Debian's sctk")

    def count_errors(references, hypotheses):
        files = ["-r", references, references.suffix[1:], "-h", hypotheses, hypotheses.suffix[1:]]
        command = ["sctk", "sclite", *files, "-i", "spu_id", "-o", "rsum", "stdout"]
        table = subprocess.run(command, capture_output=True, check=True).stdout.decode()
        rows = re.findall(r"\| *(\S+) *\|[\d ]+\| *(\d+) +(\d+) +(\d+) +(\d+) ", table)
        return {speaker: tuple(map(int, counts)) for speaker, *counts in rows}

    return count_errors


@pytest.fixture(scope="session")
def corpus():
    """Six recordings of each phrase by one synthetic speaker. The last is in the test split."""
    return synthetic.generate(PHRASES, speakers=1, takes=6, size=(48, 64), seconds=2.4)


@pytest.fixture(scope="session")
def test_utterances(corpus):
    return [utterance for utterance in corpus.utterances if utterance.split == "test"]


@pytest.fixture(scope="session")
def recognizer(corpus):
    return dbm_jax.train(corpus.root)


@pytest.fixture(scope="session")
def saved_model(recognizer, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    recognizer.save(path)
    return path
