import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringSerializer;

/** Has a broker write what `written.rs` expects. The argument is the broker's address. */
public final class Writer {
    private static final long EPOCH = 1_700_000_000_000L;

    private Writer() {}

    private static KafkaProducer<String, String> producer(String address, String name, String value) {
        Map<String, Object> config = new HashMap<>(Map.of("bootstrap.servers", address, name, value));
        return new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
    }

    /** Sends ten records, numbered from `first`. */
    private static void send(KafkaProducer<String, String> producer, int partition, int first) {
        for (int n = first; n < first + 10; n++) {
            String value = n % 10 == 9 ? null : "value-" + n;
            var record = new ProducerRecord<>("written", partition, EPOCH + n, "key-" + n, value);
            record.headers().add("n", Integer.toString(n).getBytes(StandardCharsets.UTF_8));
            producer.send(record);
        }
        producer.flush();
    }

    public static void main(String[] arguments) throws Exception {
        String address = arguments[0];
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", address))) {
            // The timestamps alone then roll a segment every twenty records.
            var settings = Map.of("retention.ms", "-1", "segment.ms", "15");
            admin.createTopics(List.of(new NewTopic("written", 2, (short) 1).configs(settings))).all().get();

            List<String> codecs = List.of("none", "gzip", "snappy", "lz4", "zstd");
            for (int at = 0; at < codecs.size(); at++) {
                try (var producer = producer(address, "compression.type", codecs.get(at))) {
                    send(producer, 0, 10 * at);
                }
            }
            var start = Map.of(new TopicPartition("written", 0), RecordsToDelete.beforeOffset(3));
            admin.deleteRecords(start).all().get();
        }
        try (var producer = producer(address, "transactional.id", "writer")) {
            producer.initTransactions();
            for (int first = 0; first < 30; first += 10) {
                producer.beginTransaction();
                send(producer, 1, first);
                if (first == 10) {
                    producer.abortTransaction();
                } else {
                    producer.commitTransaction();
                }
            }
        }
    }
}
