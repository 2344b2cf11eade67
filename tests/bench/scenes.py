"""Workloads that time one event in mqferry's life."""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import homes
import rig
from homes import TOPIC, down, tag, through, up


@contextlib.contextmanager
def stage(count: int = 1, rate: int = 0, size: int = 200) -> Iterator[tuple]:
    """A Kafka, a home, and a source of messages with its port."""
    with (
        contextlib.closing(rig.Kafka()) as kafka,
        tempfile.TemporaryDirectory() as home,
        rig.firehose("source", count, size, 1, 1000, 65535, rate, 0, 0) as next_event,
    ):
        kafka.create(TOPIC, 12)
        yield kafka, Path(home), next_event, next_event()["port"]


def timed(command: list[str]) -> float:
    start = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    return time.monotonic() - start


def status(home: Path) -> dict:
    return json.loads(subprocess.run(homes.command(home, "status", "--json"), check=True, capture_output=True).stdout)


def spool(count: int, size: int) -> dict[str, float]:
    """Fills the spool with 1 GiB while Kafka is down, then drains it."""
    with stage(count, size=size) as (kafka, home, next_event, port):
        homes.write(home, kafka.servers, port, up() + tag("spool/max-size-bytes", 2 << 30))
        kafka.mock("broker_set_down", 1)
        with rig.bridge(homes.run(home)) as bridge:
            next_event()
            start = time.monotonic()
            next_event()
            filling, spooled = time.monotonic() - start, status(home)["spool_bytes"]
            kafka.mock("broker_set_up", 1)
            draining = kafka.wait_for(TOPIC, count)
            rates = {"fill msg/s": count / filling, "drain msg/s": count / draining}
            return rates | {"spooled MiB": spooled / 2**20, "peak MiB": rig.mib(bridge.pid)}


def dead_letters(count: int, size: int) -> dict[str, float]:
    """Makes every message a dead letter, corrects the mapping, and replays them."""
    with stage(count, size=size) as (kafka, home, next_event, port):
        homes.write(home, kafka.servers, port, up(tag("kafka-topic", "${mqtt:property:absent}")))
        with rig.bridge(homes.run(home)):
            next_event()
            start = time.monotonic()
            next_event()
            rig.wait_until(lambda: status(home)["dead_letters"] == count, "all are dead letters", 60)
            storing = time.monotonic() - start
            homes.write(home, kafka.servers, port, up())
            rig.wait_until(lambda: status(home)["destination"]["topics"], "the edit applies")
            listing, replaying = (timed(homes.command(home, "dead-letters", verb)) for verb in ["list", "replay"])
            return {"store msg/s": count / storing, "list msg/s": count / listing, "replay msg/s": count / replaying}


def swap() -> dict[str, float]:
    """Replaces a plugin 50 times under 10,000 messages a second. The pause is between two instances' calls."""
    swaps, library = 50, (rig.BUILD / "libbench_tools.so").read_bytes()
    with stage(200_000, 10_000) as (kafka, home, next_event, port):
        homes.write(home, kafka.servers, port, up(through("bench.Stamp")))
        with rig.bridge(homes.run(home), cores=2) as bridge:
            next_event()
            time.sleep(1)
            before, dropped = rig.mib(bridge.pid, "VmRSS"), []
            for number in range(swaps):
                (home / "draft").write_bytes(library + b"%d" % number)
                os.replace(home / "draft", home / "customizations/libbench_tools.so")
                dropped.append(time.time_ns())
                time.sleep(0.3)
            next_event()
            grown = rig.mib(bridge.pid, "VmRSS") - before
        calls = sorted(tuple(map(int, record.value().split())) for record in kafka.records(TOPIC))
    changes = [(last[0], first[0]) for last, first in itertools.pairwise(calls) if last[1] != first[1]]
    pauses = [(first - last) / 1e6 for last, first in changes]
    delays = [(first - drop) / 1e6 for drop, (_, first) in zip(dropped, changes, strict=True)]
    return {
        "median pause ms": statistics.median(pauses),
        "longest pause ms": max(pauses),
        "in service after ms": statistics.median(delays),
        "KiB kept a swap": grown * 1024 / swaps,
    }


def is_ready(port: int) -> bool:
    with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/readyz"):
        return True
    return False


def at_rest(routes: str) -> dict[str, float]:
    """Times `check` and the start, then watches the idle bridge for 10 s."""
    with stage() as (kafka, home, _, port):
        homes.write(home, kafka.servers, port, routes)
        checking, http, start = timed(homes.command(home, "check")), rig.free_port(), time.monotonic()
        with rig.bridge(homes.run(home, http)) as bridge:
            rig.wait_until(lambda: is_ready(http), "the bridge is ready")
            starting = time.monotonic() - start
            time.sleep(3)
            cpu = rig.cpu_seconds(bridge.pid)
            time.sleep(10)
            idle = {"idle CPU %": (rig.cpu_seconds(bridge.pid) - cpu) * 10, "idle MiB": rig.mib(bridge.pid, "VmRSS")}
            idle["MiB not from files"] = rig.mib(bridge.pid, "RssAnon")
            return {"check ms": checking * 1e3, "ready after ms": starting * 1e3} | idle


SCENES = {
    "spool": lambda: spool(4_200_000, 200),
    "spool-16k": lambda: spool(66_000, 16384),
    "dead-letters": lambda: dead_letters(500_000, 200),
    "dead-letters-16k": lambda: dead_letters(10_000, 16384),
    "swap": swap,
    "rest": lambda: at_rest(up()),
    "rest-down": lambda: at_rest(down()),
    "rest-200-routes": lambda: at_rest(up(count=200)),
}
