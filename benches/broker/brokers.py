"""Starts a broker on loopback, and reads what it costs from /proc."""

import os
import shutil
import socket
import struct
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from kafka_tools import KafkaTools

# Metadata version 4, with no client id, about no topics.
METADATA_REQUEST = struct.pack(">ihhihi?", 15, 3, 4, 0, -1, 0, False)


def free_addresses(count: int) -> list[str]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{it.getsockname()[1]}" for it in sockets]
    for it in sockets:
        it.close()
    return addresses


def names_a_broker(address: str) -> bool:
    host, port = address.split(":")
    try:
        with socket.create_connection((host, int(port)), timeout=60) as connection:
            connection.sendall(METADATA_REQUEST)
            # The size, correlation id, throttle time and number of brokers.
            head = connection.makefile("rb").read(16)
    except OSError:
        return False
    return int.from_bytes(head[12:]) > 0


@dataclass
class Broker:
    name: str
    address: str
    command: list[str]
    # Holds `empty`, of which each start makes a fresh copy, `data`.
    home: Path
    process: subprocess.Popen[bytes] | None = None

    def start_afresh(self) -> float:
        """Gives the seconds until it answers a Metadata request."""
        self.kill()
        shutil.rmtree(self.home / "data", ignore_errors=True)
        shutil.copytree(self.home / "empty", self.home / "data")
        os.sync()
        log = self.home / "output"
        with log.open("wb") as output:
            start = time.monotonic()
            self.process = subprocess.Popen(self.command, stdout=output, stderr=output)
        while not names_a_broker(self.address):
            waited = time.monotonic() - start
            if self.process.poll() is not None or waited > 120:
                raise SystemExit(f"{self.name} did not start:\n{log.read_text()}")
            # Precise to 1%, without taking a core from a slow starter.
            time.sleep(max(waited / 100, 0.0005))
        return time.monotonic() - start

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def proc_file(self, name: str) -> str:
        assert self.process
        return Path(f"/proc/{self.process.pid}/{name}").read_text()

    def cpu_seconds(self) -> float:
        user, system = self.proc_file("stat").rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def resident_bytes(self) -> int:
        return int(self.proc_file("statm").split()[1]) * os.sysconf("SC_PAGE_SIZE")


def uringlog(home: Path, program: Path, partitions: int) -> Broker:
    (home / "empty").mkdir(parents=True)
    [address] = free_addresses(1)
    command = [str(program), "--dir", str(home / "data"), "--listen", address]
    command += ["--set", f"num.partitions={partitions}"]
    return Broker("uringlog", address, command, home)


def kafka(home: Path, tools: KafkaTools, partitions: int, *, syncs: bool) -> Broker:
    home.mkdir()
    address, controller = free_addresses(2)
    # What matters of the config/server.properties that Kafka ships.
    settings = [
        "process.roles=broker,controller",
        "node.id=1",
        f"controller.quorum.voters=1@{controller}",
        f"listeners=PLAINTEXT://{address},CONTROLLER://{controller}",
        f"advertised.listeners=PLAINTEXT://{address}",
        "controller.listener.names=CONTROLLER",
        f"log.dirs={home / 'data'}",
        "offsets.topic.replication.factor=1",
        f"num.partitions={partitions}",
        # Only to shorten the run: joining a group is not counted.
        "group.initial.rebalance.delay.ms=0",
    ]
    if syncs:
        # Every topic's flush.messages.
        settings.append("log.flush.interval.messages=1")
    file = home / "server.properties"
    file.write_text("\n".join(settings))
    cluster_id = "dXJpbmdsb2ctYmVuY2hlcw"
    tools.run(["kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", str(file)])
    (home / "data").rename(home / "empty")
    # The heap is kafka-server-start.sh's.
    command = tools.command(["-Xmx1G", "-Xms1G"], ["kafka.Kafka", str(file)])
    name = "Kafka, flush.messages=1" if syncs else "Kafka, defaults"
    return Broker(name, address, command, home)
