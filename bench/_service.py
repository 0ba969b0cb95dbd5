"""A service with two workers: 600 requests a second at random, each 1 ms of CPU.

For each `SECONDS SEED` line that it reads, it prints the latencies in ms, counted from the planned arrival.
"""

import json
import multiprocessing
import random
import sys
import time

RATE = 600
WORK = 0.001


def work(arrivals, taken, latencies):
    while True:
        with taken.get_lock():
            index, taken.value = taken.value, taken.value + 1
        if index >= len(arrivals):
            return
        if (wait := arrivals[index] - time.monotonic()) > 0:
            time.sleep(wait)
        until = time.thread_time() + WORK
        while time.thread_time() < until:
            sum(range(1000))
        latencies[index] = (time.monotonic() - arrivals[index]) * 1000


def serve(seconds, seed):
    chance, arrivals = random.Random(seed), [time.monotonic() + 0.1]
    while len(arrivals) < seconds * RATE:
        arrivals.append(arrivals[-1] + chance.expovariate(RATE))
    context = multiprocessing.get_context("fork")
    taken, latencies = context.Value("i"), context.RawArray("d", len(arrivals))
    workers = [context.Process(target=work, args=(arrivals, taken, latencies)) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return list(latencies)


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(serve(*map(int, line.split()))), flush=True)
