import chex
import jax
import numpy as np
import pytest

from dbm_jax import pipeline
from dbm_jax.engine import data_loader
from dbm_jax.engine.data_loader import BatchSpec, DataLoader
from dbm_jax.engine.sharding import Mesh
from dbm_jax.stage import Schedule


@pytest.mark.parametrize("buffer_bytes", [0, 2**20])
def test_shuffled_frames_keep_streams_and_labels_aligned(tmp_path, monkeypatch, buffer_bytes):
    monkeypatch.setattr(data_loader, "_MIN_SHUFFLE_BUFFER_BYTES", buffer_bytes)
    clips = [100 * index + np.arange(10 + index, dtype=np.float32) for index in range(6)]
    loader = DataLoader(np.array([len(clip) / 25 for clip in clips]), tmp_path, Mesh())
    video = loader.add_frames("video", 25, clips)
    audio = loader.add_frames("audio", 100, [clips[0][:0], *(np.repeat(x, 4) for x in clips[1:])])
    labels = loader.add_frames("labels", 50, [np.repeat(x, 2).astype(np.int32) for x in clips])
    specs, schedule = [BatchSpec((video, audio), labels)], Schedule(frames=8, steps=4)
    batch = jax.device_get(next(loader.make_epochs(specs, np.arange(6), schedule)((0, 0))))
    video_frames, audio_frames = (stream.values for stream in batch.streams)
    assert video_frames.shape == (8, 4) and len(np.unique(video_frames // 100)) > 3
    np.testing.assert_array_equal(batch.labels.values, video_frames)
    np.testing.assert_array_equal(audio_frames, np.where(video_frames < 100, np.nan, video_frames))


def test_device_and_disk_stores_give_the_same_batches(tmp_path, accelerator_mesh):
    clips = [np.full((n, 2), n, np.uint8) for n in (3, 0, 9, 4, 5)]
    epochs, indices = [], np.arange(5)
    for mesh, batch_count in (Mesh(), 3), (accelerator_mesh, 2):
        loader = DataLoader(np.array([3, 2, 9, 4, 5]) / 25, tmp_path, mesh)
        specs = [BatchSpec((loader.add_frames("video", 25, clips),))]
        epochs.append(list(loader.make_epochs(specs, indices, Schedule(1, 2, True))((0,))))
        assert loader.count_batches(specs, indices, Schedule(clips=2)) == batch_count
    chex.assert_trees_all_equal(*epochs)


def test_feature_extraction_pads_a_large_corpus_by_under_15_percent(tmp_path, monkeypatch):
    frame_counts = np.random.default_rng(0).normal(67, 13, 5000).clip(33, 125).astype(int)
    loader = DataLoader(frame_counts / 25, tmp_path, Mesh())
    node = loader.add_frames("video", 25, [np.ones(count, np.uint8) for count in frame_counts])
    sizes, unpadded = [], pipeline.unpad_clips
    monkeypatch.setattr(
        pipeline, "unpad_clips", lambda x: sizes.append(x.values.size) or unpadded(x)
    )
    assert [len(frames) for frames in loader.collect(node)] == frame_counts.tolist()
    assert sum(sizes) < 1.15 * frame_counts.sum()
