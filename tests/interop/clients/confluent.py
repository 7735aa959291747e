"""A command line for confluent-kafka. Whatever -X does not name keeps its default."""

import argparse
import signal
import sys
import threading
from collections.abc import Iterable
from typing import Any

from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

Settings = dict[str, Any]


def report(error: KafkaError) -> None:
    print(error, file=sys.stderr, flush=True)


def produce(settings: Settings, topic: str, records: Iterable[dict[str, Any]]) -> None:
    failures: list[KafkaError] = []

    def delivered(error: KafkaError | None, _: Message) -> None:
        if error:
            failures.append(error)

    producer = Producer(settings)
    if "transactional.id" in settings:
        producer.init_transactions()
    for record in records:
        producer.produce(topic, on_delivery=delivered, **record)
        producer.poll(0)
    producer.flush()
    if failures:
        raise KafkaException(failures[0])


def parse(line: str) -> dict[str, Any]:
    header, key, value = line.rstrip("\n").split("\t")
    name, content = header.split(":")
    return {"headers": [(name, content)], "key": key, "value": value}


def text(data: str | bytes | None) -> str:
    return data.decode() if isinstance(data, bytes) else str(data)


def show(message: Message) -> str:
    headers = dict(message.headers() or [])
    shown = ",".join(f"{name}:{text(content)}" for name, content in headers.items())
    return f"{shown}\t{text(message.key())}\t{text(message.value())}"


def consume(settings: Settings, topic: str, count: int | None) -> None:
    """Prints records until there were `count`, or until SIGTERM."""

    def assigned(_: Consumer, partitions: list[TopicPartition]) -> None:
        print(f"assigned {len(partitions)}", file=sys.stderr, flush=True)

    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    consumer = Consumer(settings)
    consumer.subscribe([topic], on_assign=assigned)
    seen = 0
    while seen != count and not stop.is_set():
        if (message := consumer.poll(0.1)) is None:
            continue
        if error := message.error():
            raise KafkaException(error)
        print(show(message), flush=True)
        seen += 1
    consumer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["produce", "produce-numbers", "consume"])
    parser.add_argument("topic")
    parser.add_argument("--count", type=int)
    parser.add_argument("-X", action="append", dest="settings", metavar="NAME=VALUE")
    arguments = parser.parse_args()
    settings: Settings = dict(pair.split("=", 1) for pair in arguments.settings)
    settings["error_cb"] = report
    if arguments.action == "produce":
        produce(settings, arguments.topic, map(parse, sys.stdin))
    elif arguments.action == "produce-numbers":
        numbers = ({"value": str(n)} for n in range(arguments.count))
        produce(settings, arguments.topic, numbers)
    else:
        consume(settings, arguments.topic, arguments.count)


if __name__ == "__main__":
    main()
