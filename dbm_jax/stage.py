"""The interface of stages: the steps from pixels to frame scores, as pure functions over pytrees.

A stage is a frozen dataclass of settings (numbers, strings and tuples of them), so it can be a
static argument of `jax.jit` and a line of JSON in a saved model. It holds no arrays. For a
`Learner`, the train loop runs

    state = stage.init(key, first_batch, start, plan)
    for index in range(schedule.passes):
        for batch in batches:
            state, info = stage.update(key, state, batch)    # compiled; `state` is donated
        stage.check(info)
        state = stage.revise(state, index)
    params = stage.finish(state)

and from then on only `stage.apply(params, *streams)`, compiled.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from jaxtyping import Array, Float, PRNGKeyArray

from dbm_jax.batch import Batch, Stream

LOCAL_CONTEXT_SECONDS = 2.0
"""The maximum receptive field, on each side of a frame, of a stage that sets `looks_nearby`."""

Params = dict[str, Any]
"""The stored parameters of a stage: arrays in nested dicts with string keys."""

State = Any
"""The training state of a learner: a pytree of arrays, usually a `NamedTuple`."""

Info = dict[str, Float[Array, ""]]
"""The scalar metrics of one training step. They are plotted in the report, and must be finite."""


class Schedule(NamedTuple):
    """The batches that a `Learner` requests from the train loop.

    Attributes:
        passes: The number of epochs.
        clips: The batch size, in clips.
        shuffle: Whether to shuffle the clips in each epoch.
        frames: If not 0, batches hold frames shuffled across clips, and this is the minibatch
            size. A batch then has `frames` rows and `steps` columns, one minibatch per column.
            All streams and labels have the first stream's frame rate and no padding. A stream is
            NaN in the frames of clips that lack it.
        steps: The number of minibatches in a batch of shuffled frames.
        updates: If not 0, the maximum number of batches of shuffled frames; `passes` is still a
            limit. It enables early stopping: training runs in equal evaluation intervals, and
            ends one interval after `Learner.measure` stops falling on held-out clips.
    """

    passes: int = 1
    clips: int = 16
    shuffle: bool = False
    frames: int = 0
    steps: int = 16
    updates: int = 0


class Plan(NamedTuple):
    """The planned length of training, for learning-rate schedules.

    Attributes:
        updates: The total number of calls to `Learner.update`.
    """

    updates: int


class Divisible(NamedTuple):
    """The subtrees of a learner's state that may be sharded across devices.

    Attributes:
        rows: Arrays whose axis 0 follows the batch axis, such as persistent chains.
        weights: Weight matrices with one column per unit, and arrays of the same shape. Leaves
            that are not matrices are replicated.
    """

    rows: State = ()
    weights: State = ()


@dataclasses.dataclass(frozen=True)
class Stage(abc.ABC):
    """A pure function from input streams to an output stream, with hyperparameters as fields.

    Subclass it as a frozen dataclass and implement `apply`. Defining the class registers it for
    loading saved models.
    """

    version: ClassVar[int] = 1
    """Raise it when stored parameters change meaning, so that older saved models are refused."""

    costly: ClassVar[bool] = False
    """Whether training stores the output, instead of recomputing it in each epoch."""

    per_take: ClassVar[bool] = False
    """Whether each recording's output is cached on disk across trainings. It requires `costly`."""

    scores_states: ClassVar[bool] = False
    """Whether it is an emission model, which maps features to a score for each HMM state.
    `Recognizer.features` returns the input of a model's first such stage."""

    oov_allowance: ClassVar[float] = 0.42
    """The bonus for the synthesised states of out-of-vocabulary words, as a fraction of a frame's
    best score less its median score. A model uses the maximum over its stages. A discriminatively
    trained scorer favours the words that it was trained on, and needs a larger value."""

    @property
    def looks_nearby(self) -> bool:
        """Whether long clips may be processed in overlapping windows, to bound memory.

        That requires one input stream, and a receptive field within `LOCAL_CONTEXT_SECONDS`.
        """
        return False

    @property
    def subset_scorer(self) -> Callable[[Params, Array, Stream], Stream] | None:
        """A faster `apply` for only some states, from `(params, state_indices, features)`."""
        return None

    @classmethod
    def is_built_in(cls) -> bool:
        """Returns whether dbm_jax defines this class. A user's class may have the same name."""
        return cls.__module__.startswith("dbm_jax.")

    @abc.abstractmethod
    def apply(self, params: Params, *streams: Stream) -> Stream:
        """Transforms a batch of clips. It is compiled with `jax.jit`.

        Args:
            params: The result of `Learner.finish`, or empty for a stage without parameters.
            *streams: The outputs of the stage's input nodes.

        Returns:
            The output stream. Each clip's output must depend only on its own valid frames.
        """


