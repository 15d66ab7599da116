"""Builds the learned features of Sui et al. (2015): the DBM's, and the deep bottleneck's."""

import dataclasses
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from dbm_jax.boltzmann import Machine, create, stack
from dbm_jax.boltzmann.machine import JOINT, get_layer_name
from dbm_jax.boltzmann.stages import JointTraining, PosteriorMeans, PredictionTraining, Rbm
from dbm_jax.features.geometry import Warp
from dbm_jax.features.linear import Standardise
from dbm_jax.features.pca import Pca
from dbm_jax.features.temporal import Resample, Splice
from dbm_jax.fitting.context import TrainingContext
from dbm_jax.networks.bottleneck import Bottleneck, DenoisingAutoencoder
from dbm_jax.networks.frame_classifier import StateScores
from dbm_jax.networks.mean_field_network import MeanFieldNetwork
from dbm_jax.networks.unrolled import Unrolled, get_extra_layers, unroll
from dbm_jax.pipeline import Node
from dbm_jax.stage import Stage
from dbm_jax.systems import parts

VIDEO, AUDIO = "video", "audio"
_AUGMENTATION_WARPS = (
    Warp(mirror=True),
    Warp(shift=(1.5, -1.5), scale=1.05, angle=2.0),
    Warp(shift=(-1.5, 1.5), scale=0.95, mirror=True),
)


