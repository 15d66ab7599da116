import pytest

from dbm_jax.engine.sharding import Mesh


@pytest.fixture
def accelerator_mesh():
    """A CPU mesh with an accelerator's memory budget and larger batches."""
    mesh = Mesh()
    mesh.data_budget_bytes, mesh.batch_multiplier = 2**20, 2
    return mesh
