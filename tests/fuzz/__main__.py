"""The command line, which may split the seeds over several pairs of processes."""

import argparse
import subprocess
import sys

from clsched._cli import pocl
from clsched._cli.common import best_device

from .sides import PATIENCE, Failure, compare


def run_here(seeds, patience):
    try:
        compare(seeds, patience)
    except Failure as failure:
        print(failure, flush=True)
        return False
    return True


def run_in_jobs(seeds, patience, count):
    """Give each job a stretch of the seeds. It reports its own failure, and the others go on."""
    jobs = {}
    for n in range(count):
        if part := seeds[n * len(seeds) // count : (n + 1) * len(seeds) // count]:
            flags = [f"--first-seed={part.start}", f"--programs={len(part)}", f"--patience={patience}", "--quiet"]
            jobs[part] = subprocess.Popen([sys.executable, "-m", __package__, *flags])
    for part, job in jobs.items():
        if job.wait():
            print(f"the job with seeds {part[0]} to {part[-1]} ended with status {job.returncode}", flush=True)
    return not any(job.returncode for job in jobs.values())


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz")
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="pairs of processes that share the seeds")
    parser.add_argument("--patience", type=float, default=PATIENCE, help="seconds until a program counts as hung")
    parser.add_argument("--quiet", action="store_true", help="print only failures")
    options = parser.parse_args()
    if min(options.programs, options.jobs, options.patience) <= 0:
        parser.error("--programs, --jobs and --patience must be positive")
    pocl.use_driver(fetch=True)
    seeds = range(options.first_seed, options.first_seed + options.programs)
    if options.jobs == 1:
        agreed = run_here(seeds, options.patience)
    else:
        agreed = run_in_jobs(seeds, options.patience, options.jobs)
    if agreed and not options.quiet:
        print(f"{options.programs} programs gave the same bits on {best_device().name}")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
