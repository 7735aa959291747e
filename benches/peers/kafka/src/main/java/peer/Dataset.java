package peer;

import java.io.IOException;

/** The records that read work runs on: as many in each partition, a millisecond apart. */
record Dataset(Layout layout, long recordsPerPartition) {
    private static final long FIRST_TIMESTAMP = 1_700_000_000_000L;
    private static final long STEP_MS = 1;

    interface Reading {
        Measurement measure(Dataset dataset, Logs logs) throws IOException;
    }

    static Dataset of(Layout layout, Parameters parameters) {
        if (parameters.records() < layout.partitions()) {
            throw new Parameters.UsageException("records= must be at least partitions=");
        }
        return new Dataset(layout, parameters.records() / layout.partitions());
    }

    static long timestampOf(long offset) {
        return FIRST_TIMESTAMP + offset * STEP_MS;
    }

    long records() {
        return recordsPerPartition * layout.partitions();
    }

    /** Leaves the dataset on disk, cleanly closed. This is preparation, so it is not warmed up. */
    Measurement store(int batch) throws Exception {
        try (var logs = Logs.create(layout)) {
            var stopwatch = new Stopwatch();
            fill(logs, batch);
            return stopwatch.stop(records(), layout.payload());
        }
    }

    /** Reads what {@link #store} left, warming up on the same data. */
    Measurement readStored(Reading warmUpRound, Reading timed) throws Exception {
        try (var logs = Logs.open(layout)) {
            logs.verifyEndOffsets(partition -> recordsPerPartition);
            WarmUp.repeat(() -> warmUpRound.measure(this, logs));
            return timed.measure(this, logs);
        }
    }

    /** Writes the dataset and reads it at once, having warmed up on a smaller one. */
    Measurement readFresh(int batch, Reading warmUpRound, Reading timed) throws Exception {
        WarmUp.inScratch(layout, scratch -> {
            var small = new Dataset(scratch, WarmUp.recordsPerPartition(scratch));
            try (var logs = Logs.create(scratch)) {
                small.fill(logs, batch);
                WarmUp.repeat(() -> warmUpRound.measure(small, logs));
            }
        });
        try (var logs = Logs.create(layout)) {
            fill(logs, batch);
            return timed.measure(this, logs);
        }
    }

    private void fill(Logs logs, int batch) throws Exception {
        var appender = new Appender(layout.payload(), batch);
        for (long index = 0; index < recordsPerPartition; index += batch) {
            int count = (int) Math.min(batch, recordsPerPartition - index);
            for (int partition = 0; partition < layout.partitions(); partition++) {
                appender.append(logs.get(partition), index, count, timestampOf(index), STEP_MS);
            }
        }
        logs.sync();
        logs.verifyEndOffsets(partition -> recordsPerPartition);
    }
}
