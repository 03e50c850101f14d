import argparse
import os
import sys
import tempfile
import warnings

import pyopencl as cl

from clsched._cli import pocl
from clsched._cli.common import best_device
from tests.generated.run import Bench


def main():
    parser = argparse.ArgumentParser("python -m tests.generated")
    parser.add_argument("--programs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    pocl.use_driver(fetch=True)
    warnings.simplefilter("ignore", cl.CompilerWarning)
    with tempfile.TemporaryDirectory() as os.environ["CLSCHED_CACHE_DIR"]:
        bench, wrong = Bench(cl.Context([best_device()])), 0
        for seed in range(options.first_seed, options.first_seed + options.programs):
            for mistake in bench.mistakes(seed):
                wrong += 1
                print(mistake, flush=True)
    counts = ", ".join(f"{count} {what}" for what, count in bench.tally.items())
    print(f"{bench.queue.device.name.strip()}: {counts}; {wrong} wrong")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
