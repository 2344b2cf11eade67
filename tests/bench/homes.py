"""Configs and homes for mqferry."""

import os
import shutil
from pathlib import Path

import rig

TOPIC = "example-topic"
HELLO_WORLD = "com.hivemq.extensions.kafka.customizations.helloworld.MqttToKafkaHelloWorldTransformer"
LIBRARIES = {"examples.": "libexamples.so", "helloworld.": "libhello_world.so", ">bench.": "libbench_tools.so"}
AVRO_SCHEMA = """{"type": "record", "name": "Reading",
    "fields": [{"name": "seq", "type": "string"}, {"name": "v", "type": "string"}]}"""


def tag(path: str, content: object) -> str:
    """`tag("a/b", 1)` is `<a><b>1</b></a>`."""
    name, _, inner = path.partition("/")
    return f"<{name}>{tag(inner, content) if inner else content}</{name}>"


def sources(count: int) -> list[str]:
    """The Kafka topics that this many routes read, one each."""
    return [TOPIC, *(f"source{n}" for n in range(1, count))]


def routes(direction: str, bodies: list[str]) -> str:
    element = f"{direction}-{'transformer' if '<transformer>' in bodies[0] else 'mapping'}"
    each = (tag(element, tag("id", f"bench{n}") + tag("cluster-id", "main") + body) for n, body in enumerate(bodies))
    return tag(f"{element}s", "".join(each))


def up(body: str = tag("kafka-topic", TOPIC), count: int = 1, filters: int = 1) -> str:
    names = ["bench/#"] if filters == 1 else [f"bench/line{n % 10}/sensor{n}" for n in range(filters)]
    listed = "".join(tag("mqtt-topic-filter", name) for name in names)
    return routes("mqtt-to-kafka", [tag("mqtt-topic-filters", listed) + body] * count)


def down(body: str = "", direction: str = "kafka-to-mqtt", count: int = 1) -> str:
    body += tag("kafka-start-offset", "earliest")
    return routes(direction, [tag("kafka-topics/kafka-topic", topic) + body for topic in sources(count)])


def through(name: str, concurrency: int = 1) -> str:
    return tag("transformer", name) + tag("concurrency", concurrency)


def local_avro() -> str:
    entry = tag("kafka-topics/kafka-topic", TOPIC) + tag("avro-file", "reading.avsc")
    registry = tag("name", "files") + tag("avro-schema-entries/avro-schema-entry", entry)
    return tag("schema-registries/local-schema-registry", registry)


def write(home: Path, servers: str, mqtt_port: int, body: str, tls: bool = False) -> None:
    for folder in ["config", "customizations", "local-schema-registry"]:
        (home / folder).mkdir(exist_ok=True)
    (home / "local-schema-registry/reading.avsc").write_text(AVRO_SCHEMA)
    for sign, library in LIBRARIES.items():
        if sign in body:
            shutil.copy(rig.BUILD / library, home / "customizations")
    trust = tag("truststore/path", home / "cert.pem")
    broker = tag("url", f"mqtt{'s' * tls}://127.0.0.1:{mqtt_port}") + tag("tls", trust) * tls
    cluster = tag("id", "main") + tag("bootstrap-servers", servers) + tag("tls", tag("enabled", 1) + trust) * tls
    config = tag("mqtt-broker", broker) + tag("kafka-clusters/kafka-cluster", cluster) + body
    (home / "draft.xml").write_text(tag("kafka-configuration", config))
    os.replace(home / "draft.xml", home / "config/config.xml")


def command(home: Path, *words: str) -> list[str]:
    return [str(rig.BUILD / "mqferry"), *words, "--home", str(home)]


def run(home: Path, http_port: int = 0) -> list[str]:
    return command(home, "run", "--http", f"127.0.0.1:{http_port}")
