"""The results tables and claims of Sui et al. (2015), and the systems that they compare."""

from typing import NamedTuple


class Row(NamedTuple):
    """A row of a results table.

    Attributes:
        label: The row's heading.
        system: The name of the system that the row scores.
        paper: The word accuracy in percent that the paper reports on AusTalk, if any.
    """

    label: str
    system: str
    paper: float | None = None


class Claim(NamedTuple):
    """A claim that the system named `better` is more accurate than the one named `worse`."""

    text: str
    better: str
    worse: str


TABLES = {
    "Table 2: the audio input": (
        Row("Zero padding", "dbm_zero_audio", 34.2),
        Row("Clean audio", "dbm_clean_audio", 79.8),
        Row("Inferred audio", "dbm_gibbs", 59.9),
    ),
    "Table 3: the DBM feature and its variants": (
        Row("DBM", "dbm_gibbs", 59.9),
        Row("DBM + LDA", "dbm_gibbs_lda", 64.4),
        Row("DBM + DCT + LDA", "dbm_gibbs_dct_lda", 69.1),
    ),
    "Table 4: other features": (
        Row("DCT + LDA", "dct_lda", 54.7),
        Row("DCT + MMI", "dct_mmi", 52.3),
        Row("DCT + mRMR", "dct_mrmr", 52.2),
        Row("DCT + CMI", "dct_cmi", 51.1),
        Row("LBP-TOP + MMI", "lbp_mmi", 52.5),
        Row("LBP-TOP + mRMR", "lbp_mrmr", 53.1),
        Row("Deep bottleneck", "bottleneck", 57.3),
        Row("Augmented deep bottleneck", "bottleneck_dct_lda", 67.8),
        Row("DBM + DCT + LDA", "dbm_gibbs_dct_lda", 69.1),
    ),
    "Our recipe, and controls": (
        Row("Ours", "dbm_dct_lda"),
        Row("Our feature + LDA", "dbm_lda"),
        Row("Our feature", "dbm"),
        Row("Our joint layer + LDA, no fine-tuning", "dbm_joint_lda"),
        Row("Ours with no sound", "unimodal_dct_lda"),
        Row("Ours with no joint or prediction training", "pretrained_dct_lda"),
        Row("Ours from random weights", "random_dct_lda"),
        Row("LBP-TOP + LDA", "lbp_lda"),
        Row("LBP-TOP + DCT + LDA", "lbp_dct_lda"),
        Row("The same, with our views and clips", "lbp_dct_lda_matched"),
    ),
}

_ROWS = [row for rows in TABLES.values() for row in rows]
PAPER_ROWS = tuple(dict.fromkeys(row.system for row in _ROWS if row.paper))
"""The systems that the paper reports."""

ALL_ROWS = PAPER_ROWS + tuple(row.system for row in _ROWS if not row.paper)
"""The paper's systems, followed by ours and the controls."""

CLAIMS = (
    Claim("Clean audio beats inferred", "dbm_clean_audio", "dbm_gibbs"),
    Claim("Inferred audio beats zeros", "dbm_gibbs", "dbm_zero_audio"),
    Claim("LDA adds", "dbm_gibbs_lda", "dbm_gibbs"),
    Claim("The DCT adds", "dbm_gibbs_dct_lda", "dbm_gibbs_lda"),
    Claim("The proposal beats DCT + LDA", "dbm_gibbs_dct_lda", "dct_lda"),
    Claim("The proposal beats the bottleneck", "dbm_gibbs_dct_lda", "bottleneck_dct_lda"),
    Claim("The DBM beats its input", "dbm_gibbs_lda", "lbp_lda"),
    Claim("Ours beats the paper's recipe", "dbm_dct_lda", "dbm_gibbs_dct_lda"),
    Claim("Ours beats its input", "dbm_dct_lda", "lbp_dct_lda"),
    Claim("... given the same views and clips", "dbm_dct_lda", "lbp_dct_lda_matched"),
    Claim("Sound in training helps ours", "dbm_dct_lda", "unimodal_dct_lda"),
    Claim("Joint and prediction training help ours", "dbm_dct_lda", "pretrained_dct_lda"),
    Claim("Ours beats random weights", "dbm_dct_lda", "random_dct_lda"),
)
