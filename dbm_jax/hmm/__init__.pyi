from . import (
    demiphones,
    gmm,
    grammars,
    graphs,
    inference,
    ngrams,
    pruning,
    segmentation,
    state_synthesis,
)
from .decoder import Decoder, decode_batch, gather_graph_scores
from .fusion import AudioVisualFusion, WeightedSum
from .gmm import Gmm
from .grammars import Arc, Grammar
from .graphs import Graph, compile_graph, compile_transcript_graphs, pad_graph, stack_graphs
from .hypotheses import Hypothesis, Word
from .inference import (
    ExpectedCounts,
    Path,
    forward,
    forward_backward,
    is_possible,
    log_likelihood,
    n_best_viterbi,
    viterbi,
)
from .lexicon import SILENCE, Lexicon, LexiconEntry
from .matched_filter import MatchedFilter
from .stages import ForcedAlignment, MapAdaptation, Reestimation, StateGaussians
from .state_synthesis import SynthesizedStates, synthesize_states

__all__ = [
    "SILENCE",
    "Arc",
    "AudioVisualFusion",
    "Decoder",
    "ExpectedCounts",
    "ForcedAlignment",
    "Gmm",
    "Grammar",
    "Graph",
    "Hypothesis",
    "Lexicon",
    "LexiconEntry",
    "MapAdaptation",
    "MatchedFilter",
    "Path",
    "Reestimation",
    "StateGaussians",
    "SynthesizedStates",
    "WeightedSum",
    "Word",
    "compile_graph",
    "compile_transcript_graphs",
    "decode_batch",
    "demiphones",
    "forward",
    "forward_backward",
    "gather_graph_scores",
    "gmm",
    "grammars",
    "graphs",
    "inference",
    "is_possible",
    "log_likelihood",
    "n_best_viterbi",
    "ngrams",
    "pad_graph",
    "pruning",
    "segmentation",
    "stack_graphs",
    "state_synthesis",
    "synthesize_states",
    "viterbi",
]
