"""Time the stages of a call, and show progress bars when asked."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class StageTimer:
    verbose: bool
    seconds: dict[str, float] = field(default_factory=dict)  # by stage, in the order run


_timer: ContextVar[StageTimer | None] = ContextVar("stage_timer", default=None)


@contextmanager
def record_stages(verbose: bool) -> Iterator[StageTimer]:
    """Collect the time of each `time_stage` block inside."""
    timer = StageTimer(verbose)
    token = _timer.set(timer)
    try:
        yield timer
    finally:
        _timer.reset(token)
    if verbose:
        for name, seconds in timer.seconds.items():
            print(f"eigencut: {name} took {seconds:.2f} s", flush=True)


@contextmanager
def time_stage(name: str) -> Iterator[None]:
    """Add the time spent inside to the stage `name`. Stages may alternate, but do not nest."""
    timer, start = _timer.get(), time.perf_counter()
    if timer and timer.verbose and name not in timer.seconds:
        print(f"eigencut: starting {name}", flush=True)
    yield
    if timer:
        timer.seconds[name] = timer.seconds.get(name, 0.0) + time.perf_counter() - start


def track_progress[Item](
    items: Iterable[Item], name: str, total: int | None = None
) -> Iterable[Item]:
    """Pass `items` through, with a progress bar if the call is verbose."""
    timer = _timer.get()
    if not (timer and timer.verbose):
        return items
    from tqdm import tqdm

    bar: Iterable[Item] = tqdm(items, f"eigencut: {name}", total, leave=False)
    return bar
