"""What to say when an optional part's framework is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, package: str) -> Iterator[None]:
    """Around the imports from `package`, which the extra installs."""
    try:
        yield
    except ImportError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise type(error)(
            f"This needs workmem's {extra} extra, which is missing or too old ({error}). "
            f'In a checkout of workmem, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
