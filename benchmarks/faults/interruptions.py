"""A seeded series of signals to the driver and its workers."""

import itertools
import os
import random
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from benchmarks.harness import alive, descendants, kill, wait_until

GRACE = {signal.SIGINT: 30, signal.SIGTERM: 3, signal.SIGKILL: 30}


@dataclass(frozen=True)
class Interruption:
    target: str  # a worker, the driver, or the machine: every process at once
    signal: signal.Signals
    in_start_up: bool
    delay: float


def schedule(count, seed):
    rng = random.Random(seed)
    kinds = [*itertools.product(("driver", "worker"), GRACE), ("machine", signal.SIGKILL)]
    drawn = list(itertools.islice(itertools.cycle(kinds), count))
    rng.shuffle(drawn)
    for target, number in drawn:
        in_start_up = target != "worker" and rng.random() < 0.25
        yield Interruption(target, number, in_start_up, rng.uniform(0, 5 if in_start_up else 3))


def endure(system, interruptions):
    """Returns what happened on the way. The MLflow server, if there is one, is dead for the middle third."""
    seen = {"SIGTERM graces overrun": 0, "drivers that died by themselves": 0}
    driver, outage = None, range(len(interruptions) // 3, 2 * len(interruptions) // 3)
    try:
        for index, interruption in enumerate(interruptions):
            since = time.time()
            driver = driver or system.start()
            while not interruption.in_start_up and not wait_for_work(system, driver, since):
                seen["drivers that died by themselves"] += 1
                if seen["drivers that died by themselves"] > 20:
                    raise RuntimeError(f"the search in {system.folder} can't be started again")
                driver = system.start()
            if system.server and index == outage.start:
                system.server.stop()
            if system.server and index == outage.stop:
                system.server.start()
            time.sleep(interruption.delay)
            if interruption.target == "worker":
                pid = system.calls()[-1]["pid"]
                kill([in_worker(each, index) for each in descendants(driver) if each.pid == pid], interruption.signal)
            else:
                seen["SIGTERM graces overrun"] += not interrupt_driver(driver, interruption)
                driver = None
            system.note_reached()
    finally:
        if driver:
            interrupt_driver(driver, Interruption("driver", signal.SIGINT, False, 0))
    return seen


def in_worker(process, turn):
    """flocktune calls the objective in a child of Ray's worker. The two are hit in turn."""
    with suppress(psutil.NoSuchProcess):
        return process.parent() if turn % 2 and "function_host" in " ".join(process.cmdline()) else process
    return process


def wait_for_work(system, driver, since):
    wait_until(lambda: driver.poll() is not None or any(call["time"] > since for call in system.calls()[-1:]))
    return driver.poll() is None


def interrupt_driver(driver, interruption):
    """Whether it ended within its grace."""
    processes, in_time = descendants(driver), True
    if interruption.signal == signal.SIGINT:
        with suppress(ProcessLookupError):
            os.killpg(driver.pid, signal.SIGINT)  # Ctrl-C goes to the whole process group
    else:
        driver.send_signal(interruption.signal)
    if interruption.target == "machine":
        kill(processes)
    try:
        driver.wait(GRACE[interruption.signal])
    except subprocess.TimeoutExpired:
        in_time = interruption.signal != signal.SIGTERM
        driver.kill()
        driver.wait()
    time.sleep(0.5)
    kill(alive(processes))
    return in_time
