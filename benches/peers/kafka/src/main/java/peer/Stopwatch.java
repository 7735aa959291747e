package peer;

import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;

/** Counts wall time and the whole process's CPU time from when it is made. */
final class Stopwatch {
    private static final OperatingSystemMXBean SYSTEM =
        ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);

    private final long startCpuNs = SYSTEM.getProcessCpuTime();
    private final long startNs = System.nanoTime();

    Measurement stop(long operations, Payload payload) {
        double seconds = (System.nanoTime() - startNs) / 1e9;
        double cpuSeconds = (SYSTEM.getProcessCpuTime() - startCpuNs) / 1e9;
        long bytes = operations * payload.valueLen();
        return new Measurement(operations, bytes, seconds, cpuSeconds, null);
    }
}
