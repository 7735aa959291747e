package peer;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import org.apache.kafka.common.record.internal.Record;

/** The keys and values that every engine in the comparison stores, and the check on reading. */
final class Payload {
    static final int KEY_LEN = Long.BYTES;

    private static final int POOL_LEN = 4 << 20;
    private static final long STRIDE = 4099;

    private final ByteBuffer pool = ByteBuffer.wrap(splitMix64(POOL_LEN));
    private final int valueLen;

    Payload(int valueLen) {
        if (valueLen < Long.BYTES || valueLen >= POOL_LEN) {
            throw new Parameters.UsageException("value_len= must be from 8 to " + (POOL_LEN - 1));
        }
        this.valueLen = valueLen;
    }

    private static byte[] splitMix64(int len) {
        var bytes = ByteBuffer.allocate(len).order(ByteOrder.LITTLE_ENDIAN);
        long state = 0;
        while (bytes.hasRemaining()) {
            state += 0x9e3779b97f4a7c15L;
            long mixed = (state ^ (state >>> 30)) * 0xbf58476d1ce4e5b9L;
            mixed = (mixed ^ (mixed >>> 27)) * 0x94d049bb133111ebL;
            bytes.putLong(mixed ^ (mixed >>> 31));
        }
        return bytes.array();
    }

    int valueLen() {
        return valueLen;
    }

    /** A view for one thread to pass to {@link #selectValue}. */
    ByteBuffer newView() {
        return pool.duplicate();
    }

    ByteBuffer selectValue(ByteBuffer view, long index) {
        int position = positionOf(index);
        return view.limit(position + valueLen).position(position);
    }

    void verify(Record record, long offset) {
        ByteBuffer key = record.key();
        ByteBuffer value = record.value();
        int position = positionOf(offset);
        int lastWord = valueLen - Long.BYTES;
        boolean matches = record.offset() == offset
            && record.keySize() == KEY_LEN
            && record.valueSize() == valueLen
            && key.getLong(key.position()) == offset
            && value.getLong(value.position()) == pool.getLong(position)
            && value.getLong(value.position() + lastWord) == pool.getLong(position + lastWord);
        if (!matches) {
            throw new IllegalStateException("offset " + offset + " holds the wrong " + record);
        }
    }

    private int positionOf(long index) {
        return (int) (index * STRIDE % (POOL_LEN - valueLen));
    }
}
