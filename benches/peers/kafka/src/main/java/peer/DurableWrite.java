package peer;

import java.io.IOException;
import java.time.Duration;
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
            var stopwatch = new Stopwatch();
            long deadline = System.nanoTime() + duration.toNanos();
            Threads.run(writers, writer ->
                writeUntil(deadline, logs.get(partitionOf(writer)), latencies.get(writer)));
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

    private void writeUntil(long deadline, UnifiedLog log, Histogram latencies) throws IOException {
        var appender = new Appender(layout.payload(), 1);
        long start = System.nanoTime();
        for (long index = 0; start - deadline < 0; index++) {
            makeDurable(log, appender.appendNow(log, index, 1));
            long end = System.nanoTime();
            latencies.recordValue(end - start);
            start = end;
        }
    }

    /**
     * A flush reads the end offset, syncs the segment and its indexes outside the append lock,
     * and only then raises the recovery point to that offset. So a record below the recovery
     * point is covered by a completed sync, whichever thread made it.
     */
    private static void makeDurable(UnifiedLog log, long offset) {
        while (log.recoveryPoint() <= offset) {
            log.flush(false);
        }
    }
}
