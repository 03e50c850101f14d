"""The command line, which may split the seeds over several processes."""

import argparse
import collections
import functools
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

from clsched._cli import pocl
from clsched._cli.common import best_device
from tests import rounding


def main():
    parser = argparse.ArgumentParser("python -m tests.rounding")
    parser.add_argument("--kernels", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--without-rule", action="store_true", help="merge what the rounding rule forbids")
    parser.add_argument("--merge", action="store_true", help="use merge=True, under which bits may differ")
    options = parser.parse_args()
    pocl.use_driver(fetch=True)
    cache = tempfile.TemporaryDirectory()  # what is widened without the rule must not outlive this run
    os.environ["CLSCHED_CACHE_DIR"] = cache.name
    seeds, counts = range(options.first_seed, options.first_seed + options.kernels), collections.Counter()
    compare = functools.partial(rounding.compare_here, merge=options.merge or None, keeps_rule=not options.without_rule)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for seed, outcome in zip(seeds, pool.map(compare, seeds), strict=True):
            counts[outcome] += 1
            if outcome is rounding.Outcome.DIFFERENT:
                print(f"seed {seed} gives other bits", flush=True)
            if counts.total() % 500 == 0:
                print(f"{counts.total()} so far, {counts[rounding.Outcome.SINGLE]} singly", file=sys.stderr, flush=True)
    print(f"{best_device().name}:", "; ".join(f"{counts[outcome]} {outcome.value}" for outcome in rounding.Outcome))
    return int(rounding.Outcome.DIFFERENT in counts or rounding.Outcome.SAME not in counts)


if __name__ == "__main__":
    sys.exit(main())
