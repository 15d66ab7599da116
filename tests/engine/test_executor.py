import dataclasses

import chex
import jax
import numpy as np
import pytest

from dbm_jax import media, pipeline
from dbm_jax.engine import executor
from dbm_jax.features.hog import Hog
from dbm_jax.features.preprocessing import Stabilize
from dbm_jax.pipeline import Node, Source
from dbm_jax.stage import Stage

VIDEO = Node(Source("video", 25.0))


@dataclasses.dataclass(frozen=True)
class Scale(Stage):
    @chex.assert_max_traces(n=2)
    def apply(self, params, stream):
        return stream.holding(stream.values * params["factor"])


@dataclasses.dataclass(frozen=True)
class Square(Stage):
    def apply(self, params, stream):
        return stream.holding(stream.values @ stream.values.mT)


def test_clips_of_any_length_share_few_traces_and_one_copy_of_the_parameters():
    chex.clear_trace_counter()
    factor = np.full(1, 2, np.float32)
    node = Node(Scale(), (VIDEO,), {"factor": factor})
    for frame_count in range(1, 161, 3):  # Two buckets: 3.2 s and 6.4 s.
        output = executor.run_clip(node, {"video": np.ones((frame_count, 1), np.float32)})
        assert np.sum(output.values) == 2 * frame_count
        node.params["factor"] = 0 * factor  # Only a second copy would see this.


@pytest.mark.parametrize("frame_count", [330, 640, 1100])
def test_windowed_output_matches_the_whole_clip(frame_count):
    video = np.random.default_rng(0).integers(256, size=(frame_count, 16, 16), dtype=np.uint8)
    (windowed,) = pipeline.unpad_clips(
        executor.run_clip(Node(Stabilize(), (VIDEO,)), {"video": video})
    )
    whole = jax.jit(Stabilize().apply)({}, pipeline.pad_clips([video], 25.0, 44))
    np.testing.assert_allclose(windowed, pipeline.unpad_clips(whole)[0].astype(int), atol=1)


def test_map_clips_returns_results_in_input_order():
    clips = [{"video": np.full((n, 1), n, np.float32)} for n in (3, 500, 1, 7, 2)]
    outputs = executor.map_clips(VIDEO, clips, lambda _, x: pipeline.unpad_clips(x), batch_size=3)
    chex.assert_trees_all_equal(outputs, [clip["video"] for clip in clips])


def test_matrix_products_use_full_precision():
    lowered = executor.apply_stage.lower(
        Square(), {}, pipeline.pad_clips([np.ones((2, 2))], 1.0, 2)
    )
    assert "HIGHEST" in lowered.as_text()


def test_cached_features_are_keyed_by_frames_and_stage_fields(monkeypatch):
    calls, apply_stage = [], executor.apply_stage
    monkeypatch.setattr(executor, "apply_stage", lambda *x: calls.append(1) or apply_stage(*x))
    video = np.random.default_rng(0).integers(256, size=(9, 16, 16), dtype=np.uint8)

    def compute_edges(frames=video, pitch=3, cache_features=True):
        node = Node(Hog(pitch), (VIDEO,))
        output = executor.run_clip(node, {"video": frames}, cache_features=cache_features)
        return pipeline.unpad_clips(output)[0]

    entries = set(media.get_cache_directory().glob("media/*"))
    expected = compute_edges(cache_features=False)
    assert set(media.get_cache_directory().glob("media/*")) == entries
    for _ in range(2):
        np.testing.assert_array_equal(compute_edges(), expected)
    assert len(calls) == 2
    compute_edges(video[::-1])
    compute_edges(pitch=2)
    assert len(calls) == 4
