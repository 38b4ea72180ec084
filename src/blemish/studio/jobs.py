"""A background thread that runs one cancellable job at a time and records its progress."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from blemish import progress
from blemish.errors import BlemishError

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.15
POLL_ERROR_KEY = "poll"


class _JobCancelled(BaseException):
    """Not an `Exception`, so that a job's own error handling does not catch it."""


@dataclass
class Job:
    kind: str
    function: Callable[[], object]
    phase: str = ""
    completed: int = 0
    total: int | None = None
    cancelled: bool = False
    is_visible: bool = True


class JobQueue:
    """Runs submitted jobs in order. While there are none, it runs those that `poll_idle_job` returns.

    Attributes
    ----------
    errors
        The last error message for each job kind, until a job of that kind succeeds.
    paused
        Whether idle jobs are suspended.
    """

    def __init__(self, poll_idle_job: Callable[[], Job | None]) -> None:
        self.errors: dict[str, str] = {}
        self.paused = False
        self._poll_idle_job = poll_idle_job
        self._submitted_jobs = deque[Job]()
        self._running_job: Job | None = None
        self._is_idle = False
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_jobs, daemon=True)

    @property
    def visible_job(self) -> Job | None:
        """The first submitted job, or else the running idle job."""
        return next(iter(self._submitted_jobs.copy()), None) or self._running_job

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop_event.set()
        self.cancel_job()
        self._thread.join()

    def submit_job(self, job: Job) -> None:
        """Enqueue `job`. It preempts a running idle job, which is restarted afterwards."""
        self._submitted_jobs.append(job)
        self.paused = False
        running_job = self._running_job
        if self._is_idle and running_job and running_job is not job:
            running_job.cancelled = True

    def cancel_job(self) -> None:
        """Cancel the running job. Cancelling an idle job pauses the queue, or it would restart at once."""
        if running_job := self._running_job:
            self.paused = self._is_idle
            running_job.cancelled = True

    def _run_jobs(self) -> None:
        progress.listener.set(self._report_progress)
        while not self._stop_event.is_set():
            self._is_idle = not self._submitted_jobs
            error_key = POLL_ERROR_KEY
            try:
                job = self._running_job = self._get_next_job()
                self.errors.pop(POLL_ERROR_KEY, None)
                if job:
                    error_key = job.kind
                    job.function()
                    self.errors.pop(error_key, None)
            except _JobCancelled:
                pass
            except Exception as error:  # the thread must survive a failed job
                self.errors[error_key] = str(error) or type(error).__name__
                if not isinstance(error, BlemishError | OSError):
                    log.exception("The job %s failed.", error_key)
            if self._submitted_jobs and self._submitted_jobs[0] is self._running_job:
                self._submitted_jobs.popleft()
            self._running_job = None
            if error_key == POLL_ERROR_KEY:
                self._stop_event.wait(POLL_INTERVAL_SECONDS)

    def _get_next_job(self) -> Job | None:
        if self._submitted_jobs:
            return self._submitted_jobs[0]
        return None if self.paused else self._poll_idle_job()

    def _report_progress(self, phase: str, completed: int, total: int | None) -> None:
        if job := self._running_job:
            job.phase = phase
            job.completed = completed
            job.total = total
            if job.cancelled:
                raise _JobCancelled
