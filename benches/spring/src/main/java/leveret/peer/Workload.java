package leveret.peer;

import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import org.HdrHistogram.AtomicHistogram;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.MessageListener;

/** The simulated work and its measurements. */
final class Workload implements MessageListener {
    /** Longer waits are recorded as this: one hour. */
    private static final long MAX_WAIT_US = 3_600_000_000L;

    private final Job job;
    private final Consumer<Workload> onDone;
    private final ThreadMXBean threads;
    private final AtomicLong done = new AtomicLong();
    private final AtomicInteger inside = new AtomicInteger();
    private final AtomicHistogram waitsUs = new AtomicHistogram(MAX_WAIT_US, 3);
    /** Keeps the JIT from discarding the computation. */
    private volatile long computed;

    /** {@code onDone} runs once, in the call that completes the job. */
    Workload(Job job, Consumer<Workload> onDone) {
        this.job = job;
        this.onDone = onDone;
        this.threads = job.work().kind() == Job.Kind.CPU ? ManagementFactory.getThreadMXBean() : null;
    }

    long done() {
        return done.get();
    }

    /** Null if no message had a send time. */
    Double waitP99Ms() {
        return waitsUs.getTotalCount() == 0 ? null : waitsUs.getValueAtPercentile(99) / 1000.0;
    }

    @Override
    public void onMessage(Message message) {
        handle(message.getBody());
    }

    /** Handles a body that is empty, or starts with its cost and its intended send time. */
    void handle(byte[] bytes) {
        var body = ByteBuffer.wrap(bytes);
        long costNs = bytes.length == 0 ? 0 : body.getLong(0) * 1000;
        long sentUs = bytes.length == 0 ? 0 : body.getLong(8);
        if (sentUs != 0) {
            waitsUs.recordValue(Math.max(0, Math.min(unixUs() - sentUs, MAX_WAIT_US)));
        }

        switch (job.work().kind()) {
            case NONE -> {}
            case SLEEP -> sleep(costNs);
            case CPU -> compute(costNs);
            case KNEE -> callDownstream(costNs);
        }

        if (done.incrementAndGet() == job.messages()) {
            onDone.accept(this);
        }
    }

    private void callDownstream(long costNs) {
        double n = inside.incrementAndGet();
        int[] knees = job.work().knees();
        double k = knees[(int) Math.min(knees.length - 1, done() * knees.length / job.messages())];
        double slowdown = n <= k ? 1 : n / k * (1 + (n - k) / (2 * k));
        sleep((long) (costNs * slowdown));
        inside.decrementAndGet();
    }

    /** Computes until this thread has used {@code costNs} of CPU time. */
    private void compute(long costNs) {
        long end = threads.getCurrentThreadCpuTime() + costNs;
        long state = 1;
        while (threads.getCurrentThreadCpuTime() < end) {
            for (int i = 0; i < 1000; i++) {
                state = state * 31 + 7;
            }
        }
        computed = state;
    }

    /** Ends early only on an interrupt, which is how a stopping container ends a slow call. */
    private static void sleep(long nanos) {
        long end = System.nanoTime() + nanos;
        while (nanos > 0 && !Thread.currentThread().isInterrupted()) {
            LockSupport.parkNanos(nanos);
            nanos = end - System.nanoTime();
        }
    }

    private static long unixUs() {
        var now = Instant.now();
        return now.getEpochSecond() * 1_000_000 + now.getNano() / 1000;
    }
}