@dataclasses.dataclass(frozen=True)
class Learner(Stage):
    """A stage whose parameters are fitted to data, from sufficient statistics or by gradients."""

    costly: ClassVar[bool] = True

    uses_audio_targets: ClassVar[bool] = False
    """Whether `adapt` passes standardised MFCCs as an auxiliary stream, if the clips have audio."""

    @property
    def schedule(self) -> Schedule:
        """The batches to train on: by default one epoch over whole clips, in order."""
        return Schedule()

    @property
    def slow_to_fit(self) -> bool:
        """Whether refitting for every fold of a large corpus is too slow. Default: multi-epoch."""
        return self.schedule.passes > 1

    @property
    def fine_tunable(self) -> bool:
        """Whether `adapt` may update the parameters by backpropagation from the state scores.

        The later stages are held fixed meanwhile, so they stay consistent with this one. `apply`
        must be differentiable. It is ignored if `get_adapter` returns a learner. The default is
        true for a learner that trains on shuffled batches, as a neural network does.
        """
        return self.schedule.shuffle

    def get_adapter(self, coverage: float, clip_count: int) -> Learner | None:
        """Returns the learner that adapts this stage to new clips, or None if there is none.

        The learner gets the stage's parameters as `start`, and batches with labels and graphs.
        Its result is merged over those parameters, and must keep the meaning of the output.

        Args:
            coverage: The fraction of the vocabulary that occurs in the new clips, in (0, 1].
            clip_count: The number of new clips.
        """
        return None

    def get_warm_start_learner(self) -> Learner | None:
        """Returns a shorter learner that continues from a cross-validation fit, or None.

        If there is one, cross-validation stops after its first fold. The final fit then runs the
        returned learner on all clips, with that fold's parameters as `start`.
        """
        return None

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray, batch: Batch, start: Params, plan: Plan) -> State:
        """Returns the initial training state.

        Args:
            key: A PRNG key.
            batch: The first batch, for shapes and data-dependent initialisation.
            start: Parameters to warm-start from, or empty.
            plan: The planned length of training.
        """

    @abc.abstractmethod
    def update(self, key: PRNGKeyArray, state: State, batch: Batch) -> tuple[State, Info]:
        """Takes one training step on `batch`. It is compiled, and `state` is donated.

        Returns:
            The new state, and scalar metrics to log.
        """

    def check(self, info: Info) -> None:
        """Validates the metrics of an epoch's last step. It may raise `DivergenceError`."""

    def revise(self, state: State, index: int) -> State:
        """Returns the state after epoch `index`, such as by the M step of EM.

        It runs on the host, so it may change the shapes of arrays.
        """
        return state

    def measure(self, key: PRNGKeyArray, state: State, batch: Batch) -> Float[Array, ""]:
        """Returns a positive validation loss, for early stopping by `Schedule.updates`."""
        raise NotImplementedError

    def wind_down(self, state: State, plan: Plan) -> State:
        """Returns the state adjusted for stopping early, after `plan.updates` updates in all."""
        return state

    def divisible(self, state: State) -> Divisible:
        """Selects the subtrees of `state` to shard, without reading values. Default: none."""
        return Divisible()

    @abc.abstractmethod
    def finish(self, state: State) -> Params:
        """Converts the final state to the parameters of `apply`. It runs on the host."""
