"""How a search tells a training that its model is one of many."""

from gatewise.estimator.report import Report
from gatewise.train import Callback, History


class Candidate(Callback):
    """Among the callbacks, it spares a model that will be dropped the training for its report."""

    def may_be_kept(self, report: Report, history: History) -> bool:
        """Asked once the model is trained, with its own validation and its first stage."""
        return False
