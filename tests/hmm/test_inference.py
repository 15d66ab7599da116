"""Inference and decoding, compared with exhaustive enumeration and TensorFlow Probability."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from dbm_jax.batch import Stream
from dbm_jax.hmm import SILENCE, Decoder, Lexicon, grammars, graphs, inference, ngrams

LEXICON = Lexicon.of_words({"a": 2, "b": 1, "c": 2}, silence=1)
GRAMMARS = {
    "loop": grammars.loop("ab").scale_weights(penalty=0.7),
    "slots": grammars.slots(["ab", "bc"]),
    "sentences": grammars.sentences(["ab", "abc", "c", "ba"]),
    "bigram": ngrams.build_grammar(ngrams.estimate_bigrams(["ab", "abc", "c"])),
}
FRAME_COUNT = 5
forward_backward, viterbi = jax.jit(inference.forward_backward), jax.jit(inference.viterbi)


def sample_model(seed):
    """Returns random emission scores and self-loop probabilities."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(0, 2, (FRAME_COUNT, LEXICON.size)).astype(np.float32)
    return scores, rng.uniform(0.2, 0.8, LEXICON.size).astype(np.float32)


def enumerate_paths(grammar, scores, self_loops):
    """Returns (words, states, looped states, score) of every path, without using `graphs`."""
    finals, nodes = dict(grammar.finals), range(grammar.node_count)
    silences = [(n, SILENCE, n, 0 if n == 0 or n in finals else -5) for n in nodes]

    def expand_node(node, words, states, looped, score):
        if len(states) == len(scores) and node in finals:
            emission_score = scores[range(len(scores)), states].sum()
            yield words, states, looped, score + finals[node] + emission_score
        for source, word, target, weight in [*grammar.arcs, *silences]:
            if source == node and word == grammars.BACK_OFF:
                yield from expand_node(target, words, states, looped, score + weight)
            elif source == node:
                prefix = words if word == SILENCE else [*words, word]
                chain = LEXICON.states(word)
                yield from expand_chain(chain, target, prefix, states, looped, score + weight)

    def expand_chain(chain, target, words, states, looped, score):
        if not chain:
            yield from expand_node(target, words, states, looped, score)
            return
        state, *rest = chain
        for count in range(len(scores) - len(states)):
            weight = count * np.log(self_loops[state]) + np.log(1 - self_loops[state])
            sequences = states + [state] * (count + 1), looped + [state] * count
            yield from expand_chain(rest, target, words, *sequences, score + weight)

    return list(expand_node(0, [], [], [], 0.0))


@pytest.mark.parametrize("grammar_type", GRAMMARS)
@given(seed=st.integers(0, 10**6), length=st.integers(3, FRAME_COUNT))
def test_inference_matches_enumeration_for_any_padding(grammar_type, seed, length):
    scores, self_loops = sample_model(seed)
    graph = graphs.compile_graph(GRAMMARS[grammar_type], LEXICON).with_loops(self_loops)
    paths = enumerate_paths(GRAMMARS[grammar_type], scores[:length], self_loops)
    total = logsumexp([path[-1] for path in paths])
    occupancy, self_loop_counts = np.zeros_like(scores), np.zeros(LEXICON.size)
    for _, states, looped, score in paths:
        occupancy[range(length), states] += np.exp(score - total)
        np.add.at(self_loop_counts, looped, np.exp(score - total))

    counts = forward_backward(graph, scores[:, graph.emits], length)
    to_model = np.eye(LEXICON.size)[graph.emits]
    np.testing.assert_allclose(counts.score, total, atol=1e-4)
    np.testing.assert_allclose(counts.occupancy @ to_model, occupancy, atol=1e-4)
    np.testing.assert_allclose(counts.self_loop_counts @ to_model, self_loop_counts, atol=1e-4)

    _, states, _, score = max(paths, key=lambda path: path[-1])
    best = viterbi(graph, scores[:, graph.emits], length)
    assert graph.emits[best.states[:length]].tolist() == states
    np.testing.assert_allclose(best.score, score, atol=1e-4)


