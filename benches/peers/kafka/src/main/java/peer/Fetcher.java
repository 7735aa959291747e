package peer;

import java.io.IOException;
import java.nio.ByteBuffer;
import org.apache.kafka.common.record.internal.FileRecords;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.server.storage.log.FetchIsolation;
import org.apache.kafka.storage.internals.log.UnifiedLog;

/** One thread's means of bringing batches into memory. */
final class Fetcher {
    /** Direct, because the JDK fills a heap buffer by copying from a direct one. */
    private ByteBuffer buffer = ByteBuffer.allocateDirect(0);

    /**
     * The whole batch that holds {@code offset}, and what follows it up to {@code maxLen} bytes
     * in all. The next fetch overwrites it.
     */
    MemoryRecords fetch(UnifiedLog log, long offset, int maxLen) throws IOException {
        boolean minOneMessage = true;
        var found = log.read(offset, maxLen, FetchIsolation.LOG_END, minOneMessage).records;
        if (!(found instanceof FileRecords slice) || slice.sizeInBytes() == 0) {
            throw new IllegalStateException(log.name() + " has nothing at offset " + offset);
        }
        int len = slice.sizeInBytes();
        if (buffer.capacity() < len) {
            buffer = ByteBuffer.allocateDirect(Math.max(len, 2 * buffer.capacity()));
        }
        slice.readInto(buffer.clear().limit(len), 0);
        return MemoryRecords.readableRecords(buffer);
    }
}
