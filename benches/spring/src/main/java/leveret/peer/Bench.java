package leveret.peer;

import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;

/** Runs a job: reports on stdout, one JSON event per line. */
final class Bench {
    private static final long TICK_MS = 100;

    private Bench() {}

    /** Returns once the container has started. */
    static void start(Job job) throws Exception {
        if (job.tuning().virtualThreads() && !job.useVirtualThreads()) {
            System.err.println("virtual_threads ignored: it needs Java 21 and work other than cpu");
        }
        if (job.warmupMessages() > 0) {
            warmUp(job.warmup());
        }

        var workload = new Workload(job, finished -> System.out.println(
                "{\"event\":\"done\",\"wait_p99_ms\":" + finished.waitP99Ms() + "}"));
        var current = new AtomicReference<BenchContainer>();
        var ticker = Executors.newSingleThreadScheduledExecutor();
        Runnable tick = () -> System.out.println(
                "{\"event\":\"tick\",\"done\":" + workload.done()
                        + ",\"concurrency\":" + (current.get() == null ? 0 : current.get().consumers()) + "}");

        System.out.println("{\"event\":\"start\"}");
        ticker.scheduleAtFixedRate(tick, TICK_MS, TICK_MS, TimeUnit.MILLISECONDS);
        current.set(new BenchContainer(job, workload));
        current.get().start();
    }

    /** Gives the JIT a run through the delivery path. */
    private static void warmUp(Job job) throws Exception {
        var done = new CountDownLatch(1);
        try (var container = new BenchContainer(job, new Workload(job, finished -> done.countDown()))) {
            container.start();
            done.await();
        }
    }
}
