"""Workloads in which messages stream through a bridge."""

import contextlib
import random
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import homes
import rig
from homes import TOPIC, down, tag, through, up


@dataclass(frozen=True)
class Stream:
    direction: str
    count: int
    routes: str
    size: int = 200
    qos: int = 1
    topics: int = 1000
    partitions: int = 12
    sources: int = 1
    window: int = 65535
    rate: int = 0
    properties: int = 0
    cores: int = 1
    tls: bool = False
    mosquitto: bool = False
    avro: bool = False
    # The peer's batch size, where it and the floor can run the workload.
    peer_batch: int = 0
    # The Kafka topic that is checked in the end, and the share of the messages that it gets.
    target: tuple[str, float] = (TOPIC, 1)


UP = Stream("up", 1_000_000, up())
DOWN = Stream("down", 1_000_000, down(), partitions=64)
ACROSS = replace(DOWN, direction="across", routes=down(tag("kafka-topic", "copy"), "kafka-to-kafka"))
TO_TOPIC, COPY_PROPERTIES = tag("kafka-topic", TOPIC), tag("copy-properties", "true")
PLACEHOLDERS = tag("kafka-topic", "${mqtt:topic[1]}") + tag("kafka-key", "${//seq}")
FROM_AVRO = tag("use-schema-registry", "local") + tag("mqtt-payload", "${//}")

STREAMS = {
    "up": replace(UP, peer_batch=4096),
    "up-plugin": replace(UP, routes=up(through("examples.CreateTopicsTransformer"))),
    "up-16k": replace(UP, count=40_000, size=16384, peer_batch=2048),
    "up-window20": replace(UP, count=200_000, window=20, peer_batch=128),
    "up-latency": replace(UP, count=50_000, rate=10_000, peer_batch=128),
    "down": replace(DOWN, peer_batch=1024),
    "down-16k": replace(DOWN, count=16_000, size=16384, peer_batch=512),
    "down-window20": replace(DOWN, count=600_000, window=20, peer_batch=1024),
    "across": replace(ACROSS, peer_batch=4096),
    "across-16k": replace(ACROSS, count=16_000, size=16384, peer_batch=512),
    "up-mosquitto": replace(UP, count=200_000, window=20, mosquitto=True),
    "down-mosquitto": replace(DOWN, count=200_000, mosquitto=True),
    "up-tls": replace(UP, tls=True),
    "down-tls": replace(DOWN, tls=True),
    "up-qos0": replace(UP, qos=0),
    "up-qos2": replace(UP, qos=2),
    "down-qos0": replace(DOWN, routes=down(tag("mqtt-publish-fields/qos", 0))),
    "down-qos2": replace(DOWN, routes=down(tag("mqtt-publish-fields/qos", 2))),
    "up-20b": replace(UP, size=20),
    "down-20b": replace(DOWN, size=20),
    "up-1mb": replace(UP, count=600, size=1_000_000),
    "down-1mb": replace(DOWN, count=256, size=990_000),
    "up-properties": replace(UP, count=500_000, properties=10, routes=up(TO_TOPIC + COPY_PROPERTIES)),
    "down-properties": replace(DOWN, count=500_000, properties=10, routes=down(COPY_PROPERTIES)),
    "up-200-routes": replace(UP, routes=up(count=200), window=1000),
    "down-200-routes": replace(DOWN, routes=down(count=200), sources=200, partitions=3),
    "up-1000-filters": replace(UP, routes=up(filters=1000)),
    "up-1m-topics": replace(UP, topics=1_000_000),
    "up-1000-partitions": replace(UP, partitions=1000, peer_batch=4096),
    "down-1000-partitions": replace(DOWN, partitions=1000),
    "up-hello-world": replace(
        UP, topics=10, routes=up(through(homes.HELLO_WORLD)), target=("bench.line0.sensor0", 0.1)
    ),
    "up-multicast": replace(
        UP, count=300_000, routes=up(through("examples.MulticastTransformer")), target=("location-service", 1)
    ),
    "up-placeholders": replace(UP, routes=up(PLACEHOLDERS), target=("line0", 0.1)),
    "down-avro": replace(DOWN, avro=True, routes=down(FROM_AVRO) + homes.local_avro()),
    "up-blocking-1": replace(UP, count=400, routes=up(through("bench.Blocking"))),
    "up-blocking-16": replace(UP, count=8000, routes=up(through("bench.Blocking", 16))),
    "down-blocking-1": replace(DOWN, count=400, routes=down(through("bench.Blocking"))),
    "down-blocking-16": replace(DOWN, count=8000, routes=down(through("bench.Blocking", 16))),
    "up-busy-1": replace(UP, count=40_000, cores=2, routes=up(through("bench.Busy"))),
    "up-busy-2": replace(UP, count=40_000, cores=2, routes=up(through("bench.Busy", 2))),
}


