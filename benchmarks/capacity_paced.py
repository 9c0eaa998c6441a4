"""vLLM's own scheduler, with each step padded to a fixed time, so that a busy CPU does not change its speed."""

import time

from vllm.v1.core.sched.scheduler import Scheduler

STEP, FOR_TOKEN = 0.12, 0.0003  # seconds


class PacedScheduler(Scheduler):
    def schedule(self, *args, **options):
        start = time.monotonic()
        scheduled = super().schedule(*args, **options)
        tokens = scheduled.total_num_scheduled_tokens
        self.step_ends = start + (STEP + FOR_TOKEN * tokens if tokens else 0)
        return scheduled

    def update_from_output(self, *args, **options):
        time.sleep(max(0, self.step_ends - time.monotonic()))
        return super().update_from_output(*args, **options)
