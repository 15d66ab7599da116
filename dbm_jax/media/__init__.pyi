from .audio import SAMPLE_RATE, read_audio
from .cache import clear_cache, compute_fingerprint, get_cache_directory
from .container import probe_duration
from .crops import (
    CROPS_VERSION,
    CropChunk,
    Roi,
    cached_crops,
    crop_pictures,
    iter_chunks,
    iter_crops,
    load_cached_chunk,
    read_crops,
)
from .geometry import Pose
from .intervals import Interval
from .live import LiveCropper
from .mfcc import (
    MFCC_COUNT,
    MFCC_RATE,
    MFCC_VERSION,
    cached_mfcc,
    compute_mfcc,
    get_mfcc_origin,
    read_mfcc,
)
from .preview import write_preview

__all__ = [
    "CROPS_VERSION",
    "MFCC_COUNT",
    "MFCC_RATE",
    "MFCC_VERSION",
    "SAMPLE_RATE",
    "CropChunk",
    "Interval",
    "LiveCropper",
    "Pose",
    "Roi",
    "cached_crops",
    "cached_mfcc",
    "clear_cache",
    "compute_fingerprint",
    "compute_mfcc",
    "crop_pictures",
    "get_cache_directory",
    "get_mfcc_origin",
    "iter_chunks",
    "iter_crops",
    "load_cached_chunk",
    "probe_duration",
    "read_audio",
    "read_crops",
    "read_mfcc",
    "write_preview",
]