def preload(kafka: rig.Kafka, load: Stream) -> None:
    noise = random.Random(1).randbytes(1 << 19).hex().encode() * 2
    settings = {"linger.ms": 200, "queue.buffering.max.messages": load.count}
    producer = kafka.producer(**settings)
    headers = [(f"name{n:02}", f"value{n:02}") for n in range(load.properties)] or None
    sources = homes.sources(load.sources)
    for seq in range(load.count):
        at, topic = seq * 997 % (1 << 20), seq % load.topics
        if load.avro:  # two strings, of 10 and 180 bytes
            value = b"\x14%010d\xe8\x02%b" % (seq, noise[at : at + 180])
        else:
            value = b'{"seq":"%010d%b"}' % (seq, noise[at : at + load.size - 20])
        key = f"bench/line{topic % 10}/sensor{topic}"
        producer.produce(sources[seq % load.sources], value, key, seq % load.partitions, headers=headers)
    producer.flush()


def contenders(load: Stream) -> list[str]:
    return ["mqferry", "peer", "floor"][: 1 if not load.peer_batch else 2 if load.direction == "across" else 3]


def bridge_command(who: str, load: Stream, home: Path, servers: str, port: int) -> list[str]:
    if who == "mqferry":
        homes.write(home, servers, port, load.routes, load.tls)
        return homes.run(home)
    peer = [sys.executable, str(Path(__file__).with_name("peer.py"))]
    program = peer if who == "peer" else [str(rig.BUILD / "floor")]
    return [*program, load.direction, str(port), servers, str(load.qos), str(load.peer_batch)]


def measure(who: str, load: Stream) -> dict[str, float]:
    with contextlib.ExitStack() as stack:
        kafka = stack.enter_context(contextlib.closing(rig.Kafka()))
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        further = [f"{name}{n}" for n in range(10) for name in ["line", f"bench.line{n}.sensor"]]
        for topic in [*homes.sources(load.sources), "copy", "location-service", *further * (load.target[1] < 1)]:
            kafka.create(topic, load.partitions)
        if load.direction != "up":
            preload(kafka, load)

        port = stack.enter_context(rig.mosquitto("max_queued_messages 0")) if load.mosquitto else 0
        shape = (load.count, load.size, load.qos, load.topics, load.window, load.rate, load.properties, port)
        next_event = stack.enter_context(rig.firehose("source" if load.direction == "up" else "sink", *shape))
        if not load.mosquitto:
            port = next_event()["port"]
        elif load.direction == "down":
            next_event()
        servers = kafka.servers
        if load.tls:
            port = stack.enter_context(rig.tls_front(home, port))
            front = stack.enter_context(rig.tls_front(home, int(servers.rpartition(":")[2])))
            kafka.mock("broker_set_host_port", 1, b"127.0.0.1", front)
            servers = f"127.0.0.1:{front}"

        bridge = stack.enter_context(rig.bridge(bridge_command(who, load, home, servers, port), load.cores))
        if load.direction == "across":
            return {"msg/s": load.count / kafka.wait_for("copy", load.count), "peak MiB": rig.mib(bridge.pid)}
        next_event()
        start, cpu = time.monotonic(), rig.cpu_seconds(bridge.pid)
        done = next_event()
        seconds = time.monotonic() - start
        if load.direction == "up":  # a bridge that spools, or a broker in between, acknowledges before Kafka has it
            if load.tls:
                kafka.mock("broker_set_host_port", 1, b"127.0.0.1", int(kafka.servers.rpartition(":")[2]))
            if kafka.wait_for(load.target[0], int(load.count * load.target[1])) > 0.004:
                seconds = time.monotonic() - start
        cpu, memory = rig.cpu_seconds(bridge.pid) - cpu, rig.mib(bridge.pid)
    figures = {"msg/s": load.count / seconds, "cpu us/msg": cpu * 1e6 / load.count, "peak MiB": memory}
    return figures | ({"p50 ms": done["p50_ms"], "p99 ms": done["p99_ms"]} if load.rate else {})
