package peer;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Optional;
import java.util.function.IntToLongFunction;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.server.config.ServerConfigs;
import org.apache.kafka.server.util.KafkaScheduler;
import org.apache.kafka.storage.internals.log.LogConfig;
import org.apache.kafka.storage.internals.log.LogDirFailureChannel;
import org.apache.kafka.storage.internals.log.ProducerStateManagerConfig;
import org.apache.kafka.storage.internals.log.UnifiedLog;
import org.apache.kafka.storage.log.metrics.BrokerTopicStats;

/** One {@link UnifiedLog} for each partition, set up as a broker with default settings would. */
final class Logs implements AutoCloseable {
    static final int LEADER_EPOCH = 0;

    // The broker's defaults. Their constants are in the transaction coordinator's jar.
    private static final int MAX_TRANSACTION_TIMEOUT_MS = 900_000;
    private static final int PRODUCER_ID_EXPIRATION_MS = 86_400_000;
    private static final int PRODUCER_ID_EXPIRATION_CHECK_MS = 600_000;

    private static final KafkaScheduler SCHEDULER =
        new KafkaScheduler(ServerConfigs.BACKGROUND_THREADS_DEFAULT);
    private static final BrokerTopicStats STATS = new BrokerTopicStats();
    private static final LogConfig CONFIG = new LogConfig(Map.of());

    static {
        SCHEDULER.startup();
    }

    private final UnifiedLog[] logs;

    private Logs(Layout layout) throws IOException {
        logs = new UnifiedLog[layout.partitions()];
        var failures = new LogDirFailureChannel(1);
        long logStartOffset = 0;
        long recoveryPoint = 0;
        // Skips recovery, and moves the recovery point to the end of the log.
        boolean lastShutdownClean = true;
        for (int partition = 0; partition < logs.length; partition++) {
            logs[partition] = UnifiedLog.create(
                directoryOf(layout, partition).toFile(),
                CONFIG,
                logStartOffset,
                recoveryPoint,
                SCHEDULER,
                STATS,
                Time.SYSTEM,
                MAX_TRANSACTION_TIMEOUT_MS,
                new ProducerStateManagerConfig(PRODUCER_ID_EXPIRATION_MS, true),
                PRODUCER_ID_EXPIRATION_CHECK_MS,
                failures,
                lastShutdownClean,
                Optional.empty());
        }
    }

    /** Makes empty logs, and does the one-off work of a new leader so that it is not timed. */
    static Logs create(Layout layout) throws IOException {
        Files.createDirectories(layout.directory());
        for (int partition = 0; partition < layout.partitions(); partition++) {
            Files.createDirectory(directoryOf(layout, partition));
        }
        var created = new Logs(layout);
        for (UnifiedLog log : created.logs) {
            log.assignEpochStartOffset(LEADER_EPOCH, 0);
        }
        return created;
    }

    /** Opens logs that were closed cleanly. */
    static Logs open(Layout layout) throws IOException {
        for (int partition = 0; partition < layout.partitions(); partition++) {
            Path directory = directoryOf(layout, partition);
            if (!Files.isDirectory(directory)) {
                throw new IOException(directory + " is missing; run `load` first");
            }
        }
        return new Logs(layout);
    }

    private static Path directoryOf(Layout layout, int partition) {
        return layout.directory().resolve("bench-" + partition);
    }

    UnifiedLog get(int partition) {
        return logs[partition];
    }

    /** Syncs all partitions at once, so that the disk never waits for the next request. */
    void sync() throws Exception {
        Threads.run(logs.length, partition -> logs[partition].flush(false));
    }

    void verifyEndOffsets(IntToLongFunction expected) {
        for (int partition = 0; partition < logs.length; partition++) {
            long end = logs[partition].logEndOffset();
            if (end != expected.applyAsLong(partition)) {
                throw new IllegalStateException("partition %d ends at offset %d, not %d"
                    .formatted(partition, end, expected.applyAsLong(partition)));
            }
        }
    }

    /** The steps of a broker's shutdown. Without the first, the indexes reopen full of zeros. */
    @Override
    public void close() {
        for (UnifiedLog log : logs) {
            log.prepareActiveSegmentForClose();
            log.flush(true);
            log.close();
        }
    }
}
