"""The `evaluate` and `compare` commands."""

import json

import dbm_jax
from dbm_jax import storage
from dbm_jax.commands.common import Arguments, load_recognizer
from dbm_jax.evaluation.tables import label_title


def evaluate_model(arguments: Arguments) -> int:
    """Score a model on a corpus's test split, or on the whole corpus if it has none."""
    from dbm_jax import corpora
    from dbm_jax.evaluation import score_tables

    recognizer, corpus = load_recognizer(arguments), corpora.read(arguments.corpus)
    strictness = 0.0 if arguments.guess else arguments.strictness
    score = dbm_jax.evaluate(
        recognizer, corpus, out=arguments.out, strictness=strictness, by=arguments.by
    )
    system, synthetic = recognizer.system, recognizer.synthetic or corpus.synthetic
    if arguments.format == "json":
        print(json.dumps({"system": system, "synthetic": synthetic, **score.summary()}))
        return 0
    tables = (
        score_tables.build_word_table(f"{system} on {score.sentences} clips", {system: score}),
        score_tables.build_sentence_table("Whole sentences", {system: score}),
        *score_tables.build_group_tables(score).values(),
    )
    print(*(table.with_label(synthetic=synthetic).format_text() for table in tables), sep="\n\n")
    return 0


def compare_hypotheses(arguments: Arguments) -> int:
    """Test the WER difference of two hypothesis files for statistical significance."""
    from dbm_jax.evaluation import comparison, hypotheses

    paths = storage.expand_path(arguments.a), storage.expand_path(arguments.b)
    a, b = hypotheses.read_pair(*paths, arguments.reference)
    result, synthetic = comparison.compare(a, b), any(record.synthetic for record in (*a, *b))
    if arguments.format == "json":
        names = {"a": arguments.a, "b": arguments.b}
        print(json.dumps({**names, "synthetic": synthetic, **result._asdict()}))
        return 0
    title = label_title(f"Paired over {result.clips} clips", synthetic=synthetic)
    table = comparison.build_comparison_table(title, {(arguments.a, arguments.b): result})
    print(table.format_text())
    return 0
