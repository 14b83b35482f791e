"""Experiments that measure what your own model loses."""

from unlost.evaluation.endpoint import Endpoint
from unlost.evaluation.errors import ModelError
from unlost.evaluation.position.experiment import probe
from unlost.evaluation.position.result import ProbeResult
from unlost.evaluation.runner import Runner
from unlost.evaluation.simulation.experiment import simulate
from unlost.evaluation.simulation.result import SimulationResult

__all__ = [
    "Endpoint",
    "ModelError",
    "ProbeResult",
    "Runner",
    "SimulationResult",
    "probe",
    "simulate",
]