@pytest.mark.parametrize("grammar_type", ["sentences", "slots"])
@given(seed=st.integers(0, 10**6))
def test_n_best_list_ranks_sentences_by_viterbi_score(grammar_type, seed):
    scores, self_loops = sample_model(seed)
    expected = collections.defaultdict(lambda: -np.inf)
    for words, _, _, score in enumerate_paths(GRAMMARS[grammar_type], scores, self_loops):
        expected[" ".join(words)] = max(expected[" ".join(words)], score)

    stream = Stream(scores[None], np.array([FRAME_COUNT], np.int32), 50.0)
    hypotheses = Decoder(GRAMMARS[grammar_type], LEXICON, self_loops).decode(stream, count=4)
    assert hypotheses[0].text == max(expected, key=expected.get)
    assert len({hypothesis.text for hypothesis in hypotheses}) == len(hypotheses) > 1
    assert hypotheses == sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)
    for hypothesis in hypotheses:
        assert hypothesis.score <= expected[hypothesis.text] + 1e-4
        assert grammar_type != "sentences" or hypothesis.score > expected[hypothesis.text] - 1e-4


def test_left_to_right_model_matches_tensorflow_probability():
    from tensorflow_probability.substrates.jax import distributions as tfd

    rng, state_count, length = np.random.default_rng(0), 4, 300
    means = np.arange(state_count, dtype=np.float32)
    self_loops = np.full(state_count, 0.9, np.float32)
    frames = np.float32(np.repeat(means, length // state_count) + rng.normal(0, 0.7, length))
    # An absorbing state, which alone can emit the appended observation, models the exit transition.
    transitions = np.diag([*self_loops, 1]) + np.diag(1 - self_loops, 1) + 1e-30
    emissions = tfd.Normal(jnp.append(means, 1000.0), 1.0)
    reference = tfd.HiddenMarkovModel(
        tfd.Categorical(probs=jnp.eye(state_count + 1)[0] + 1e-30),
        tfd.Categorical(probs=transitions.astype(np.float32)),
        emissions,
        length + 1,
    )
    observations = jnp.append(frames, 1000.0)

    lexicon = Lexicon.of_words({"w": state_count}, silence=1)
    graph = graphs.compile_graph(grammars.sentences(["w"]), lexicon)
    graph = graph.with_loops(np.append(0.5, self_loops))
    word_scores = emissions.log_prob(frames[:, None])[:, :state_count]
    scores = jnp.pad(word_scores, ((0, 0), (1, 0)), constant_values=-1e4)[:, graph.emits]
    counts, best = forward_backward(graph, scores, length), viterbi(graph, scores, length)

    log_likelihood = reference.log_prob(observations)
    np.testing.assert_allclose(counts.score - np.log(2 * np.pi) / 2, log_likelihood, rtol=1e-5)
    marginals = reference.posterior_marginals(observations).probs_parameter()[:length, :state_count]
    np.testing.assert_allclose(counts.occupancy[:, graph.emits > 0], marginals, atol=2e-3)
    mode = reference.posterior_mode(observations)[:length]
    np.testing.assert_array_equal(graph.emits[best.states] - 1, mode)


def test_stacked_graphs_match_single_graphs_and_impossible_clips_have_zero_counts():
    scores, self_loops = sample_model(1)
    transcripts, lengths = ("b", "abc", "acac", "a", ""), np.array([3, 5, 5, 0, 5])

    def infer(graph, length):
        graph_scores = jnp.asarray(scores)[:, graph.emits]
        return inference.forward_backward(graph.with_loops(self_loops), graph_scores, length)

    batched = jax.jit(jax.vmap(infer))(
        graphs.compile_transcript_graphs(transcripts, LEXICON), lengths
    )
    assert inference.is_possible(batched.score).tolist() == [True, True, False, False, False]
    assert not batched.occupancy[2:].any() and not batched.self_loop_counts[2:].any()
    for row in (0, 1):
        graph = graphs.compile_graph(grammars.sentences([transcripts[row]]), LEXICON)
        single = jax.jit(infer)(graph, lengths[row])
        np.testing.assert_allclose(batched.score[row], single.score, atol=1e-5)
        occupancy = batched.occupancy[row, :, : len(graph.emits)]
        np.testing.assert_allclose(occupancy, single.occupancy, atol=1e-5)
