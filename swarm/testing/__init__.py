"""Test a swarm: one agent alone, a whole run in virtual time, or a run that is killed again and again."""

from swarm.testing._chaos import kill_test
from swarm.testing._clock import VirtualClock
from swarm.testing._report import Fault, FaultsFound, KillReport
from swarm.testing._step import StepResult, run_step

__all__ = ["Fault", "FaultsFound", "KillReport", "StepResult", "VirtualClock", "kill_test", "run_step"]
