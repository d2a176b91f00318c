"""The methods that the paper compares EVQKAN with, as scikit-learn regressors."""

from braket_evqkan.paper.rivals.classical import LSTM, ClassicalKAN
from braket_evqkan.paper.rivals.quantum import QNN, VQKAN, AdaptiveVQKAN

__all__ = ["LSTM", "QNN", "VQKAN", "AdaptiveVQKAN", "ClassicalKAN"]
