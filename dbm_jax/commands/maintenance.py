"""The `download` and `clear-cache` commands."""

from dbm_jax import media
from dbm_jax.commands.common import Arguments


def download_corpus(arguments: Arguments) -> int:
    """Download speakers of the GRID corpus, about 420 MB each. An interrupted download resumes."""
    from dbm_jax.corpora import grid_download

    print(*grid_download.download(arguments.speakers, arguments.out), sep="\n")
    return 0


def clear_cache(arguments: Arguments) -> int:
    """Delete cached mouth crops, compiled programs and checkpoints of unfinished training."""
    directory = media.get_cache_directory()
    print(f"Deleted {media.clear_cache() / 1e6:.0f} MB from {directory}")
    return 0
