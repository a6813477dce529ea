"""Data sets from the papers, computed on demand."""

from .images import bars_and_stripes
from .molecules import GroundStates, ground_states

__all__ = ["GroundStates", "bars_and_stripes", "ground_states"]
