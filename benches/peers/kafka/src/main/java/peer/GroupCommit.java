package peer;

import org.apache.kafka.storage.internals.log.UnifiedLog;

/**
 * Lets the writers of one log share its flushes: one flushes while the rest append and wait.
 * Kafka leaves this to its caller, and flushes that overlap queue on the locks of the indexes.
 *
 * <p>A flush reads the end offset, syncs the segment and its indexes outside the append lock, and
 * only then raises the recovery point to that offset. So a record below the recovery point is
 * covered by a completed sync, whichever thread made it.
 */
final class GroupCommit {
    private final UnifiedLog log;
    private boolean flushing;

    GroupCommit(UnifiedLog log) {
        this.log = log;
    }

    void awaitDurable(long offset) throws InterruptedException {
        while (takeTurnUnlessDurable(offset)) {
            try {
                log.flush(false);
            } finally {
                endTurn();
            }
        }
    }

    private synchronized boolean takeTurnUnlessDurable(long offset) throws InterruptedException {
        while (log.recoveryPoint() <= offset) {
            if (!flushing) {
                flushing = true;
                return true;
            }
            wait();
        }
        return false;
    }

    private synchronized void endTurn() {
        flushing = false;
        notifyAll();
    }
}
