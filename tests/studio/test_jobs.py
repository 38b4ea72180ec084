import threading
import time

from blemish.progress import track_progress
from blemish.studio.jobs import Job, JobQueue


def test_job_reports_progress_and_can_be_cancelled():
    def count_forever():
        for _ in track_progress(range(10**9), "Counting", 10**9):
            time.sleep(0.001)

    jobs = JobQueue(lambda: None)
    job = Job("count", count_forever)
    next_job_finished = threading.Event()
    jobs.start()
    jobs.submit_job(job)
    jobs.submit_job(Job("next", next_job_finished.set))
    while not job.completed:
        time.sleep(0.01)
    jobs.cancel_job()
    assert next_job_finished.wait(10)
    jobs.stop()
