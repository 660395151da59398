"""The worst sessions that we know of within the default limits. Importing a module registers its scenes."""

from benchmarks.fairness.scenes import crowds, features, large_values
from benchmarks.fairness.scenes.scene import SCENES

__all__ = ["SCENES", "crowds", "features", "large_values"]
