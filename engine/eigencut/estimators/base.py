"""The base class of both estimators: input handling, new rows and conversion of results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from eigencut.affinity.precomputed import PrecomputedGraph
from eigencut.input.adapters import get_column_names, is_dask, is_dask_frame, is_graph_object
from eigencut.input.gpu_selection import find_gpu_index
from eigencut.input.validation import convert_to_matrix
from eigencut.kernels.backend import Array, get_gpu, is_on_gpu, to_host, use_gpu
from eigencut.kernels.threads import use_threads
from eigencut.persistence.estimator import decode_estimator, encode_estimator
from eigencut.pipeline.fit import run_pipeline
from eigencut.pipeline.input_format import InputFormat
from eigencut.pipeline.loading import load_unless_streamed
from eigencut.pipeline.options import Options, find_allowed_non_finite, is_pairwise
from eigencut.pipeline.report import Report
from eigencut.pipeline.spectrum import Spectrum
from eigencut.streaming.factory import open_source
from eigencut.streaming.source import RowSource
from eigencut.utils.pickling import PickledByTag
from eigencut.utils.progress import StageTimer, record_stages, time_stage


class SpectralEstimator(
    PickledByTag, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """A `cached_property` here or in a subclass is a fitted attribute, computed on first access."""

    affinity: Any
    metric: Any
    n_jobs: int | None
    verbose: bool | int
    _spectrum: Spectrum
    _input_format: InputFormat

    @cached_property
    def affinity_matrix_(self) -> Any:
        """The (n_samples, n_samples) weights, without self-loops: a SciPy array if sparse."""
        check_is_fitted(self)
        with self._enter_run_context():
            return self._match_precision(self._spectrum.reduction.build_affinity_matrix())

    @property
    def _gpu_index(self) -> int | None:
        return self._input_format.gpu_index if hasattr(self, "_input_format") else None

    @contextmanager
    def _enter_run_context(self, *inputs: Any) -> Iterator[StageTimer]:
        """Enclose a call, on the GPU of `inputs`, or with none given on that of the fit."""
        gpu_index = find_gpu_index(*inputs or [self])
        with (
            use_gpu(gpu_index),
            use_threads(self.n_jobs),
            record_stages(bool(self.verbose)) as timer,
        ):
            yield timer

    def _run_pipeline[Result](
        self,
        X: Any,
        sample_weight: Any,
        options: Options,
        make_solver: Callable[[RowSource, Options], Callable[[Spectrum], Result]],
    ) -> tuple[Result, InputFormat]:
        """Return the solver's result for the spectrum of `X`, and the format of `X`."""
        with time_stage("input"):
            opened = open_source(X, sample_weight, find_allowed_non_finite(options))
            options = _adapt_to_graph_object(options) if is_graph_object(X) else options
            options = self._adapt_options(options, opened.shape[0])
            source = load_unless_streamed(opened, options)
            solve = make_solver(source, options)

        def solve_spectrum(spectrum: Spectrum) -> tuple[Result, InputFormat]:
            gpu_index = find_gpu_index(source.X, spectrum.reduction.sizes)
            is_float32 = spectrum.choose_dtype(source.X.dtype) == np.float32
            return solve(spectrum), InputFormat(
                is_on_gpu(source.X),
                opened.chunk_sizes,
                gpu_index,
                is_float32,
                lazy_source=opened if opened.is_lazy else None,
            )

        return run_pipeline(source, options, solve_spectrum, get_column_names(X))

    def _adapt_options(self, options: Options, n_rows: int) -> Options:
        return options

    def _store_input_format(self, X: Any, input_format: InputFormat) -> None:
        """Record the column count, column names and format of `X` after a successful fit."""
        self._check_columns(X, reset=True)
        self._input_format = input_format

    def _check_columns(self, X: Any, *, reset: bool) -> None:
        X = X._meta if is_dask(X) and hasattr(X, "columns") else X  # an empty pandas frame
        shaped = X if hasattr(X, "columns") or hasattr(X, "shape") else convert_to_matrix(X)
        validate_data(self, shaped, skip_check_array=True, reset=reset)

    def _store_spectrum(self, spectrum: Spectrum, report: Report, timer: StageTimer) -> None:
        for name in filter(self._is_lazy, list(vars(self))):
            delattr(self, name)
        self._spectrum = spectrum
        self.n_neighbors_, self.gamma_ = spectrum.n_neighbors, spectrum.reduction.summary.gamma
        self.report_ = replace(report, seconds=timer.seconds)

    def _apply_to_new_rows(self, function: Callable[[RowSource], Array], X: Any) -> Array:
        """Return `function` of the new rows `X`, on the device that they came from."""
        spectrum = self._spectrum
        with self._enter_run_context(self, X):
            if hasattr(X, "columns"):  # Wrong names explain more than the values that they cause.
                self._check_columns(X, reset=False)
            source = open_source(X, allowed=find_allowed_non_finite(spectrum.plan.options))
            if not hasattr(X, "columns"):
                self._check_columns(source.X, reset=False)
            result = function(source.assign_devices(spectrum.graph.device, spectrum.plan.placement))
            if source.X.dtype == np.float32:
                result = self._match_precision(result)
        if source.is_streamed:
            return result
        return _move_result(result, is_on_gpu(source.X), find_gpu_index(X, source.X))

    def _match_precision(self, array: Any) -> Any:
        dtype = array.dtypes.iloc[0] if is_dask_frame(array) else array.dtype
        is_narrowed = self._input_format.is_float32 and dtype == np.float64
        return array.astype(np.float32) if is_narrowed else array

    def _convert_output(self, array: Array) -> Array:
        array = self._match_precision(array)
        if is_dask(array):
            return array
        if source := self._input_format.lazy_source:
            return source.wrap_result(to_host(array))
        if self._input_format.chunk_sizes:
            from eigencut.streaming.dask_source import wrap_array

            return wrap_array(to_host(array), self._input_format.chunk_sizes)
        return _move_result(array, self._input_format.is_on_gpu, self._gpu_index)

    def __getstate__(self) -> dict[str, Any]:
        return encode_estimator(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(decode_estimator(state))

    def __copy__(self) -> Self:
        """Share the fit and its caches, which the state would leave out."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        return other

    @classmethod
    def _is_lazy(cls, name: str) -> bool:
        return isinstance(getattr(cls, name, None), cached_property)

    def __dir__(self) -> list[str]:
        # scikit-learn reads all that is listed, here and for its HTML, which would compute it.
        return [
            name
            for name in object.__dir__(self)
            if (name in vars(self) if self._is_lazy(name) else hasattr(self, name))
        ]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_spectrum")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = is_pairwise(self)
        tags.input_tags.allow_nan = find_allowed_non_finite(self) == "nan"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _move_result(array: Array, to_gpu: bool, gpu_index: int | None) -> Array:
    if not to_gpu:
        return to_host(array)
    with use_gpu(gpu_index):
        return get_gpu().put(array)


def _adapt_to_graph_object(options: Options) -> Options:
    if is_pairwise(options):
        return options
    if options.affinity == "auto" and options.metric == "euclidean" and options.gamma is None:
        return replace(options, affinity=PrecomputedGraph(options.n_neighbors))
    raise ValueError(
        "X is a graph, which has edges but no features. Leave affinity, metric and gamma at their "
        'defaults, or use metric="precomputed" if its weights are distances.'
    )
