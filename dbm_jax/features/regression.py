"""Ridge regression from one stream to another: the baseline for inferring a missing stream."""

import dataclasses
from typing import ClassVar

import chex
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from dbm_jax.batch import Batch, Stream
from dbm_jax.stage import Info, Learner, Params, Plan

type _Statistics = tuple[Float[Array, "D D"], Float[Array, "D E"]]
"""`XᵀX` and `XᵀY`, for inputs `X` and targets `Y`."""


@dataclasses.dataclass(frozen=True)
class Ridge(Learner):
    """Predicts an auxiliary target `Y` from the input `X`, with weights `(XᵀX + λI)⁻¹ XᵀY`.

    There is no intercept, so both streams must have zero mean.

    Attributes:
        penalty: `λ`, as a fraction of the mean diagonal of `XᵀX`.
    """

    costly: ClassVar[bool] = False
    penalty: float = 0.4

    def init(self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan) -> _Statistics:
        input_size, target_size = (stream.values.shape[-1] for stream in batch.streams)
        return jnp.zeros((input_size, input_size)), jnp.zeros((input_size, target_size))

    def update(
        self, key: PRNGKeyArray, state: _Statistics, batch: Batch
    ) -> tuple[_Statistics, Info]:
        source, target = batch.streams
        chex.assert_rank([source.values, target.values], 3)
        target = target.resample_like(source)
        inputs = source.values * target.mask[..., None]
        gram, cross = (
            total + jnp.einsum("bti,btj->ij", inputs, other, precision="highest")
            for total, other in zip(state, (inputs, target.values), strict=True)
        )
        return (gram, cross), {}

    def finish(self, state: _Statistics) -> Params:
        gram, cross = (np.asarray(total, np.float64) for total in state)
        ridge = self.penalty * gram.diagonal().mean() * np.eye(len(gram))
        return {"weights": np.float32(np.linalg.solve(gram + ridge, cross))}

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (stream,) = streams
        chex.assert_shape(stream.values, (None, None, len(params["weights"])))
        return stream.holding(stream.values @ params["weights"])
