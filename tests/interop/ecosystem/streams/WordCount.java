import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;

import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.LongDeserializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Produced;

/** Checks Kafka Streams. The argument is the address. */
public final class WordCount {
    private static final String NAME = "streams-" + System.currentTimeMillis();
    private static final String LINES = NAME + "-lines";
    private static final String COUNTS = NAME + "-counts";

    private WordCount() {}

    /** Adds the words that it sends to `due`. */
    private static void produce(Map<String, Object> config, Map<String, Long> due) throws Exception {
        var random = new Random(1);
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            for (int line = 0; line < 200; line++) {
                List<String> words = new ArrayList<>();
                random.ints(10, 0, 50).forEach(n -> words.add("word" + n));
                words.forEach(word -> due.merge(word, 1L, Long::sum));
                producer.send(new ProducerRecord<>(LINES, "line" + line, String.join(" ", words))).get();
            }
        }
    }

    private static KafkaStreams application(String address) {
        var builder = new StreamsBuilder();
        builder.stream(LINES, Consumed.with(Serdes.String(), Serdes.String()))
                .flatMapValues(line -> List.of(line.split(" ")))
                .groupBy((key, word) -> word, Grouped.with(Serdes.String(), Serdes.String()))
                .count()
                .toStream()
                .to(COUNTS, Produced.with(Serdes.String(), Serdes.Long()));
        // Counts come out at a commit, which by default is every 30 seconds.
        var config = Map.of("bootstrap.servers", address, "application.id", NAME, "commit.interval.ms", 500);
        return new KafkaStreams(builder.build(), new StreamsConfig(config));
    }

    public static void main(String[] arguments) {
        try {
            check(arguments[0]);
        } catch (Exception failure) {
            failure.printStackTrace();
            // The clients' threads would keep the process alive.
            System.exit(1);
        }
    }

    private static void check(String address) throws Exception {
        Map<String, Object> config = Map.of("bootstrap.servers", address);
        try (var admin = Admin.create(config)) {
            var topics = List.of(new NewTopic(LINES, 3, (short) 1), new NewTopic(COUNTS, 1, (short) 1));
            admin.createTopics(topics).all().get();
        }
        Map<String, Long> due = new HashMap<>();
        produce(config, due);

        Map<String, Long> counts = new HashMap<>();
        var output = List.of(new TopicPartition(COUNTS, 0));
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new LongDeserializer())) {
            consumer.assign(output);
            consumer.seekToBeginning(output);
            Runnable poll = () -> consumer.poll(Duration.ofMillis(200)).forEach(r -> counts.put(r.key(), r.value()));
            try (var streams = application(address)) {
                streams.start();
                long deadline = System.nanoTime() + Duration.ofSeconds(60).toNanos();
                while (!counts.equals(due) && System.nanoTime() < deadline) {
                    poll.run();
                }
                if (streams.state() != KafkaStreams.State.RUNNING) {
                    throw new IllegalStateException("the application is " + streams.state());
                }
            }
            // Counts that were right only on the way to too many must not pass.
            long end = consumer.endOffsets(output).get(output.get(0));
            while (consumer.position(output.get(0)) < end) {
                poll.run();
            }
        }
        if (!counts.equals(due)) {
            throw new IllegalStateException("the counts are " + counts + ", and should be " + due);
        }
        System.out.println("  the final counts of " + due.size() + " words are right");
    }
}
