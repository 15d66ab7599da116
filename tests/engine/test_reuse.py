"""Counts the compilations and stage calls that a second training reuses from the first."""

import json
import shutil
import subprocess
import sys

from dbm_jax import console, launch
from dbm_jax.systems import registry

USER_CONFIG = """
import dataclasses
import jax.numpy as jnp
from dbm_jax.config import defaults
from dbm_jax.stage import Stage
from dbm_jax.systems import parts, registry

@dataclasses.dataclass(frozen=True)
class Change(Stage):
    def apply(self, params, stream):
        earlier = stream.at(jnp.arange(stream.values.shape[1]) - 2)
        return stream.holding(stream.values - earlier)

def change_lda(context):
    change = context.fit(Change(), parts.dct(context))
    return parts.gmm_hmm(context, parts.spliced_lda(context, change))

def get_config():
    registry.SYSTEMS["change_lda"] = change_lda
    config = defaults()
    config.systems = ("change_lda",)
    return config
"""

COUNTING_SCRIPT = """if True:
    import collections, json, sys
    import jax
    from dbm_jax import cli, compilation
    from dbm_jax.engine import executor

    counts, apply_stage = collections.Counter(), executor.apply_stage
    count_event = lambda event, *_, **__: counts.update([event.split("/")[-1]])
    jax.monitoring.register_event_listener(count_event)
    jax.monitoring.register_event_duration_secs_listener(count_event)
    executor.apply_stage = lambda stage, *inputs: (
        count_event(type(stage).__name__) or apply_stage(stage, *inputs)
    )
    serialize = compilation._serialize
    compilation._serialize = lambda *arguments: count_event("exported") or serialize(*arguments)
    assert cli.main(sys.argv[1:]) == 0
    counts["compiled"] = counts["backend_compile_duration"] - counts["cache_hits"]
    counts["exported"] += 0
    print(json.dumps(counts))
"""


def run_and_count(*arguments):
    """Runs a command, and returns its counts of stage calls, exports and compilations."""
    command = [sys.executable, "-c", COUNTING_SCRIPT, *map(str, arguments)]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(lines.splitlines()[-1])


def test_retraining_with_one_more_recording_reuses_features_and_programs(
    corpus, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    *utterances, last = [u for u in corpus.utterances if u.video.stem[-1] in "123"]

    def train_with(*added):
        for utterance in added:
            (directory := tmp_path / "phrases" / utterance.text).mkdir(parents=True, exist_ok=True)
            shutil.copy(utterance.video, directory)
        settings = "--config.roi.detector=none", "--config.data.sound=never"
        return run_and_count("train", tmp_path / "phrases", f"--out={tmp_path}/model", *settings)

    first, second = train_with(*utterances), train_with(last)
    assert 10 < first["compiled"] <= 35
    assert second["compiled"] <= 6  # Those that depend on the number of states.
    assert first["LipEncoder"] > 3 * len(utterances)
    assert 3 <= second["LipEncoder"] <= 6  # The recording and its two calibration examples.

    transcription = run_and_count("transcribe", tmp_path / "model", last.video)
    assert transcription["exported"] == transcription["compiled"] == 0


def test_launch_refits_after_an_edit_to_a_stage_but_not_to_a_comment(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "SYSTEMS", dict(registry.SYSTEMS))

    def launch_config(source):
        """Returns the checkpoints and the hypotheses."""
        (config := tmp_path / "user.py").write_text(source)
        flags = [f"--config={config}", f"--config.data.root={corpus.root}"]
        assert console.run(launch.main, [*flags, f"--workdir={tmp_path}/run"]) == 0
        (hypotheses,) = tmp_path.glob("run/hypotheses/**/change_lda*.trn")
        return set(tmp_path.glob("run/checkpoints/**/done")), hypotheses.read_text()

    checkpoints, hypotheses = launch_config(USER_CONFIG)
    assert launch_config(f"# A comment.\n{USER_CONFIG}") == (checkpoints, hypotheses)
    edited = launch_config(
        USER_CONFIG.replace("stream.values - earlier", "earlier - stream.values")
    )
    assert edited[0] > checkpoints
    assert edited[1] == hypotheses  # A refit is indifferent to the sign of the features.
