package peer;

import java.util.ArrayList;
import java.util.concurrent.FutureTask;

/** Runs numbered tasks, each on its own thread, and passes on their failures. */
final class Threads {
    interface Task {
        void run(int number) throws Exception;
    }

    private Threads() {}

    static void run(int count, Task task) throws Exception {
        var running = new ArrayList<FutureTask<Void>>();
        for (int next = 0; next < count; next++) {
            int number = next;
            var future = new FutureTask<Void>(() -> {
                task.run(number);
                return null;
            });
            new Thread(future, "worker-" + number).start();
            running.add(future);
        }
        for (var future : running) {
            future.get();
        }
    }
}
