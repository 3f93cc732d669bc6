package leveret.peer;

import com.google.gson.JsonParser;
import com.rabbitmq.stream.ConsumerFlowStrategy;
import com.rabbitmq.stream.Environment;
import com.rabbitmq.stream.Message;
import com.rabbitmq.stream.MessageHandler.Context;
import com.rabbitmq.stream.OffsetSpecification;
import java.net.URI;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.springframework.amqp.core.Binding;
import org.springframework.amqp.core.Exchange;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitAdmin;
import org.springframework.amqp.support.converter.JacksonJsonMessageConverter;
import org.springframework.rabbit.stream.config.SuperStream;
import org.springframework.rabbit.stream.listener.StreamListenerContainer;
import org.springframework.rabbit.stream.listener.StreamMessageListener;
import org.springframework.rabbit.stream.producer.RabbitStreamTemplate;
import org.springframework.rabbit.stream.support.StreamMessageProperties;

/** Spring on the stream protocol: a benchmark contender, and a producer for the interop test. */
final class Streams {
    private Streams() {}

    /** The port of the stream protocol, if this is a job on a stream, and otherwise 0. */
    static int port(String job) {
        var port = JsonParser.parseString(job).getAsJsonObject().get("stream_port");
        return port == null || port.isJsonNull() ? 0 : port.getAsInt();
    }

    /** Like {@link Bench#start}. It warms up by reading the stream once. */
    static void bench(Job job, int port) throws InterruptedException {
        var warm = new CountDownLatch(1);
        try (var environment = environment(job.url(), port)) {
            var container = read(environment, job, new Workload(job, all -> warm.countDown()));
            warm.await();
            container.stop();
        }

        var workload = new Workload(job, all -> System.out.println("{\"event\":\"done\"}"));
        Runnable tick = () -> System.out.println(
                "{\"event\":\"tick\",\"done\":" + workload.done() + ",\"concurrency\":1}");
        System.out.println("{\"event\":\"start\"}");
        Executors.newSingleThreadScheduledExecutor().scheduleAtFixedRate(tick, 100, 100, TimeUnit.MILLISECONDS);
        read(environment(job.url(), port), job, workload);
    }

    /** With tuning.direct the listener takes native messages; tuning.prefetch counts chunks. */
    private static StreamListenerContainer read(Environment environment, Job job, Workload workload) {
        var container = new StreamListenerContainer(environment);
        container.setQueueNames(job.queue());
        container.setConsumerCustomizer((id, consumer) -> {
            consumer.name(UUID.randomUUID().toString()).offset(OffsetSpecification.first());
            if (job.tuning().prefetch() != null) {
                consumer.flow().strategy(ConsumerFlowStrategy.creditOnChunkArrival(job.tuning().prefetch()));
            }
        });
        container.setupMessageListener(job.tuning().direct() ? new Unconverted(workload) : workload);
        container.start();
        return container;
    }

    private record Unconverted(Workload workload) implements StreamMessageListener {
        @Override
        public void onStreamMessage(Message message, Context context) {
            workload.handle(message.getBodyAsBinary());
        }

        @Override
        public void onMessage(org.springframework.amqp.core.Message message) {
            workload.onMessage(message);
        }
    }

    /** Declares a super stream of three partitions, and sends a JSON item for each of three keys. */
    static void send(String url, int port, String name) throws Exception {
        var connections = new CachingConnectionFactory(URI.create(url));
        var admin = new RabbitAdmin(connections);
        var layout = new SuperStream(name, 3);
        layout.getDeclarablesByType(Exchange.class).forEach(admin::declareExchange);
        layout.getDeclarablesByType(Queue.class).forEach(admin::declareQueue);
        layout.getDeclarablesByType(Binding.class).forEach(admin::declareBinding);
        connections.destroy();

        try (var environment = environment(url, port); var template = new RabbitStreamTemplate(environment, name)) {
            template.setMessageConverter(new JacksonJsonMessageConverter());
            template.setSuperStreamRouting(message -> message.getProperties().getMessageIdAsString());
            for (var key : List.of("hello", "brave", "world")) {
                template.convertAndSend(new Interop.Item(7, key), message -> {
                    var properties = (StreamMessageProperties) message.getMessageProperties();
                    properties.setMessageId(key);
                    properties.setCorrelationId("request 1");
                    properties.setReplyTo("replies");
                    properties.setSubject("lunch");
                    properties.setCreationTime(1_700_000_000_000L);
                    properties.setHeader("tenant", "café");
                    properties.setHeader("count", 7);
                    properties.setHeader("big", 1L << 40);
                    properties.setHeader("weight", 0.25);
                    properties.setHeader("bytes", new byte[] {1, 2});
                    return message;
                }).get();
            }
        }
    }

    private static Environment environment(String url, int port) {
        return Environment.builder().host(URI.create(url).getHost()).port(port).build();
    }
}
