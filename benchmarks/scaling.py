"""The command's time and peak memory as the number of images grows, and with two workers.

Arguments that this script does not know go to `brittle evaluate`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import brittle

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node"]


def measure(*arguments, threads=None):
    """Seconds and peak megabytes of one Python process."""
    began = time.perf_counter()
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    child = subprocess.Popen(
        [sys.executable, *arguments], env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", default="1,100,1000,10000")
    parser.add_argument("--workers", action="store_true", help="two one-thread workers against one")
    options, rest = parser.parse_known_args()
    print(f"--help: {min(measure('-m', 'brittle', '--help')[0] for _ in range(3)):.2f} s")
    for count in options.counts.split(","):
        with tempfile.TemporaryDirectory() as folder:
            command = ["-m", "brittle", "evaluate", *rest, "--limit", count, "--out"]
            seconds, peak = measure(*command, f"{folder}/a", threads=1 if options.workers else None)
            alone = brittle.load(f"{folder}/a")
            report, _ = measure("-m", "brittle", "report", alone.folder)
            print(
                f"{len(alone.run.images):,} images: {seconds:.1f} s, {peak:.0f} MB, "
                f"{alone.run.provenance.model_seconds / seconds:.0%} inside the model, "
                f"{alone.passes:,} passes; report {report:.1f} s, "
                f"{(alone.folder / 'report.html').stat().st_size / 1e6:.1f} MB"
            )
            if options.workers:
                shared, _ = measure(*TORCHRUN, "2", *command, f"{folder}/b", threads=1)
                same = brittle.load(f"{folder}/b").curve == alone.curve
                print(f"two workers: {seconds / shared:.2f} times faster, same curve: {same}")


if __name__ == "__main__":
    main()
