package peer;

import java.io.IOException;
import java.nio.ByteBuffer;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.record.internal.DefaultRecord;
import org.apache.kafka.common.record.internal.DefaultRecordBatch;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.storage.internals.log.UnifiedLog;

/** One thread's means of encoding batches and appending them. */
final class Appender {
    /** The lengths of the key and the value and the count of headers, as varints. */
    private static final int MAX_LENGTH_FIELDS_LEN = 3 * 5;

    private final Payload payload;
    private final ByteBuffer values;
    private final ByteBuffer key = ByteBuffer.allocate(Payload.KEY_LEN);
    /** Direct, because the JDK copies a heap buffer once more on its way to a file. */
    private final ByteBuffer batch;

    Appender(Payload payload, int batchRecords) {
        this.payload = payload;
        values = payload.newView();
        int recordLen = DefaultRecord.MAX_RECORD_OVERHEAD + MAX_LENGTH_FIELDS_LEN
            + Payload.KEY_LEN + payload.valueLen();
        batch = ByteBuffer.allocateDirect(
            DefaultRecordBatch.RECORD_BATCH_OVERHEAD + Math.multiplyExact(batchRecords, recordLen));
    }

    /** Appends one batch stamped with the current time, and returns its last offset. */
    long appendNow(UnifiedLog log, long firstIndex, int count) throws IOException {
        return append(log, firstIndex, count, System.currentTimeMillis(), 0);
    }

    /** Appends one batch whose records are {@code stepMs} apart, and returns its last offset. */
    long append(UnifiedLog log, long firstIndex, int count, long firstTimestamp, long stepMs)
            throws IOException {
        var builder =
            MemoryRecords.builder(batch.clear(), Compression.NONE, TimestampType.CREATE_TIME, 0);
        for (int i = 0; i < count; i++) {
            long index = firstIndex + i;
            ByteBuffer value = payload.selectValue(values, index);
            builder.append(firstTimestamp + i * stepMs, key.putLong(0, index), value);
        }
        return log.appendAsLeader(builder.build(), Logs.LEADER_EPOCH).lastOffset();
    }
}
