package leveret.peer;

import com.rabbitmq.client.MessageProperties;
import java.util.List;
import java.util.Objects;
import org.springframework.amqp.core.AcknowledgeMode;
import org.springframework.amqp.core.BatchMessageListener;
import org.springframework.amqp.core.MessageListener;
import org.springframework.amqp.rabbit.listener.AbstractMessageListenerContainer;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.amqp.rabbit.listener.adapter.MessageListenerAdapter;
import org.springframework.amqp.rabbit.listener.adapter.ReplyingMessageListener;
import org.springframework.amqp.rabbit.listener.api.ChannelAwareMessageListener;
import org.springframework.amqp.support.converter.JacksonJsonMessageConverter;
import org.springframework.amqp.support.postprocessor.DelegatingDecompressingPostProcessor;

/** Spring's way to do each feature of a job. */
final class Features {
    /** The same as leveret's default. */
    private static final int BATCH_SIZE = 100;
    private static final byte[] NO_WORK = {};

    private Features() {}

    /** The body of a message in the JSON scenario. */
    record Order(long id, String customer, List<Line> lines) {}

    record Line(String sku, int quantity, double price) {}

    /** Turns the job's feature on, and sets a listener that uses it. */
    static void install(Job job, AbstractMessageListenerContainer container, Workload workload) {
        MessageListener listener = switch (job.feature()) {
            case PLAIN, DIRECT, SIMPLE, TLS -> workload;
            case BATCH -> {
                var simple = (SimpleMessageListenerContainer) container;
                simple.setConsumerBatchEnabled(true);
                simple.setBatchSize(Objects.requireNonNullElse(job.tuning().batchSize(), BATCH_SIZE));
                yield (BatchMessageListener) batch -> batch.forEach(workload::onMessage);
            }
            case TRANSACTED -> {
                container.setChannelTransacted(true);
                yield (ChannelAwareMessageListener) (message, channel) -> {
                    var persistent = MessageProperties.MINIMAL_PERSISTENT_BASIC;
                    channel.basicPublish("", job.outputQueue(), persistent, message.getBody());
                    workload.onMessage(message);
                };
            }
            case REPLY -> new MessageListenerAdapter((ReplyingMessageListener<byte[], byte[]>) body -> {
                workload.handle(body);
                return body;
            });
            case JSON -> {
                var converter = new JacksonJsonMessageConverter();
                yield message -> {
                    // What an annotated listener's parameter does.
                    message.getMessageProperties().setInferredArgumentType(Order.class);
                    Order.class.cast(converter.fromMessage(message));
                    workload.handle(NO_WORK);
                };
            }
            case GZIP -> {
                container.setAfterReceivePostProcessors(new DelegatingDecompressingPostProcessor());
                yield workload;
            }
            case MANUAL_ACK -> {
                container.setAcknowledgeMode(AcknowledgeMode.MANUAL);
                yield (ChannelAwareMessageListener) (message, channel) -> {
                    workload.onMessage(message);
                    channel.basicAck(message.getMessageProperties().getDeliveryTag(), false);
                };
            }
            case NO_ACK -> {
                container.setAcknowledgeMode(AcknowledgeMode.NONE);
                yield workload;
            }
        };
        container.setMessageListener(listener);
    }
}
