"""Times `consume` and `produce` beside kcat doing the same job, on all cores."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import rig
from homes import TOPIC

RECORDS, SIZE = 1_000_000, 100
# The mock keeps 5 MiB of each partition.
PARTITIONS = 48

KCAT_PRODUCE = "-P -X enable.idempotence=true"
# With its defaults, kcat sleeps for a second whenever its queue is full, and for half of one at the end.
EAGER = "-X fetch.wait.max.ms=20 -X queued.min.messages=10000000 -X queued.max.messages.kbytes=2000000"

JOBS = {
    "produce-text": {"mqferry": "produce {topic} text", "kcat": f"{KCAT_PRODUCE} -l text"},
    # kcat cannot read JSON, so it gets the same keys and values with a bar between them.
    "produce-json": {"mqferry": "produce {topic} records.jsonl", "kcat": f"{KCAT_PRODUCE} -K | -l keyed"},
    "consume-text": {"mqferry": "consume {topic} --format text", "kcat": "-C -e", "kcat-tuned": f"-C -e {EAGER}"},
    "consume-json": {"mqferry": "consume {topic}", "kcat": "-C -e -J", "kcat-tuned": f"-C -e -J {EAGER}"},
}


def write_inputs(folder: Path) -> None:
    records = [(f"device-{n % 10_000}", f'{{"n":{n},"pad":"'.ljust(SIZE - 2, "x") + '"}') for n in range(RECORDS)]
    (folder / "text").write_text("".join(f"{value}\n" for _, value in records))
    (folder / "keyed").write_text("".join(f"{key}|{value}\n" for key, value in records))
    lines = (json.dumps({"key": key, "content": value}) + "\n" for key, value in records)
    (folder / "records.jsonl").write_text("".join(lines))


def run(job: str, who: str, servers: str, folder: Path) -> dict[str, float]:
    words = JOBS[job][who].format(topic=TOPIC).split()
    ours = [str(rig.BUILD / "mqferry"), *words, "--brokers", servers]
    command = ours if who == "mqferry" else ["kcat", "-q", "-b", servers, "-t", TOPIC, *words]
    with (folder / "output").open("wb") as output:
        start = time.monotonic()
        # GNU time measures, since a child of this process inherits its peak.
        done = subprocess.run(
            ["time", "-f", "%U %S %M", *command],
            cwd=folder,
            stdout=output,
            stderr=subprocess.PIPE,
            check=True,
            preexec_fn=lambda: os.sched_setaffinity(0, rig.CORES),
        )
        seconds = time.monotonic() - start
    user, system, kib = map(float, done.stderr.split()[-3:])
    return {"msg/s": RECORDS / seconds, "cpu us/msg": (user + system) * 1e6 / RECORDS, "peak MiB": kib / 1024}


def measure(job: str, who: str) -> dict[str, float]:
    with contextlib.closing(rig.Kafka()) as kafka, tempfile.TemporaryDirectory() as name:
        folder, is_consume = Path(name), job.startswith("consume")
        kafka.create(TOPIC, PARTITIONS)
        write_inputs(folder)
        if is_consume:
            run("produce-json", "mqferry", kafka.servers, folder)
        figures = run(job, who, kafka.servers, folder)
        kafka.wait_for(TOPIC, RECORDS)
        if is_consume and (lines := (folder / "output").read_bytes().count(b"\n")) != RECORDS:
            raise AssertionError(f"{who} wrote {lines} lines")
        return figures
