"""Hidden Markov models of words: search graphs, exact inference, Gaussian emissions and EM.

    graphs:     lexicon + grammars (ngrams) -> graphs
    decoding:   (pruning) -> inference -> hypotheses, driven by decoder
    emissions:  gmm, matched_filter, state_synthesis (demiphones), fusion
    training:   segmentation -> stages

The public names are in `__init__.pyi` and are imported on first use. Array shapes use these axis
letters, in addition to those of `dbm_jax.batch`:

    S  graph states           C  chains of states, one per word    N  grammar nodes
    M  mixture components     F  moments of a frame                L  arcs (`*L`: leading axes)
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