@dataclasses.dataclass(frozen=True)
class FeatureBuilder:
    """Fits the stages from a context's clips to a learned feature.

    Each method also fits the stages that it depends on. The context caches them, so calling a
    method twice trains nothing twice. Section numbers refer to Sui et al. (2015).

    Attributes:
        context: The training context.
        settings: `config.sui` for the paper's recipe, or `config.dbm` for ours.
        unimodal: Whether the DBM omits the audio pathway.
    """

    context: TrainingContext
    settings: ConfigDict
    unimodal: bool = False

    def build_video_input(self) -> Node:
        """Returns the video input: 1,770 LBP-TOP features, or spliced principal components."""
        context = self.context
        if not self._uses_pca:
            return self._fit_unsupervised(Standardise(), parts.extract_lbp_top(context))
        extractors = zip((parts.extract_lbp_top, parts.dct), self.settings.components, strict=True)
        components = (
            self._fit_unsupervised(Pca(dims=dims), extract(context)) for extract, dims in extractors
        )
        stride = max(round(context.config.features.rate / context.config.roi.fps), 1)
        splice = Splice(self.settings.context, stride)
        return context.fit(splice, parts.on_clock(context, *components))

    def build_audio_input(self) -> Node:
        """Returns the audio input: 143 stacked MFCCs, at the frame rate of the video input."""
        config = self.context.config
        resample = Resample(config.features.rate if self._uses_pca else config.roi.fps)
        stacked = self.context.fit(resample, parts.stack_mfcc(self.context))
        return self._fit_unsupervised(Standardise(), stacked)

    def build_inputs(self) -> dict[str, Node]:
        """Returns the input of each visible layer by name, with the video first."""
        inputs = {VIDEO: self.build_video_input()}
        return inputs if self.unimodal else inputs | {AUDIO: self.build_audio_input()}

    def pretrain(self) -> Machine:
        """Trains a stack of RBMs on each input and a joint RBM on their outputs (section 3.2)."""
        rbms: list[Machine] = []
        top_layers: dict[str, Node] = {}

        def fit_rbm(inputs: dict[str, Node], hidden: str, units: int, *, gaussian: bool) -> Node:
            doubled = tuple(name for name in (*inputs, hidden) if name not in (VIDEO, AUDIO, JOINT))
            stage = Rbm(
                visible=tuple(inputs),
                hidden=hidden,
                units=units,
                gaussian=gaussian,
                doubled=doubled,
                **self._get_options("pretraining"),
            )
            node = self._fit_unsupervised(stage, *inputs.values())
            rbms.append(Machine(**node.params))
            return node

        for modality, node in self.build_inputs().items():
            layer = {modality: node}
            for depth, units in enumerate(self.settings[f"{modality}_units"], 1):
                name = get_layer_name(modality, depth)
                layer = {name: fit_rbm(layer, name, units, gaussian=depth == 1)}
            top_layers |= layer
        fit_rbm(top_layers, JOINT, self.settings.joint_units, gaussian=False)
        return stack(rbms)

    def train_jointly(self) -> Machine:
        """Trains all layers of the pretrained DBM together, by PCD (section 3.3)."""
        options = self._get_options("joint")
        options["scale_bounds"] = options["scale_bounds"] or None
        return self._continue_training(self.pretrain(), JointTraining, options)

    def train_prediction(self) -> Machine:
        """Trains the DBM of `train_jointly` further, to predict the audio from the video."""
        options = self._get_options("prediction") | {"sweeps": self.settings.mean_field_sweeps}
        return self._continue_training(self.train_jointly(), PredictionTraining, options)

    def initialize_randomly(self) -> Machine:
        """Returns an untrained DBM, with the weight variance of Glorot and Bengio (2010)."""
        context = self.context
        sample = [context.utterances[context.clips[context.has_audio[context.clips]][0]]]
        sizes = {
            modality: [context.run(node, sample)[0].shape[1], *self.settings[f"{modality}_units"]]
            for modality, node in self.build_inputs().items()
        }
        key = jax.random.key(context.config.seed)
        machine = create(key, sizes, self.settings.joint_units, spread=1.0)
        weights = jax.tree.map(lambda w: w * np.sqrt(2 / sum(w.shape)), machine.weights)
        return machine._replace(weights=weights)

    def infer_posterior(
        self, machine: Machine, audio_mode: str, layers: tuple[str, ...] = ()
    ) -> Node:
        """Returns the posterior means of some layers of a DBM (section 3.4).

        Args:
            machine: The trained DBM.
            audio_mode: "clean" clamps the audio units to each clip's audio, and "zero" to zero.
                "gibbs" infers them by Algorithm 1, and "mean_field" with the hidden layers.
            layers: The layers to output. The default is those that `fit_unrolled` needs.
        """
        has_audio = audio_mode == "clean"
        observed = self.build_inputs() if has_audio else {VIDEO: self.build_video_input()}
        stage = PosteriorMeans(
            visible=tuple(observed),
            layers=layers or get_extra_layers(machine, VIDEO),
            missing="mean_field" if has_audio else audio_mode,
            sweeps=self.settings.mean_field_sweeps,
            gibbs_sweeps=self.settings.gibbs_sweeps,
            seed=self.context.config.seed,
        )
        return self.context.fit(stage, *observed.values(), start=machine._asdict())

    def fit_unrolled(self, machine: Machine, audio_mode: str) -> Node:
        """Fits the "DBM learned feature" (section 3.5), training in the same `audio_mode`."""
        video, *audio = self.build_inputs().values()
        extra_layers = get_extra_layers(machine, VIDEO)
        stage = Unrolled(input_layer=VIDEO, extra_layers=extra_layers, **self._classifier_options)
        return self._fit_supervised(
            stage,
            video,
            self.infer_posterior(machine, audio_mode),
            auxiliary_targets=audio if stage.teaching and audio_mode != "zero" else (),
            start=unroll(machine)._asdict(),
        )

    def fine_tune(self, machine: Machine) -> Node:
        """Fits our feature: mean-field inference in `machine`, tuned to classify HMM states."""
        video, *audio = self.build_inputs().values()
        window = 2 * self.settings.context + 1 if self._uses_pca else 1
        stage = MeanFieldNetwork(input_layer=VIDEO, window=window, **self._classifier_options)
        return self._fit_supervised(stage, video, auxiliary_targets=audio, start=machine._asdict())

    def build_state_scores(self, feature: Node) -> Node:
        """Returns the state scores of the classifier with which `feature` was fine-tuned."""
        return self.context.fit(StateScores(), feature, start=feature.params["classifier"])

    def fit_bottleneck(self) -> Node:
        """Fits the deep bottleneck feature, with the DBM's layer widths and training schedule."""
        layers, options = [self.build_video_input()], self._get_options("pretraining")
        for depth, units in enumerate(self.settings.video_units):
            autoencoder = DenoisingAutoencoder(units=units, gaussian=depth == 0, **options)
            layers.append(self._fit_unsupervised(autoencoder, layers[-1]))
        stage = Bottleneck(
            units=self.context.config.dbm.bottleneck,
            top=self.settings.joint_units,
            **self._classifier_options,
        )
        encoders = {str(depth): layer.params for depth, layer in enumerate(layers[1:])}
        return self._fit_supervised(stage, layers[0], start={"encoders": encoders})

    def build_views(self) -> list[Node]:
        """Returns the warped crops that augment fine-tuning, or none unless `augment` is set."""
        warps = _AUGMENTATION_WARPS if self.settings.augment else ()
        return [self.context.fit(warp, self.context.video) for warp in warps]

    @property
    def _uses_pca(self) -> bool:
        """Whether the video input is reduced by PCA and spliced, unlike the paper's."""
        return bool(self.settings.get("components"))

    @property
    def _classifier_options(self) -> dict[str, Any]:
        return self._get_options("fine_tuning") | {"class_count": self.context.lexicon.size}

    def _get_options(self, phase: str) -> dict[str, Any]:
        return self.settings[phase].to_dict() | {"products": self.settings.products}

    def _fit_unsupervised(self, stage: Stage, *inputs: Node, **options: Any) -> Node:
        """Fits `stage` on both the transcribed and the unlabelled clips."""
        clips = np.union1d(self.context.clips, self.context.dataset.unlabelled)
        return self.context.fit(stage, *inputs, clips=clips, **options)

    def _fit_supervised(self, stage: Stage, *inputs: Node, **options: Any) -> Node:
        """Fits `stage` on the aligned states of the transcribed clips and their augmented views."""
        labels, views = self.context.labels, self.build_views()
        return self.context.fit(stage, *inputs, labels=labels, views=views, **options)

    def _continue_training(
        self,
        machine: Machine,
        stage_type: type[JointTraining | PredictionTraining],
        options: dict[str, Any],
    ) -> Machine:
        """Returns `machine` after a further phase of training, or unchanged if `passes` is 0."""
        if not options["passes"]:
            return machine
        inputs = self.build_inputs()
        video, *audio = inputs.values()
        stage = stage_type(visible=tuple(inputs), **options)
        start = machine._asdict()
        node = self._fit_unsupervised(stage, video, auxiliary_targets=audio, start=start)
        return Machine(**node.params)
