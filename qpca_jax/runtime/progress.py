"""The optional progress bar of long loops."""

from typing import Any


def progress_bar(total: int | None, description: str, show: bool) -> Any:
    """Return a tqdm bar, silent unless `show`."""
    from tqdm.auto import tqdm

    return tqdm(total=total, desc=description, disable=not show)
