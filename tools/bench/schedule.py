# SPDX-License-Identifier: GPL-2.0
"""The order in which everything is measured."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import idle
import items
import limits
import nvme
import scale
import streams
from cases import Figure, Job, Kind
from counts import hold_tracepoints
from links import Link, make_link
from perftest import ManagedRun, RelayedRun, Run
from processes import BenchError
from results import Result, Results

# The kinds that take turns in each round.
INTERLEAVED = (Kind.PERFTEST, Kind.LIMIT, Kind.TCP, Kind.NVME, Kind.BUSY_QPS, Kind.TWO_CPUS,
               Kind.EXTRAS, Kind.ITEMS)
IDLE_QPS = 10_000
# How many runs a round has beside those. Making them takes long enough for the host to change.
IDLE_RUNS = 4
WAKEUP_QPS = 16
# For timers that traffic left running to expire, and for freed memory to come back.
SETTLE_SECONDS = 1
WAKEUP_SECONDS_A_ROUND = 2
MIN_WAKEUP_SECONDS = 4


class Schedule:
    """Runs jobs, and adds to the results. One that fails is left out from then on."""

    def __init__(self, cleanup: ExitStack, jobs: list[Job], results: Results, seconds: float):
        self.cleanup = cleanup
        self.all_jobs = jobs
        self.results = results
        self.seconds = seconds
        self.started = time.monotonic()
        self.links: dict[tuple[str, int, int], Link] = {}
        self.target: nvme.Target | None = None
        # How many messages each job's next run sends.
        self.messages = {job: job[0].min_messages for job in jobs}

    def progress(self, text: str) -> None:
        """Say what is happening, away from the results."""
        print(f"[{time.monotonic() - self.started:3.0f} s] {text}", file=sys.stderr, flush=True)

    def jobs(self, *kinds: Kind) -> list[Job]:
        """Return the jobs of some kinds that have not failed."""
        return [job for job in self.all_jobs
                if job[0].kind in kinds and job not in self.results.failures]

    @contextmanager
    def attempt(self, *jobs: Job) -> Iterator[None]:
        """Lay a block's failure at the door of some jobs, so that the others go on."""
        try:
            yield
        except (BenchError, OSError) as error:
            for case, driver in jobs:
                self.results.failures[case, driver] = str(error)
                self.progress(f"{case.name} failed on {driver}: {error}")

    def link(self, job: Job) -> Link:
        """Return a job's devices, which are made on first use."""
        case, driver = job
        key = driver, case.path.mtu, case.path.loss_percent
        if key not in self.links:
            self.links[key] = make_link(self.cleanup, *key)
        return self.links[key]

    def make_devices(self) -> None:
        """Set everything up now, so that none of it disturbs a run."""
        self.progress("Making the devices")
        for job in self.jobs(*set(Kind) - {Kind.LIMIT, Kind.NVME}):
            self.link(job)
        if self.jobs(Kind.NVME):
            with self.attempt(*self.jobs(Kind.NVME)):
                self.target = nvme.Target(self.cleanup)

    def start_perftest(self, cleanup: ExitStack, jobs: list[Job]) -> dict[Job, Run]:
        """Start the processes of many runs together, and return those that are ready."""
        runs: dict[Job, Run] = {}
        for job in jobs:
            with self.attempt(job):
                kind = ManagedRun if job[1] == "siw" else RelayedRun
                runs[job] = kind(cleanup, job[0], self.link(job), self.messages[job])
        for job, run in runs.items():
            with self.attempt(job):
                run.connect()
        return {job: run for job, run in runs.items() if job not in self.results.failures}

    def measure(self, job: Job) -> Result:
        """Run a job that needs no preparation."""
        case = job[0]
        if case.kind is Kind.LIMIT:
            return limits.measure_pass(case, self.seconds)
        if case.kind is Kind.TCP:
            return limits.measure_tcp(case, self.link(job), self.seconds)
        if case.kind is Kind.ITEMS:
            return items.measure(case, self.link(job), self.seconds)
        return streams.measure(case, self.link(job), self.seconds)

    def run_round(self, jobs: list[Job]) -> dict[Job, Result]:
        """Measure jobs one at a time, in order, and NVMe's last."""
        results = {}
        storage = [job for job in jobs if job[0].kind is Kind.NVME]
        with ExitStack() as cleanup:
            runs = self.start_perftest(cleanup, [j for j in jobs if j[0].kind is Kind.PERFTEST])
            for job in jobs:
                if job not in storage and job not in self.results.failures:
                    with self.attempt(job):
                        results[job] = runs[job].measure() if job in runs else self.measure(job)
        for driver in dict.fromkeys(driver for _, driver in storage):
            assert self.target
            own = [job for job in storage if job[1] == driver]
            with self.attempt(*own):
                cases = [case for case, _ in own]
                results.update(zip(own, self.target.measure(cases, driver, self.seconds)))

        for job, result in results.items():
            enough = math.ceil(result.messages_per_second * self.seconds)
            self.messages[job] = max(job[0].min_messages, enough)
        return results

    def run_rounds(self) -> None:
        """Let the drivers take turns, so that a change in the host's load falls on all."""
        if cold := [job for job in self.jobs(*INTERLEAVED) if job[0].min_messages]:
            self.progress("Warming up")
            self.run_round(cold)
        for number in range(1, self.results.rounds + 1):
            if jobs := self.jobs(*INTERLEAVED):
                self.progress(f"Round {number} of {self.results.rounds}")
                # No driver always goes first.
                for job, result in self.run_round(jobs if number % 2 else jobs[::-1]).items():
                    self.results.runs[job].append(result)

    def run_memory(self) -> None:
        """Add objects in steps. The first uses up the room in slabs, and is not kept."""
        if not (jobs := self.jobs(Kind.QP_MEMORY, Kind.REGION_MEMORY)):
            return
        self.progress("Measuring memory")
        with self.attempt(*jobs), ExitStack() as cleanup:
            holder = idle.Holder(cleanup)
            for step in range(self.results.rounds + 1):
                for job in jobs:
                    kib = idle.measure_memory(holder, job[0], self.link(job))
                    if step:
                        self.results.runs[job].append(Result({job[0].figures[0]: kib}))

    def run_idle_qps(self) -> None:
        """Time one QP beside idle ones, between runs without them."""
        if not (jobs := self.jobs(Kind.IDLE_QPS)):
            return
        self.progress(f"Measuring beside {IDLE_QPS} idle QPs")

        def sample(times: int) -> list[Result]:
            return [streams.measure_one_qp(job[0], self.link(job), self.seconds)
                    for job in jobs * times]

        with self.attempt(*jobs):
            before = sample(IDLE_RUNS // 2)
            for _ in range(self.results.rounds):
                with ExitStack() as cleanup:
                    holder = idle.Holder(cleanup)
                    # The paths share a link, and a command must not outlast its time limit.
                    for _ in range(IDLE_QPS // 1000):
                        holder.connect(self.link(jobs[0]), 1000)
                    crowded = sample(IDLE_RUNS)
                time.sleep(SETTLE_SECONDS)
                after = sample(IDLE_RUNS // 2)
                for place, job in enumerate(jobs):
                    self.results.runs[job].append(streams.against(*(
                        streams.pooled(job[0], runs[place::len(jobs)])
                        for runs in (crowded, before + after))))
                before = after

    def run_wakeups(self) -> None:
        """Watch all drivers at once, for one long time: short ones would round the rate."""
        if not (jobs := self.jobs(Kind.WAKEUPS)):
            return
        self.progress("Watching idle devices")
        with self.attempt(*jobs), ExitStack() as cleanup:
            holder = idle.Holder(cleanup)
            for job in jobs:
                holder.connect(self.link(job), WAKEUP_QPS)
            time.sleep(SETTLE_SECONDS)
            rates = idle.deferred_calls(
                max(MIN_WAKEUP_SECONDS, WAKEUP_SECONDS_A_ROUND * self.results.rounds))
            for job in jobs:
                # The devices at both ends of the link are open.
                self.results.runs[job].append(Result({Figure.WAKEUPS: rates[job[1]] / 2}))

    def run_scale(self) -> None:
        """Measure each once: it takes minutes."""
        for job in self.jobs(Kind.SCALE):
            self.progress(f"Making {job[0].objects} {job[0].noun}")
            with self.attempt(job):
                self.results.runs[job].append(scale.measure(job[0], self.link(job)))

    def run_counts(self) -> None:
        """Run perftest once more, with tracepoints on."""
        if not (jobs := [job for job in self.jobs(Kind.PERFTEST) if job[1] != "siw"]):
            return
        self.progress("Counting events")
        with ExitStack() as cleanup:
            hold_tracepoints(cleanup)
            for job, run in self.start_perftest(cleanup, jobs).items():
                assert isinstance(run, RelayedRun)
                with self.attempt(job):
                    self.results.counts[job] = run.count()

    def stages(self, counts: bool) -> list[Callable[[], None]]:
        """List the steps.

        Memory is first, before any is waiting to be freed. Tracepoints are
        last, so that a crash from switching them loses no timing.
        """
        return [self.make_devices, self.run_memory, self.run_rounds, self.run_idle_qps,
                self.run_wakeups, self.run_scale, *([self.run_counts] if counts else [])]
