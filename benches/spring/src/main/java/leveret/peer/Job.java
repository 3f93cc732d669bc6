package leveret.peer;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.GsonBuilder;
import com.google.gson.annotations.SerializedName;
import java.util.Arrays;
import java.util.List;

/** The JSON job that the harness passes on the command line. */
record Job(
        String url,
        String caFile,
        String queue,
        List<String> queues,
        String outputQueue,
        String warmupQueue,
        long warmupMessages,
        long messages,
        int min,
        int max,
        Work work,
        Feature feature,
        Tuning tuning) {

    Job {
        require(url != null && queue != null && work != null, "url, queue and work are required");
        require(queues != null && feature != null, "queues and a feature that Spring has are required");
        require(warmupMessages <= 0 || warmupQueue != null, "a warm-up needs warmup_queue");
        require(messages > 0, "messages must be positive");
        require(0 < min && min <= max, "min must be from 1 to max");
        if (tuning == null) {
            tuning = new Tuning(false, null, null, null, false, null, false);
        }
    }

    /** What a handler does with the cost that its message carries. */
    enum Kind {
        @SerializedName("none") NONE,
        @SerializedName("sleep") SLEEP,
        @SerializedName("cpu") CPU,
        /**
         * A downstream that slows down once more calls are inside it than its knee. Each knee holds
         * for an equal share of the messages.
         */
        @SerializedName("knee") KNEE
    }

    /** What the container does besides calling the handler. */
    enum Feature {
        @SerializedName("plain") PLAIN,
        @SerializedName("batch") BATCH,
        @SerializedName("transacted") TRANSACTED,
        @SerializedName("reply") REPLY,
        @SerializedName("direct") DIRECT,
        @SerializedName("simple") SIMPLE,
        @SerializedName("json") JSON,
        @SerializedName("gzip") GZIP,
        @SerializedName("tls") TLS,
        @SerializedName("manual_ack") MANUAL_ACK,
        @SerializedName("no_ack") NO_ACK
    }

    record Work(Kind kind, int[] knees) {
        Work {
            require(kind != null, "work.kind must be none, sleep, cpu or knee");
            if (kind == Kind.KNEE) {
                require(knees != null && Arrays.stream(knees).min().orElse(0) > 0,
                        "knees must be one or more positive numbers");
            }
        }
    }

    /** Whatever is null or false keeps Spring's default. */
    record Tuning(
            boolean direct,
            Integer consumers,
            Integer prefetch,
            Integer batchSize,
            boolean eager,
            Long recoveryIntervalMs,
            boolean virtualThreads) {

        Tuning {
            require(consumers == null || consumers > 0, "tuning.consumers must be positive");
        }
    }

    static Job parse(String json) {
        return new GsonBuilder()
                .setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES)
                .create()
                .fromJson(json, Job.class);
    }

    /** The same kind of container with one consumer and an empty handler, on the warm-up queue. */
    Job warmup() {
        // A commit for each message would make the warm-up far longer than the run.
        var batchSize = feature == Feature.TRANSACTED ? Integer.valueOf(50) : tuning.batchSize;
        var single = new Tuning(tuning.direct, 1, tuning.prefetch, batchSize, false, null, useVirtualThreads());
        return new Job(url, caFile, warmupQueue, List.of(warmupQueue), "nowhere", null, 0, warmupMessages, 1, 1,
                new Work(Kind.NONE, null), feature, single);
    }

    boolean isDirect() {
        return tuning.direct || feature == Feature.DIRECT;
    }

    int minConsumers() {
        return tuning.consumers != null ? tuning.consumers : min;
    }

    int maxConsumers() {
        return tuning.consumers != null ? tuning.consumers : max;
    }

    /** Virtual threads came with Java 21, and have no CPU clock to meter "cpu" work by. */
    boolean useVirtualThreads() {
        return tuning.virtualThreads && Runtime.version().feature() >= 21 && work.kind != Kind.CPU;
    }

    private static void require(boolean condition, String message) {
        if (!condition) {
            throw new IllegalArgumentException(message);
        }
    }
}
