package peer;

import java.io.IOException;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.record.internal.Record;
import org.apache.kafka.common.record.internal.RecordBatch;

/** One thread that visits every record, a partition at a time. */
final class Replay {
    private static final int FETCH_LEN = ConsumerConfig.DEFAULT_MAX_PARTITION_FETCH_BYTES;

    /** Kept across rounds, so that the timed one finds its buffer allocated. */
    private final Fetcher fetcher = new Fetcher();

    private Replay() {}

    static Measurement onStored(Layout layout, Parameters parameters) throws Exception {
        Dataset.Reading replay = new Replay()::measure;
        return Dataset.of(layout, parameters).readStored(replay, replay);
    }

    static Measurement onFresh(Layout layout, Parameters parameters) throws Exception {
        Dataset.Reading replay = new Replay()::measure;
        return Dataset.of(layout, parameters).readFresh(parameters.count("batch"), replay, replay);
    }

    private Measurement measure(Dataset dataset, Logs logs) throws IOException {
        Payload payload = dataset.layout().payload();
        var stopwatch = new Stopwatch();
        for (int partition = 0; partition < dataset.layout().partitions(); partition++) {
            long offset = 0;
            while (offset < dataset.recordsPerPartition()) {
                var fetched = fetcher.fetch(logs.get(partition), offset, FETCH_LEN);
                offset = visit(fetched, offset, payload);
            }
        }
        return stopwatch.stop(dataset.records(), payload);
    }

    /** Returns the offset to fetch next. A batch that the fetch cut short is left for then. */
    private static long visit(MemoryRecords fetched, long firstOffset, Payload payload) {
        long offset = firstOffset;
        for (RecordBatch batch : fetched.batches()) {
            batch.ensureValid();
            // For an uncompressed batch this is the same iterator as `streamingIterator`.
            for (Record record : batch) {
                payload.verify(record, offset++);
            }
        }
        if (offset == firstOffset) {
            throw new IllegalStateException("no whole batch was fetched at offset " + offset);
        }
        return offset;
    }
}
