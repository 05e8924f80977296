"""Training's jobs on a thread, since a new process takes seconds to import torch."""

from concurrent.futures import ThreadPoolExecutor

from mmga.training.learning import jobs


class _OneThread(ThreadPoolExecutor):
    def __init__(self, *_, **__):
        super().__init__(1)
        self._processes = {}


def jobs_in_this_process(monkeypatch):
    monkeypatch.setattr(jobs, "ProcessPoolExecutor", _OneThread)
