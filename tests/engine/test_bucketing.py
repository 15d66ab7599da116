import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dbm_jax.engine import bucketing


@given(st.lists(st.floats(0.1, 100), min_size=1, max_size=60), st.integers(1, 3), st.integers(1, 8))
def test_processes_get_equal_shapes_and_every_clip_once(seconds, process_count, row_multiple):
    buckets = bucketing.assign_buckets(np.array(seconds))
    assert (buckets >= np.array(seconds) - 1e-6).all()
    shapes = set()
    for process_index in range(process_count):
        batches = bucketing.make_batches(
            np.arange(len(seconds)),
            buckets,
            batch_size=8,
            row_multiple=row_multiple,
            process_index=process_index,
            process_count=process_count,
            rng=np.random.default_rng(0),
        )
        shapes.add(tuple((len(batch.indices), batch.seconds) for batch in batches))
        indices = [i for batch in batches for i in batch.indices if i != bucketing.PADDING_INDEX]
        assert sorted(indices) == list(range(process_index, len(seconds), process_count))
        assert all(len(batch.indices) % row_multiple == 0 for batch in batches)
    assert len(shapes) == 1


def test_one_long_clip_does_not_pad_all_the_others():
    buckets = bucketing.assign_buckets(np.array([3.0] * 100 + [2.5] * 100 + [60.0]))
    assert set(buckets) == {3.04, 60.0}
