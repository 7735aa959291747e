"""Runs Kafka's performance tools against uringlog-broker and two real brokers.

One of those syncs before it acknowledges, as we do; the other has Kafka's defaults,
and does not. Clients have their defaults. In each round, each broker in turn is
written to as fast as it goes, read back, and written to at a fixed rate.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from brokers import Broker, kafka, uringlog
from kafka_tools import KafkaTools
from report import Measure, Samples, number, table


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/broker/run", description=__doc__)
    for name, default, meaning in [
        ("--records", 400_000, "records written at full speed, and read"),
        ("--record-size", 1000, "bytes in each"),
        ("--partitions", 4, "partitions of each topic"),
        ("--rate", 2000, "the fixed rate, in records a second"),
        ("--seconds", 10, "time spent at the fixed rate"),
        ("--rounds", 3, "counted rounds, after one that warms up"),
    ]:
        text = f"{meaning} (default: {default})"
        parser.add_argument(name, type=positive, default=default, help=text)
    slow = "leave out the Kafka that syncs, which takes most of the time"
    parser.add_argument("--without-syncing", action="store_true", help=slow)
    parser.add_argument("--data", type=Path, help="a directory on the disk to measure")
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--jars", type=Path, required=True, help=argparse.SUPPRESS)
    return parser.parse_args()


def one_round(
    broker: Broker, tools: KafkaTools, topic: str, options: argparse.Namespace
) -> dict[Measure, float]:
    address, records, size = broker.address, options.records, options.record_size
    tools.create(address, topic)
    os.sync()
    cpu_before = broker.cpu_seconds()
    saturated = tools.write(address, topic, records, size)
    # What a broker left unsynced must not slow whatever is measured next.
    os.sync()
    read = tools.read(address, topic, records)
    paced_records = options.rate * options.seconds
    paced = tools.write(address, topic, paced_records, size, options.rate)
    os.sync()
    return {
        Measure.WRITE: saturated.records_per_second * size / 1e6,
        Measure.SATURATED_P99: saturated.p99_ms,
        Measure.PACED_P99: paced.p99_ms,
        Measure.READ: read * size / 1e6,
        Measure.CPU: broker.cpu_seconds() - cpu_before,
        Measure.MEMORY: broker.resident_bytes() / 1e6,
    }


def measure(
    brokers: list[Broker], tools: KafkaTools, options: argparse.Namespace
) -> dict[str, Samples]:
    results: dict[str, Samples] = {it.name: defaultdict(list) for it in brokers}
    for _ in range(options.rounds):
        for broker in brokers:
            results[broker.name][Measure.START].append(broker.start_afresh() * 1000)
    for turn in range(options.rounds + 1):
        # Each takes its turn at going first.
        first = turn % len(brokers)
        for broker in brokers[first:] + brokers[:first]:
            figures = one_round(broker, tools, f"round-{turn}", options)
            shown = ", ".join(
                f"{k.name.lower()} {number(v)}" for k, v in figures.items()
            )
            print(f"round {turn}, {broker.name}: {shown}", file=sys.stderr)
            if turn:
                for name, figure in figures.items():
                    results[broker.name][name].append(figure)
    return results


def main() -> None:
    options = parse_options()
    tools, partitions = KafkaTools(options.jars), options.partitions
    # So that the brokers and their data go then too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    start = time.monotonic()
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="broker-bench-", dir=options.data)
        home = Path(stack.enter_context(scratch)).resolve()
        brokers = [
            uringlog(home / "uringlog", options.program, partitions),
            kafka(home / "default", tools, partitions, syncs=False),
        ]
        if not options.without_syncing:
            brokers.append(kafka(home / "syncing", tools, partitions, syncs=True))
        for broker in brokers:
            stack.callback(broker.kill)
        results = measure(brokers, tools, options)
    print(table(results))
    print(
        f"\nMedians of {options.rounds} rounds (least–most). {options.records:,} records "
        f"of {options.record_size:,} B over {partitions} partitions; the fixed rate is "
        f"{options.rate:,} a second. The run took {time.monotonic() - start:.0f} s."
    )


if __name__ == "__main__":
    main()
