"""The lip CNN: its layers, its self-supervised pretraining, and its use as an HMM state scorer."""

import dataclasses
import functools
import math
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from dbm_jax import prng
from dbm_jax.batch import Batch, Stream
from dbm_jax.features import geometry, preprocessing
from dbm_jax.features.temporal import l2_normalize, smooth_gaussian
from dbm_jax.networks.augmentation import sample_segments, simulate_low_light
from dbm_jax.optimization import Duration, GradientLearner, Scalar, TrainState
from dbm_jax.stage import Info, Params, Schedule

_OUTPUTS_PER_FRAME = 2
_MFCC_COUNT = 13
_CONTRASTIVE_DIM = 32

_CHANNEL_GAINS, _RAW_CHANNEL_GAINS = (1.5, 2.0, 2.0, 0.7), (12.0, 20.0, 20.0, 4.0)
"""Scales that give the four input channels similar standard deviations."""
_LOCAL_MEAN_STD_FRAMES, _MEAN_FRAME_STRIDE = 10.0, 3

_WARMUP_END_FRACTION, _DECAY_START_FRACTION = 0.05, 0.3
_WEIGHT_DECAY, _MAX_GRADIENT_NORM = 0.05, 2.0
_MUON_UPDATE_RMS = 0.2
"""The root mean square of a typical Adam update, to which Muon's updates are scaled."""

_PRETRAINING_LOSS_WEIGHTS = {"mfcc_error": 1.5, "audio_contrastive": 1.0, "view_contrastive": 0.5}
_INVERSE_TEMPERATURE = 8.0
_LOUDNESS_SMOOTHING_SECONDS = 0.1

_LABEL_SMOOTHING, _PRIOR_WEIGHT, _PHONE_LOSS_WEIGHT = 0.1, 0.8, 0.5
_FINE_TUNING_RATE, _MAX_ADAPTATION_STEPS = 1e-3, 80


class LipCnn(nn.Module):
    """Three spatial convolutions, four residual temporal convolutions, and an optional head.

    The receptive field is 0.3 s each way. A longer one memorizes the training sentences.

    Attributes:
        output_count: The head's outputs, which it emits twice per frame. Zero omits the head.
    """

    output_count: int
    width: int = 160
    dropout_rate: float = 0.1

    @nn.compact
    def __call__(
        self, x: Float[Array, "B T H W 4"], mask: Bool[Array, "B T"], *, training: bool
    ) -> tuple[Float[Array, "B T width"], Float[Array, "B 2*T outputs"] | None]:
        """Returns the frame embeddings and the head's outputs."""
        (clip_count, frame_count), row_count = mask.shape, mask.size
        dropout = nn.Dropout(self.dropout_rate, deterministic=not training, name="dropout")
        he_normal = nn.initializers.he_normal()
        conv = functools.partial(nn.Conv, padding="VALID", kernel_init=he_normal)

        patches = _extract_patches(x.reshape(row_count, *x.shape[2:]))
        x = patches.reshape(-1, patches.shape[-1])
        x = nn.relu(nn.Dense(24, kernel_init=he_normal, name="patch_embedding")(x))
        x = nn.relu(conv(48, (3, 3), 2, name="spatial_conv_0")(x.reshape(*patches.shape[:3], -1)))
        x = nn.relu(conv(64, (3, 3), name="spatial_conv_1")(x))
        x = nn.Dense(self.width, name="projection")(x.reshape(row_count, -1))
        x = nn.LayerNorm(name="projection_norm")(x)

        for index, dilation in enumerate((1, 2, 1, 2)):
            y = dropout(nn.LayerNorm(name=f"temporal_norm_{index}")(x))
            y = y.reshape(clip_count, frame_count, -1) * mask[..., None]
            y = jnp.pad(y, ((0, 0), (dilation, dilation), (0, 0)))
            taps = [y[:, tap * dilation :][:, :frame_count] for tap in range(3)]
            y = jnp.concatenate(taps, axis=-1).reshape(row_count, -1)
            x += nn.relu(nn.Dense(self.width, name=f"temporal_conv_{index}")(y))

        x = nn.LayerNorm(name="output_norm")(x)
        embeddings = x.reshape(clip_count, frame_count, -1)
        if not self.output_count:
            return embeddings, None
        x = nn.relu(nn.Dense(_OUTPUTS_PER_FRAME * self.width, name="upsampling")(dropout(x)))
        x = nn.Dense(self.output_count, name="head")(x.reshape(-1, self.width))
        return embeddings, x.reshape(clip_count, _OUTPUTS_PER_FRAME * frame_count, -1)


