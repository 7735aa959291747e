package peer;

import java.io.IOException;

/** Appends a fixed number of records as fast as possible, then syncs once. */
record BulkWrite(Layout layout, long records, int batch, int threads) {
    static Measurement run(Layout layout, Parameters parameters) throws Exception {
        var write = new BulkWrite(
            layout, parameters.records(), parameters.count("batch"), parameters.count("threads"));
        WarmUp.repeat(() -> warmUpRound(layout, write.batch, write.threads));
        return write.measure();
    }

    static void warmUpRound(Layout layout, int batch, int threads) throws Exception {
        long records = WarmUp.recordsPerPartition(layout) * layout.partitions();
        WarmUp.inScratch(
            layout, scratch -> new BulkWrite(scratch, records, batch, threads).measure());
    }

    private Measurement measure() throws Exception {
        try (var logs = Logs.create(layout)) {
            var stopwatch = new Stopwatch();
            Threads.run(threads, thread -> fillPartitionsOf(thread, logs));
            logs.sync();
            Measurement measurement = stopwatch.stop(records, layout.payload());
            logs.verifyEndOffsets(this::recordsIn);
            return measurement;
        }
    }

    private void fillPartitionsOf(int thread, Logs logs) throws IOException {
        var appender = new Appender(layout.payload(), batch);
        long longest = recordsIn(0);
        for (long index = 0; index < longest; index += batch) {
            for (int partition = thread; partition < layout.partitions(); partition += threads) {
                int count = (int) Math.min(batch, recordsIn(partition) - index);
                if (count > 0) {
                    appender.appendNow(logs.get(partition), index, count);
                }
            }
        }
    }

    private long recordsIn(int partition) {
        return records / layout.partitions() + (partition < records % layout.partitions() ? 1 : 0);
    }
}
