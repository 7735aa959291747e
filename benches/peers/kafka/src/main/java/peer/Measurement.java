package peer;

import java.util.Locale;
import org.HdrHistogram.Histogram;

/** The result of a timed phase. {@code latencies} is null unless each operation was timed. */
record Measurement(
        long operations, long bytes, double seconds, double cpuSeconds, Histogram latencies) {
    private static final long LONGEST_LATENCY_NS = 600_000_000_000L;

    /** A histogram of nanoseconds that never has to grow while timing. */
    static Histogram newHistogram() {
        return new Histogram(LONGEST_LATENCY_NS, 3);
    }

    Measurement withLatencies(Histogram histogram) {
        return new Measurement(operations, bytes, seconds, cpuSeconds, histogram);
    }

    String toJson() {
        String percentiles = latencies == null ? "" : String.format(
            Locale.ROOT,
            ",\"p50_ns\":%d,\"p99_ns\":%d,\"p999_ns\":%d",
            latencies.getValueAtPercentile(50),
            latencies.getValueAtPercentile(99),
            latencies.getValueAtPercentile(99.9));
        return String.format(
            Locale.ROOT,
            "{\"operations\":%d,\"bytes\":%d,\"seconds\":%.9f,\"cpu_seconds\":%.6f%s}",
            operations, bytes, seconds, cpuSeconds, percentiles);
    }
}
