package leveret.peer;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.springframework.amqp.rabbit.retry.RepublishMessageRecoverer.X_EXCEPTION_MESSAGE;
import static org.springframework.amqp.rabbit.retry.RepublishMessageRecoverer.X_ORIGINAL_EXCHANGE;
import static org.springframework.amqp.rabbit.retry.RepublishMessageRecoverer.X_ORIGINAL_ROUTING_KEY;

import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintStream;
import java.net.URI;
import java.util.concurrent.Executors;
import org.springframework.amqp.core.MessagePostProcessor;
import org.springframework.amqp.rabbit.batch.SimpleBatchingStrategy;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.connection.ConnectionFactory;
import org.springframework.amqp.rabbit.core.BatchingRabbitTemplate;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.amqp.support.converter.JacksonJsonMessageConverter;
import org.springframework.amqp.support.postprocessor.DeflaterPostProcessor;
import org.springframework.amqp.support.postprocessor.GZipPostProcessor;
import org.springframework.amqp.support.postprocessor.ZipPostProcessor;
import org.springframework.core.ParameterizedTypeReference;
import org.springframework.scheduling.concurrent.ConcurrentTaskScheduler;

/** The Spring side of leveret's interop tests: an ordinary producer, requester and listener. */
final class Interop {
    /** Spring's own timeouts are too short for a loaded machine. */
    private static final long PATIENCE_MS = 60_000;
    private static final PrintStream OUT = new PrintStream(System.out, true, UTF_8);

    private Interop() {}

    record Item(int number, String note) {}

    static void run(String subcommand, String url, String queue) throws IOException {
        var connections = new CachingConnectionFactory(URI.create(url));
        try {
            switch (subcommand) {
                case "send" -> send(connections, queue);
                case "request" -> request(connections, queue);
                case "listen" -> listen(connections, queue);
                default -> throw new IllegalArgumentException("there is no subcommand " + subcommand);
            }
        } finally {
            connections.destroy();
        }
    }

    /** Sends three JSON items in each format. Their note names the format. */
    private static void send(ConnectionFactory connections, String queue) {
        sendItems(new RabbitTemplate(connections), queue, "plain");
        sendItems(batching(connections), queue, "batch");
        sendItems(batching(connections, new GZipPostProcessor()), queue, "gzip");
        sendItems(batching(connections, new DeflaterPostProcessor()), queue, "deflate");
        sendItems(batching(connections, new ZipPostProcessor()), queue, "zip");
    }

    private static RabbitTemplate batching(ConnectionFactory connections, MessagePostProcessor... steps) {
        var strategy = new SimpleBatchingStrategy(3, Integer.MAX_VALUE, PATIENCE_MS);
        var scheduler = new ConcurrentTaskScheduler(Executors.newSingleThreadScheduledExecutor());
        var template = new BatchingRabbitTemplate(connections, strategy, scheduler);
        template.setBeforePublishPostProcessors(steps);
        return template;
    }

    private static void sendItems(RabbitTemplate template, String queue, String format) {
        template.setMessageConverter(new JacksonJsonMessageConverter());
        template.setChannelTransacted(true); // So that each has arrived before the next is sent.
        for (int number = 0; number < 3; number++) {
            template.convertAndSend(queue, new Item(number, format + " ü"));
        }
    }

    /** Asks in text and in JSON, by direct reply-to and then by a temporary queue. Prints each reply. */
    private static void request(ConnectionFactory connections, String queue) {
        for (boolean temporaryQueue : new boolean[] {false, true}) {
            var template = new RabbitTemplate(connections);
            template.setReplyTimeout(PATIENCE_MS);
            template.setUseTemporaryReplyQueues(temporaryQueue);
            OUT.println((String) template.convertSendAndReceive(queue, "ü"));
            template.setMessageConverter(new JacksonJsonMessageConverter());
            var type = new ParameterizedTypeReference<Item>() {};
            OUT.println(template.convertSendAndReceiveAsType(queue, new Item(1, "ü"), type));
            template.stop();
        }
    }

    /** Prints each body and its failure headers, separated by tabs, until stdin closes. */
    private static void listen(ConnectionFactory connections, String queue) throws IOException {
        var container = new SimpleMessageListenerContainer(connections);
        container.setQueueNames(queue);
        container.setShutdownTimeout(PATIENCE_MS);
        container.setMessageListener(message -> {
            var properties = message.getMessageProperties();
            OUT.println(String.join("\t",
                    new String(message.getBody(), UTF_8),
                    properties.<String>getHeader(X_ORIGINAL_EXCHANGE),
                    properties.<String>getHeader(X_ORIGINAL_ROUTING_KEY),
                    properties.<String>getHeader(X_EXCEPTION_MESSAGE)));
        });
        container.afterPropertiesSet();
        container.start();
        System.in.transferTo(OutputStream.nullOutputStream());
        container.stop();
    }
}
