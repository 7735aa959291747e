package peer;

import java.lang.ref.Reference;
import java.util.ArrayList;

/**
 * Faults in the heap's pages, as a broker's have long been. Otherwise each new page of garbage
 * costs a fault while timing. A jar cannot ask for {@code -XX:+AlwaysPreTouch} by itself.
 */
final class Heap {
    /** With its header, just under a whole number of G1's regions, and too large to be copied. */
    private static final int CHUNK_LEN = (8 << 20) - 64;
    private static final long SPARE_LEN = 2L * CHUNK_LEN;

    private Heap() {}

    static void touch() {
        System.gc();
        long chunkCount = (Runtime.getRuntime().freeMemory() - SPARE_LEN) / CHUNK_LEN;
        var chunks = new ArrayList<byte[]>();
        try {
            while (chunks.size() < chunkCount) {
                chunks.add(new byte[CHUNK_LEN]);
            }
        } catch (OutOfMemoryError full) {
            // Some collectors hold back part of what they count as free. The rest is touched.
        }
        Reference.reachabilityFence(chunks);
        chunks.clear();
        System.gc();
    }
}
