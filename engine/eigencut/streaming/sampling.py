"""Draw a weighted sample of the distinct rows of a source."""

from dataclasses import replace

import numpy as np

from eigencut.input.sample import Sample
from eigencut.streaming.source import RowSource
from eigencut.utils.sampling import draw_stratified_indices

SAMPLE_BYTES_PER_ENTRY = 24  # the rows, their working coordinates and a temporary
_GROWTH_FACTOR = 8
_MAX_STREAMED_BYTES = 2**29  # The sample of a streamed source grows no larger.


def draw_sample(source: RowSource, metric: object, n_rows: int, n_needed: int, seed: int) -> Sample:
    """Sample `n_rows` by row index, or more until `n_needed` are distinct and have weight."""
    n_total, n_features = source.shape
    max_streamed_rows = _MAX_STREAMED_BYTES // (SAMPLE_BYTES_PER_ENTRY * (n_features + 2))
    while True:
        rows = draw_stratified_indices(n_total, n_rows, np.random.default_rng(seed))
        sample = Sample.from_rows(*source.take(rows), metric)
        is_last = n_rows >= n_total or (
            source.is_streamed and _GROWTH_FACTOR * n_rows > max_streamed_rows
        )
        if sample and (len(sample) >= n_needed or is_last):
            return replace(sample, fraction=len(rows) / n_total)
        if is_last:
            raise ValueError(
                f"Each of the {len(rows):,} sampled rows has a sample_weight of zero, or is "
                'all-zero under metric="cosine". Drop such rows, or use metric="euclidean".'
            )
        n_rows *= _GROWTH_FACTOR
