"""The Content-Encodings that agents and their servers use, from each format's reference library."""

import gzip
import zlib
from collections.abc import Callable

import brotli
import zstandard

Coder = Callable[[bytes], bytes]

ENCODERS: dict[str, Coder] = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": lambda data: brotli.compress(data, quality=4),
    "zstd": zstandard.compress,
}

DECODERS: dict[str, Coder] = {
    "gzip": gzip.decompress,
    "deflate": zlib.decompress,
    "br": brotli.decompress,
    "zstd": lambda data: zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(),
}
