"""Times mqferry, beside the peer and the floor where they can run a workload."""

import argparse
import functools
import os
import resource
import statistics

import rig
import streams
import transfer
from scenes import SCENES


def main() -> None:
    names = [*streams.STREAMS, *SCENES, *transfer.JOBS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(names)}; default: all")
    parser.add_argument("--who", default="mqferry,peer,floor,kcat,kcat-tuned", help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=3, help="each figure is the median of this many")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(names):
        parser.error(f"no such workload: {', '.join(unknown)}")
    os.sched_setaffinity(0, {min(rig.CORES)})
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for name in args.workloads or names:
        if load := streams.STREAMS.get(name):
            chosen = [who for who in streams.contenders(load) if who in args.who.split(",")]
            trials = {who: functools.partial(streams.measure, who, load) for who in chosen}
        elif job := transfer.JOBS.get(name):
            chosen = [who for who in job if who in args.who.split(",")]
            trials = {who: functools.partial(transfer.measure, name, who) for who in chosen}
        else:
            trials = {"mqferry": SCENES[name]}
        rounds = [{who: trial() for who, trial in trials.items()} for _ in range(args.runs)]
        for who in trials:
            medians = {figure: statistics.median(run[who][figure] for run in rounds) for figure in rounds[0][who]}
            row = "  ".join(f"{value:>12,.2f} {figure}" for figure, value in medians.items())
            print(f"{name:<22}{who:<11}{row}", flush=True)


if __name__ == "__main__":
    main()