class AudioEncoder(nn.Module):
    """Embeds MFCCs for the contrastive pretraining loss."""

    @nn.compact
    def __call__(self, mfccs: Float[Array, "B T 13"]) -> Float[Array, "B T D"]:
        hidden = nn.relu(nn.Conv(2 * _CONTRASTIVE_DIM, (5,), name="conv")(mfccs))
        return nn.Dense(_CONTRASTIVE_DIM, name="projection")(hidden)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _LipLearner(GradientLearner[Batch]):
    """Trains `LipCnn` on one augmented segment of each clip per epoch.

    Attributes:
        shape: The (height, width) of the central crop that the network reads, in pixels.
        clips: The batch size.
        strength: The scale of the data augmentation.
    """

    shape: tuple[int, int]
    passes: int = 1
    clips: int = 16
    augmentation_strength: float = 1.0

    @property
    def schedule(self) -> Schedule:
        return Schedule(passes=self.passes, clips=self.clips, shuffle=True)

    @property
    def fine_tunable(self) -> bool:
        return False

    @property
    def input_shape(self) -> tuple[int, int]:
        """Half of `shape`: even, and large enough for the spatial convolutions."""
        return max(self.shape[0] // 4 * 2, 16), max(self.shape[1] // 4 * 2, 16)

    def with_step_count(self, step_count: float, clip_count: int) -> Self:
        """Returns a copy with enough epochs over `clip_count` clips for `step_count` steps."""
        steps_per_epoch = math.ceil(clip_count / self.clips)
        return dataclasses.replace(self, passes=math.ceil(step_count / steps_per_epoch))

    def build_optimizer(self, duration: Duration) -> optax.GradientTransformation:
        """Returns Muon (Jordan et al. 2024) for the hidden matrices, and Adam for the rest."""

        def get_matrix_axes(weight: Array) -> optax.contrib.MuonDimensionNumbers:
            *input_axes, output_axis = range(weight.ndim)
            return optax.contrib.MuonDimensionNumbers(tuple(input_axes), output_axis)

        def match_adam_rms(update: Array, weight: Any) -> Array:
            columns = update.shape[-1]
            return _MUON_UPDATE_RMS * update * max(columns, update.size // columns) ** 0.5

        def is_hidden_matrix(path: tuple[Any, ...], weight: Array) -> bool:
            return weight.ndim > 1 and path[0].key != "head"

        axes = functools.partial(jax.tree.map, get_matrix_axes)
        muon = optax.chain(
            optax.contrib.scale_by_muon(beta=0.9, ns_steps=4, weight_dimension_numbers=axes),
            optax.stateless_with_tree_map(match_adam_rms),
        )
        warmup = optax.linear_schedule(
            self.learning_rate / 100, self.learning_rate, _WARMUP_END_FRACTION
        )
        decay = optax.linear_schedule(self.learning_rate, 0, 1 - _DECAY_START_FRACTION)
        rate_at_fraction = optax.join_schedules([warmup, decay], [_DECAY_START_FRACTION])
        return optax.chain(
            optax.clip_by_global_norm(_MAX_GRADIENT_NORM),
            optax.partition(
                {True: muon, False: optax.scale_by_adam(b2=0.98)},
                functools.partial(jax.tree.map_with_path, is_hidden_matrix),
            ),
            optax.add_decayed_weights(_WEIGHT_DECAY),
            optax.scale_by_learning_rate(lambda step: rate_at_fraction(step / duration.step_count)),
        )

    def _init_cnn(self, key: PRNGKeyArray, output_count: int) -> Params:
        inputs = jnp.zeros((1, 1, *self.input_shape, 4)), jnp.ones((1, 1), bool)
        return LipCnn(output_count).init(key, *inputs, training=False)["params"]

    def _crop_clips(self, video: Stream) -> Float[Array, "B T+2 H W"]:
        """Returns half-resolution central crops, with one context frame at each end."""
        clips = preprocessing.downsample_by_two(video.at(jnp.arange(-1, video.values.shape[1] + 1)))
        return jax.vmap(lambda clip: geometry.warp(clip, jnp.zeros(4), self.input_shape))(clips)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LipEncoder(_LipLearner):
    """Pretrains `LipCnn` without transcripts, and outputs a unit-length embedding of each frame.

    Training uses two augmented views of each segment, and three losses: regression of the
    standardised MFCCs in the second stream, InfoNCE between video and audio, and InfoNCE between
    the views. A clip without audio contributes only the last.
    """

    per_take: ClassVar[bool] = True
    clips: int = 8

    @property
    def looks_nearby(self) -> bool:
        return True

    def init_params(self, key: PRNGKeyArray, sample: Batch, start: Params) -> Params:
        video_key, audio_key = jax.random.split(key)
        audio_weights = AudioEncoder().init(audio_key, jnp.zeros((1, 1, _MFCC_COUNT)))["params"]
        weights = self._init_cnn(video_key, _MFCC_COUNT + _CONTRASTIVE_DIM)
        return weights | {"audio_encoder": audio_weights} | start.get("weights", {})

    def compute_loss(self, weights: Params, key: PRNGKeyArray, batch: Batch) -> tuple[Scalar, Info]:
        video, audio = batch.streams
        segment_key, view_key, dropout_key = jax.random.split(prng.derive_splitmix_key(key), 3)
        is_speech = _detect_speech(video, audio)
        segments = sample_segments(
            segment_key, video, is_speech, self.augmentation_strength, _OUTPUTS_PER_FRAME
        )
        views, (mfccs, has_audio) = jax.tree.map(
            lambda x: jnp.concatenate([x, x]), (segments, segments.gather_targets(audio))
        )
        frames = views.augment(view_key, self.input_shape, self.augmentation_strength)
        inputs = jax.vmap(_compute_channels)(frames, views.mask)
        embeddings, outputs = _apply_cnn(weights, inputs, views.mask, dropout_key)
        predicted_mfccs, video_codes = jnp.split(outputs, [_MFCC_COUNT], axis=-1)

        audio_codes = jnp.asarray(AudioEncoder().apply({"params": weights["audio_encoder"]}, mfccs))
        per_frame = (x[:, ::_OUTPUTS_PER_FRAME] for x in (video_codes, audio_codes, has_audio))
        first_view, second_view = jnp.split(embeddings, 2)
        losses = {
            "mfcc_error": _compute_mfcc_error(predicted_mfccs, mfccs, has_audio),
            "audio_contrastive": _compute_info_nce(*per_frame),
            "view_contrastive": _compute_info_nce(first_view, second_view, segments.mask),
        }
        losses = {name: _PRETRAINING_LOSS_WEIGHTS[name] * loss for name, loss in losses.items()}
        return optax.tree.sum(losses), losses

    def finish(self, state: TrainState) -> Params:
        training_only = "upsampling", "head", "audio_encoder"
        return {
            "weights": {name: x for name, x in state.params.items() if name not in training_only}
        }

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (video,) = streams
        inputs = jax.vmap(_compute_channels)(self._crop_clips(video), video.mask)
        embeddings, _ = _apply_cnn(params["weights"], inputs, video.mask)
        return video.holding(l2_normalize(embeddings))


@dataclasses.dataclass(frozen=True, kw_only=True)
class LipClassifier(_LipLearner):
    """Trains `LipCnn` on aligned states, and outputs `log p(state | video) - 0.8 log p(state)`.

    These are the scaled likelihoods of a hybrid HMM (Bourlard and Morgan 1994). Standardised MFCCs
    in a second stream add a regression loss, which ties similar states without a dictionary. The
    parameters are `weights` and the states' prior `counts`, which the caller supplies.

    Attributes:
        states: The number of HMM states.
        silence: The number of leading states that are silence. Training undersamples them.
        phones: If given, the phone class of each state, for an auxiliary classification loss.
        mirror: Whether inference averages the logits of the clip and its horizontal flip.
        evenly_lit: Whether the input is contrast-normalised. False only for format 1 models.
    """

    version: ClassVar[int] = 2
    oov_allowance: ClassVar[float] = 0.6
    uses_audio_targets: ClassVar[bool] = True
    state_count: int
    silence_state_count: int
    demiphone_ids: tuple[int, ...] = ()
    mirror: bool = True
    normalize_contrast: bool = True

    @property
    def looks_nearby(self) -> bool:
        return self.normalize_contrast

    def get_adapter(self, coverage: float, clip_count: int) -> Self | None:
        if not (step_count := int(_MAX_ADAPTATION_STEPS * coverage**2)):
            return None
        adapter = dataclasses.replace(self, learning_rate=_FINE_TUNING_RATE)
        return adapter.with_step_count(step_count, clip_count)

    def get_warm_start_learner(self) -> Self:
        epoch_count = math.ceil(self.passes / 3)
        return dataclasses.replace(self, learning_rate=_FINE_TUNING_RATE, passes=epoch_count)

    def init_params(self, key: PRNGKeyArray, sample: Batch, start: Params) -> Params:
        output_count = self.state_count + _MFCC_COUNT + len(set(self.demiphone_ids))
        return self._init_cnn(key, output_count) | start.get("weights", {})

    def compute_loss(self, weights: Params, key: PRNGKeyArray, batch: Batch) -> tuple[Scalar, Info]:
        (video, *audio_streams), labels = batch.streams, batch.labels
        assert labels is not None
        key = prng.derive_splitmix_key(key)
        segment_key, view_key, camera_key, dropout_key = jax.random.split(key, 4)
        is_speech = labels.holding(labels.values >= self.silence_state_count)
        segments = sample_segments(
            segment_key, video, is_speech, self.augmentation_strength, _OUTPUTS_PER_FRAME
        )
        frames = segments.augment(view_key, self.input_shape, self.augmentation_strength)
        frames = jax.vmap(simulate_low_light)(jax.random.split(camera_key, len(frames)), frames)
        inputs = self._compute_inputs(frames, segments.mask)
        _, outputs = _apply_cnn(weights, inputs, segments.mask, dropout_key)
        boundaries = [self.state_count, self.state_count + _MFCC_COUNT]
        state_logits, predicted_mfccs, phone_logits = jnp.split(outputs, boundaries, axis=-1)

        states, has_label = segments.gather_targets(labels)
        targets = optax.smooth_labels(jax.nn.one_hot(states, self.state_count), _LABEL_SMOOTHING)
        state_losses = optax.softmax_cross_entropy(state_logits, targets)
        losses = {"cross_entropy": _compute_masked_mean(state_losses, has_label)}
        if self.demiphone_ids:
            phones = jnp.array(self.demiphone_ids)[states]
            phone_losses = optax.softmax_cross_entropy_with_integer_labels(phone_logits, phones)
            phone_loss = _compute_masked_mean(phone_losses, has_label)
            losses["phone_cross_entropy"] = _PHONE_LOSS_WEIGHT * phone_loss
        for audio in audio_streams:
            mfccs, has_audio = segments.gather_targets(audio)
            losses["mfcc_error"] = _compute_mfcc_error(predicted_mfccs, mfccs, has_audio)
        return optax.tree.sum(losses), losses

    def finish(self, state: TrainState) -> Params:
        return {"weights": state.params}

    def apply(self, params: Params, *streams: Stream) -> Stream:
        (video,) = streams
        inputs = self._compute_inputs(self._crop_clips(video), video.mask)
        views = [inputs, inputs[..., ::-1, :]] if self.mirror else [inputs]
        outputs = jnp.stack([_apply_cnn(params["weights"], view, video.mask)[1] for view in views])
        log_posteriors = jax.nn.log_softmax(outputs.mean(axis=0)[..., : self.state_count])
        log_priors = jnp.log(params["counts"] / params["counts"].sum())
        lengths, rate = _OUTPUTS_PER_FRAME * video.lengths, _OUTPUTS_PER_FRAME * video.rate
        return Stream(log_posteriors - _PRIOR_WEIGHT * log_priors, lengths, rate)

    def _compute_inputs(self, frames: Array, mask: Array) -> Array:
        return jax.vmap(_compute_channels if self.normalize_contrast else _compute_raw_channels)(
            frames, mask
        )


def _apply_cnn(
    weights: Params, inputs: Array, mask: Array, dropout_key: PRNGKeyArray | None = None
) -> Any:
    """Applies `LipCnn`, with a head if `weights` has one. A `dropout_key` selects training mode."""
    cnn = LipCnn(len(weights["head"]["bias"]) if "head" in weights else 0)
    rngs = {} if dropout_key is None else {"dropout": dropout_key}
    return cnn.apply({"params": weights}, inputs, mask, training=bool(rngs), rngs=rngs)


def _extract_patches(x: Float[Array, "N H W C"]) -> Float[Array, "N h w 16*C"]:
    """Extracts 4x4 patches at stride 2. With few channels, a matmul beats XLA's convolution."""
    count, height, width, channel_count = x.shape
    x = x.reshape(count, height // 2, 2, width // 2, 2, channel_count).swapaxes(2, 3)
    x = x.reshape(count, height // 2, width // 2, -1)
    return jnp.concatenate([x[:, :-1, :-1], x[:, :-1, 1:], x[:, 1:, :-1], x[:, 1:, 1:]], axis=-1)


def _compute_channels(frames: Float[Array, "T+2 H W"], mask: Bool[Array, " T"]) -> Array:
    """Returns the input channels of contrast-normalised frames, relative to a local mean frame."""
    frames, times = preprocessing.normalize_contrast(frames), jnp.arange(len(mask))
    distances = (times[:, None] - times[::_MEAN_FRAME_STRIDE]) / _LOCAL_MEAN_STD_FRAMES
    weights = jax.nn.softmax(-0.5 * distances**2, where=mask[::_MEAN_FRAME_STRIDE])
    mean_frames = jnp.tensordot(weights, frames[1:-1:_MEAN_FRAME_STRIDE], 1)
    return _stack_channels(frames, mean_frames, 0, _CHANNEL_GAINS)


def _compute_raw_channels(frames: Float[Array, "T+2 H W"], mask: Bool[Array, " T"]) -> Array:
    """Returns the input channels of format 1 models, relative to the whole clip's mean frame."""
    weights = mask[::_MEAN_FRAME_STRIDE] / jnp.maximum(mask[::_MEAN_FRAME_STRIDE].sum(), 1)
    mean_frame = jnp.tensordot(weights, frames[1:-1:_MEAN_FRAME_STRIDE], 1)
    brightness = mean_frame.mean()
    return _stack_channels(frames, mean_frame, brightness, _RAW_CHANNEL_GAINS) / (brightness + 1)


def _stack_channels(
    frames: Array, mean_frame: Array, brightness: Array | float, gains: tuple[float, ...]
) -> Float[Array, "T H W 4"]:
    """Stacks the mean-subtracted frame, its forward and backward differences, and the frame."""
    previous, current, following = frames[:-2], frames[1:-1], frames[2:]
    channels = current - mean_frame, following - current, current - previous, current - brightness
    return jnp.stack([gain * x for gain, x in zip(gains, channels, strict=True)], axis=-1)


def _detect_speech(video: Stream, audio: Stream) -> Stream:
    """Marks the video frames that are louder than the mean, or all frames if there is no audio."""
    loudness = smooth_gaussian(audio.holding(audio.values[..., 0]), _LOUDNESS_SMOOTHING_SECONDS)
    loudness = loudness.resample_like(video)
    return video.holding((loudness.values > 0) | ~loudness.mask)


def _compute_info_nce(
    queries: Float[Array, "B T D"], keys: Float[Array, "B T D"], mask: Bool[Array, "B T"]
) -> Scalar:
    """Returns the InfoNCE loss. The negatives are all valid frames but the two adjacent ones."""
    queries, keys = (l2_normalize(x.reshape(mask.size, -1)) for x in (queries, keys))
    indices, is_valid = jnp.arange(mask.size), mask.ravel()
    distances = jnp.abs(indices[:, None] - indices)
    candidates = (distances == 0) | ((distances > 1) & is_valid)
    log_probs = jax.nn.log_softmax(_INVERSE_TEMPERATURE * queries @ keys.T, where=candidates)
    return _compute_masked_mean(-jnp.diagonal(log_probs), is_valid)


def _compute_mfcc_error(predictions: Array, mfccs: Array, mask: Array) -> Scalar:
    return _compute_masked_mean(optax.squared_error(predictions, mfccs).mean(axis=-1), mask)


def _compute_masked_mean(values: Array, mask: Array) -> Scalar:
    """Returns the mean of `values` under `mask`, with 1 added to the count so that it is finite."""
    return values.sum(where=mask) / (mask.sum() + 1)
