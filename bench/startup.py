"""Time what a new user waits for: the import, the first fits, and a small fit once warm."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

from bench.tables import format_markdown_table

_IMPORT = "from eigencut import SpectralClustering"
_MOONS = _IMPORT + "; from sklearn.datasets import make_moons; X, _ = make_moons({}, noise=0.07)"
_WIDE = _IMPORT + "; from sklearn.datasets import make_blobs; X, _ = make_blobs(20_000, 200)"
_FIT, _FIND = "SpectralClustering(2).fit(X)", "SpectralClustering().fit(X)"


def time_statement(setup: str, statement: str, cache: str, repeats: int = 1) -> float:
    """Return the best time of `statement` in a new process, with `NUMBA_CACHE_DIR=cache`."""
    timer = f"timeit.Timer({statement!r}, {'import gc; gc.enable(); ' + setup!r})"
    program = f"import timeit; print(min({timer}.repeat({repeats}, 1)))"
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    return float(subprocess.check_output([sys.executable, "-c", program], env=environment))


def main() -> None:
    with TemporaryDirectory() as cache, TemporaryDirectory() as other_cache:
        rows = {
            "import, after scikit-learn's": time_statement(
                "import sklearn.cluster", _IMPORT, cache
            ),
            "first fit ever, 20,000 x 2": time_statement(_MOONS.format(20_000), _FIT, cache),
            "first fit ever, 20,000 x 200": time_statement(_WIDE, _FIT, other_cache),
            "first fit of a later process, 1,000 x 2": time_statement(
                _MOONS.format(1000), _FIT, cache
            ),
            "warm fit that finds k, 300 x 2": time_statement(_MOONS.format(300), _FIND, cache, 20),
        }
    print(
        format_markdown_table(
            ["", "seconds"], ([name, f"{time:.3g}"] for name, time in rows.items())
        )
    )


if __name__ == "__main__":
    main()
