package peer;

import java.time.Duration;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.HdrHistogram.Histogram;
import org.apache.kafka.storage.internals.log.UnifiedLog;

/** Threads that each append one record and wait for it to be durable before the next. */
record DurableWrite(Layout layout, int writers, Duration duration) {
    static Measurement run(Layout layout, Parameters parameters) throws Exception {
        var write = new DurableWrite(layout, parameters.count("writers"), parameters.duration());
        WarmUp.repeat(() -> {
            // At the pace of syncs, appends would be too few to reach the optimising compiler.
            BulkWrite.warmUpRound(layout, 1, 1);
            WarmUp.inScratch(layout, scratch ->
                new DurableWrite(scratch, write.writers, WarmUp.ROUND).measure());
        });
        return write.measure();
    }

    private Measurement measure() throws Exception {
        var latencies = Stream.generate(Measurement::newHistogram).limit(writers).toList();
        try (var logs = Logs.create(layout)) {
            var commits = IntStream.range(0, layout.partitions())
                .mapToObj(partition -> new GroupCommit(logs.get(partition)))
                .toList();
            var stopwatch = new Stopwatch();
            long deadline = System.nanoTime() + duration.toNanos();
            Threads.run(writers, writer -> {
                UnifiedLog log = logs.get(partitionOf(writer));
                writeUntil(deadline, log, commits.get(partitionOf(writer)), latencies.get(writer));
            });
            long records = latencies.stream().mapToLong(Histogram::getTotalCount).sum();
            Measurement measurement = stopwatch.stop(records, layout.payload());

            Histogram merged = Measurement.newHistogram();
            long[] appended = new long[layout.partitions()];
            for (int writer = 0; writer < writers; writer++) {
                merged.add(latencies.get(writer));
                appended[partitionOf(writer)] += latencies.get(writer).getTotalCount();
            }
            logs.verifyEndOffsets(partition -> appended[partition]);
            return measurement.withLatencies(merged);
        }
    }

    private int partitionOf(int writer) {
        return writer % layout.partitions();
    }

    private void writeUntil(long deadline, UnifiedLog log, GroupCommit commit, Histogram latencies)
            throws Exception {
        var appender = new Appender(layout.payload(), 1);
        long start = System.nanoTime();
        for (long index = 0; start - deadline < 0; index++) {
            commit.awaitDurable(appender.appendNow(log, index, 1));
            long end = System.nanoTime();
            latencies.recordValue(end - start);
            start = end;
        }
    }
}
