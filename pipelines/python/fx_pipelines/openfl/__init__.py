"""An aggregator and a collaborator that a plan names instead of OpenFL's. See fx-federation(7).

OpenFL still assigns the tasks, runs them, aggregates, and cuts off stragglers. These classes change
what its two calls for tensors carry, and who writes the state files.
"""

from ._aggregator import Aggregator
from ._collaborator import Collaborator

__all__ = ["Aggregator", "Collaborator"]
