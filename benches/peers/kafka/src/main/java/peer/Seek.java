package peer;

import java.io.IOException;
import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.ThreadLocalRandom;
import org.HdrHistogram.Histogram;
import org.apache.kafka.common.record.internal.Record;
import org.apache.kafka.common.record.internal.RecordBatch;
import org.apache.kafka.storage.internals.log.UnifiedLog;

/** One thread that gets uniformly random records, one at a time. */
enum Seek {
    BY_OFFSET,
    BY_TIME;

    /** The shortest limit there is: a fetch then returns exactly one batch. */
    private static final int FETCH_LEN = 1;

    Measurement onStored(Layout layout, Parameters parameters) throws Exception {
        return Dataset.of(layout, parameters)
            .readStored(lasting(WarmUp.ROUND), lasting(parameters.duration()));
    }

    Measurement onFresh(Layout layout, Parameters parameters) throws Exception {
        return Dataset.of(layout, parameters).readFresh(
            parameters.count("batch"), lasting(WarmUp.ROUND), lasting(parameters.duration()));
    }

    private Dataset.Reading lasting(Duration duration) {
        return (dataset, logs) -> measure(dataset, logs, duration);
    }

    private Measurement measure(Dataset dataset, Logs logs, Duration duration) throws IOException {
        Histogram latencies = Measurement.newHistogram();
        var fetcher = new Fetcher();
        var stopwatch = new Stopwatch();
        long start = System.nanoTime();
        long deadline = start + duration.toNanos();
        while (start - deadline < 0) {
            seekRandomRecord(dataset, logs, fetcher);
            long end = System.nanoTime();
            latencies.recordValue(end - start);
            start = end;
        }
        Payload payload = dataset.layout().payload();
        return stopwatch.stop(latencies.getTotalCount(), payload).withLatencies(latencies);
    }

    private void seekRandomRecord(Dataset dataset, Logs logs, Fetcher fetcher) throws IOException {
        var random = ThreadLocalRandom.current();
        UnifiedLog log = logs.get(random.nextInt(dataset.layout().partitions()));
        long wanted = random.nextLong(dataset.recordsPerPartition());
        long offset = this == BY_TIME ? offsetAt(log, Dataset.timestampOf(wanted)) : wanted;
        dataset.layout().payload().verify(get(log, offset, fetcher), wanted);
    }

    private static long offsetAt(UnifiedLog log, long timestamp) {
        var found = log.fetchOffsetByTimestamp(timestamp, Optional.empty());
        return found.timestampAndOffsetOpt().orElseThrow().offset;
    }

    private static Record get(UnifiedLog log, long offset, Fetcher fetcher) throws IOException {
        RecordBatch batch = fetcher.fetch(log, offset, FETCH_LEN).batchIterator().next();
        batch.ensureValid();
        // An uncompressed batch decodes lazily, so the records after this one cost nothing.
        for (Record record : batch) {
            if (record.offset() == offset) {
                return record;
            }
        }
        throw new IllegalStateException(log.name() + " returned a batch without offset " + offset);
    }
}
