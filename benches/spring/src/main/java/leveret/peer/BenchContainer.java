package leveret.peer;

import com.rabbitmq.client.ConnectionFactory;
import java.io.FileInputStream;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.listener.AbstractMessageListenerContainer;
import org.springframework.amqp.rabbit.listener.DirectMessageListenerContainer;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.core.task.VirtualThreadTaskExecutor;

/** A listener container and its connection, set up as a job asks. */
final class BenchContainer implements AutoCloseable {
    private final CachingConnectionFactory connections;
    private final AbstractMessageListenerContainer container;
    /** Where the direct container's handlers run; null for the simple container. */
    private final ExecutorService dispatchers;

    BenchContainer(Job job, Workload workload) throws Exception {
        var tuning = job.tuning();
        connections = connectionFactory(job);
        if (job.isDirect()) {
            dispatchers = dispatchers(job);
            connections.setExecutor(dispatchers);
            container = direct(job);
        } else {
            dispatchers = null;
            container = simple(job);
        }
        container.setConnectionFactory(connections);
        container.setQueueNames(job.queues().toArray(String[]::new));
        Features.install(job, container, workload);
        if (tuning.prefetch() != null) {
            container.setPrefetchCount(tuning.prefetch());
        }
        if (tuning.recoveryIntervalMs() != null) {
            container.setRecoveryInterval(tuning.recoveryIntervalMs());
        }
        container.afterPropertiesSet();
    }

    void start() {
        container.start();
    }

    int consumers() {
        return container instanceof Direct direct
                ? direct.consumerCount()
                : ((SimpleMessageListenerContainer) container).getActiveConsumerCount();
    }

    @Override
    public void close() {
        container.destroy();
        connections.destroy();
        if (dispatchers != null) {
            dispatchers.shutdown();
        }
    }

    private static CachingConnectionFactory connectionFactory(Job job) throws Exception {
        var client = new ConnectionFactory();
        client.setAutomaticRecoveryEnabled(false); // Spring's default: containers do the recovering.
        client.setRequestedChannelMax(0); // Accept the broker's limit, even above the client's 2047.
        if (job.caFile() != null) {
            client.useSslProtocol(trusting(job.caFile()));
        }
        client.setUri(job.url());

        var connections = new CachingConnectionFactory(client);
        connections.addConnectionListener(connection -> {
            int limit = connection.getDelegate().getChannelMax();
            if (limit != 0 && job.maxConsumers() > limit) {
                System.err.println("channel_max is " + limit + ", too low for " + job.maxConsumers()
                        + " consumers with a channel each: raise it on the broker");
            }
        });
        return connections;
    }

    private static SSLContext trusting(String caFile) throws Exception {
        var store = KeyStore.getInstance(KeyStore.getDefaultType());
        store.load(null);
        try (var pem = new FileInputStream(caFile)) {
            store.setCertificateEntry("ca", CertificateFactory.getInstance("X.509").generateCertificate(pem));
        }
        var trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init(store);
        var context = SSLContext.getInstance("TLS");
        context.init(null, trust.getTrustManagers(), null);
        return context;
    }

    private static SimpleMessageListenerContainer simple(Job job) {
        var tuning = job.tuning();
        var container = new SimpleMessageListenerContainer();
        container.setConcurrentConsumers(job.minConsumers());
        if (job.minConsumers() < job.maxConsumers()) {
            container.setMaxConcurrentConsumers(job.maxConsumers());
        }
        if (tuning.batchSize() != null) {
            container.setBatchSize(tuning.batchSize());
        }
        if (tuning.eager()) {
            container.setStartConsumerMinInterval(1);
            container.setConsecutiveActiveTrigger(1);
        }
        if (job.useVirtualThreads()) {
            container.setTaskExecutor(new VirtualThreadTaskExecutor());
        }
        return container;
    }

    /** The direct container does not scale, so it runs at the top of the range. */
    private static Direct direct(Job job) {
        var tuning = job.tuning();
        var container = new Direct();
        container.setConsumersPerQueue(job.maxConsumers());
        if (tuning.batchSize() != null) {
            container.setMessagesPerAck(tuning.batchSize());
        }
        if (tuning.recoveryIntervalMs() != null) {
            // Once it has started, this paces its restarts, and caps the monitor interval too.
            container.setFailedDeclarationRetryInterval(tuning.recoveryIntervalMs());
        }
        return container;
    }

    /** A thread for every consumer; the client's own pool is sized by the number of cores. */
    private static ExecutorService dispatchers(Job job) throws ReflectiveOperationException {
        if (job.useVirtualThreads()) {
            return (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
        }
        return Executors.newFixedThreadPool(job.maxConsumers() * job.queues().size());
    }

    /** Exposes the consumer count. */
    private static final class Direct extends DirectMessageListenerContainer {
        int consumerCount() {
            return consumers.size();
        }
    }
}
