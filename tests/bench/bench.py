"""Times mqferry, beside the peer and the floor where they can run a workload."""

import argparse
import functools
import os
import resource
import statistics
import textwrap

import rig
import streams
import transfer
from scenes import SCENES

EVERYONE = ["mqferry", "peer", "floor", "kcat", "kcat-tuned"]


def main() -> None:
    names = [*streams.STREAMS, *SCENES, *transfer.JOBS]
    listed = textwrap.fill(f"workloads: {', '.join(names)}", break_on_hyphens=False)
    parser = argparse.ArgumentParser(description=__doc__, epilog=listed, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", help="default: all")
    parser.add_argument("--who", default=",".join(EVERYONE), help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=3, help="each figure is the median of this many")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(names):
        parser.error(f"no such workload: {', '.join(unknown)}")
    if unknown := set(args.who.split(",")) - set(EVERYONE):
        parser.error(f"--who takes {', '.join(EVERYONE)}, not {', '.join(unknown)}")
    if args.runs < 1:
        parser.error("--runs is at least 1")
    os.sched_setaffinity(0, {min(rig.CORES)})
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for name in args.workloads or names:
        if load := streams.STREAMS.get(name):
            trials = {who: functools.partial(streams.measure, who, load) for who in streams.contenders(load)}
        elif job := transfer.JOBS.get(name):
            trials = {who: functools.partial(transfer.measure, name, who) for who in job}
        else:
            trials = {"mqferry": SCENES[name]}
        trials = {who: trial for who, trial in trials.items() if who in args.who.split(",")}
        if not trials:
            print(f"{name:<22}not run by {args.who}")
        rounds = [{who: trial() for who, trial in trials.items()} for _ in range(args.runs)]
        for who in trials:
            medians = {figure: statistics.median(run[who][figure] for run in rounds) for figure in rounds[0][who]}
            row = "  ".join(f"{value:>12,.2f} {figure}" for figure, value in medians.items())
            print(f"{name:<22}{who:<11}{row}", flush=True)


if __name__ == "__main__":
    main()
