package peer;

import java.lang.management.ManagementFactory;
import java.time.Duration;
import org.apache.kafka.common.utils.Utils;

/** Untimed work that brings the JVM to the speed of a broker that has been up for a while. */
final class WarmUp {
    /** How long one round of work that runs by the clock should take. */
    static final Duration ROUND = Duration.ofMillis(250);

    private static final Duration SHORTEST = Duration.ofSeconds(2);
    private static final Duration LONGEST = Duration.ofSeconds(6);
    /** The compiler has settled once it works for under a twentieth of a window. */
    private static final Duration WINDOW = Duration.ofSeconds(1);
    private static final long SETTLED_COMPILING_MS = WINDOW.toMillis() / 20;

    private static final long ROUND_BYTES = 16 << 20;

    interface Round {
        void run() throws Exception;
    }

    interface ScratchWork {
        void run(Layout scratch) throws Exception;
    }

    private WarmUp() {}

    /** How many records one round should cover in each partition. */
    static long recordsPerPartition(Layout layout) {
        return Math.max(1, ROUND_BYTES / layout.payload().valueLen() / layout.partitions());
    }

    /** Repeats {@code round} until the compiler settles, which takes longer with few cores. */
    static void repeat(Round round) throws Exception {
        Heap.touch();
        var compiler = ManagementFactory.getCompilationMXBean();
        long start = System.nanoTime();
        boolean settled;
        do {
            long compiledMs = compiler.getTotalCompilationTime();
            long windowStart = System.nanoTime();
            do {
                round.run();
            } while (!hasPassed(WINDOW, windowStart));
            settled = compiler.getTotalCompilationTime() - compiledMs < SETTLED_COMPILING_MS;
        } while (!hasPassed(settled ? SHORTEST : LONGEST, start));
    }

    /** Lends {@code work} a directory, and commits its removal so that no timed sync has to. */
    static void inScratch(Layout layout, ScratchWork work) throws Exception {
        Layout scratch = layout.inSubdirectory("warm-up");
        try {
            work.run(scratch);
        } finally {
            Utils.delete(scratch.directory().toFile());
        }
        Utils.flushDir(layout.directory());
    }

    private static boolean hasPassed(Duration duration, long sinceNs) {
        return System.nanoTime() - sinceNs >= duration.toNanos();
    }
}
