"""Kafka's classes, run as the scripts in its bin/ run them."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

# KAFKA_JVM_PERFORMANCE_OPTS in kafka-run-class.sh.
JVM_FLAGS = [
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
]
SUMMARY = re.compile(
    r"^(\d+) (?:steady state )?records sent, ([\d.]+) records/sec.* (\d+) ms 99th",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Written:
    records_per_second: float
    p99_ms: float


@dataclass(frozen=True)
class KafkaTools:
    jars: Path

    def command(self, heap: list[str], arguments: list[str]) -> list[str]:
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        # The tools format numbers for the locale.
        locale = ["-Duser.language=en", "-Duser.country=US"]
        path = ["-cp", str(self.jars / "*")]
        return ["java", *heap, *JVM_FLAGS, quiet, *locale, *path, *arguments]

    def run(self, arguments: list[str]) -> str:
        command = self.command(["-Xmx512M"], arguments)
        ran = subprocess.run(
            command, capture_output=True, text=True, timeout=600, check=False
        )
        if ran.returncode:
            raise SystemExit(f"{arguments[0]} failed:\n{ran.stdout}{ran.stderr}")
        return ran.stdout

    def ask(self, tool: str, address: str, arguments: str) -> str:
        name = f"org.apache.kafka.tools.{tool}"
        return self.run([name, "--bootstrap-server", address, *arguments.split()])

    def create(self, address: str, topic: str) -> None:
        """Returns when every partition answers. Kafka fails writes that come sooner."""
        self.ask("TopicCommand", address, f"--create --topic {topic}")
        self.ask("GetOffsetShell", address, f"--topic {topic}")

    def write(
        self, address: str, topic: str, records: int, size: int, rate: int = -1
    ) -> Written:
        """The first third warms the client's JVM up, and is not counted."""
        warm_up = records // 3
        output = self.ask(
            "ProducerPerformance",
            address,
            f"--topic {topic} --num-records {records} --warmup-records {warm_up} "
            f"--record-size {size} --throughput {rate}",
        )
        # It ends well even if records failed, but does not count those.
        match SUMMARY.findall(output):
            case [(sent, _, _), (_, per_second, p99)] if int(sent) == records:
                return Written(float(per_second), float(p99))
        raise SystemExit(f"the producer did not send {records} records:\n{output}")

    def read(self, address: str, topic: str, records: int) -> float:
        """Records a second, without the time taken to join the group."""
        arguments = f"--topic {topic} --group {topic} --num-records {records}"
        output = self.ask("ConsumerPerformance", address, arguments)
        names, values = (line.split(", ") for line in output.splitlines()[-2:])
        row = dict(zip(names, values, strict=False))
        if row.get("data.consumed.in.nMsg") != str(records):
            raise SystemExit(f"the consumer did not read {records} records:\n{output}")
        return float(row["fetch.nMsg.sec"])
