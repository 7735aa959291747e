// Checks sarama. The arguments are the address and, optionally, the Kafka version to assume.
package main

import (
	"context"
	"log"
	"os"
	"sync"

	"github.com/IBM/sarama"

	"ecosystem/scenario"
)

type client struct {
	brokers []string
	config  *sarama.Config
}

func (c client) CreateTopic(topic string) {
	admin, err := sarama.NewClusterAdmin(c.brokers, c.config)
	scenario.Must(err)
	detail := sarama.TopicDetail{NumPartitions: scenario.Partitions, ReplicationFactor: 1}
	scenario.Must(admin.CreateTopic(topic, &detail, false))
	scenario.Must(admin.Close())
}

func (c client) Produce(topic string, records []scenario.Record) {
	producer, err := sarama.NewSyncProducer(c.brokers, c.config)
	scenario.Must(err)
	var messages []*sarama.ProducerMessage
	for _, record := range records {
		key, value := sarama.StringEncoder(record.Key), sarama.StringEncoder(record.Value)
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: key, Value: value})
	}
	scenario.Must(producer.SendMessages(messages))
	scenario.Must(producer.Close())
}

type member struct {
	count int
	leave context.CancelFunc

	mutex sync.Mutex
	read  []scenario.Record
}

func (*member) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*member) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m *member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		m.mutex.Lock()
		m.read = append(m.read, scenario.Record{
			Partition: int(message.Partition),
			Offset:    message.Offset,
			Key:       string(message.Key),
			Value:     string(message.Value),
		})
		if len(m.read) == m.count {
			m.leave()
		}
		m.mutex.Unlock()
	}
	return nil
}

func (c client) Consume(topic, group string, count int) []scenario.Record {
	consumer, err := sarama.NewConsumerGroup(c.brokers, group, c.config)
	scenario.Must(err)
	go func() {
		for err := range consumer.Errors() {
			log.Fatal(err)
		}
	}()
	ctx, leave := context.WithCancel(context.Background())
	defer leave()
	handler := member{count: count, leave: leave}
	// What was marked is committed as the session ends.
	scenario.Must(consumer.Consume(ctx, []string{topic}, &handler))
	scenario.Must(consumer.Close())
	return handler.read
}

func main() {
	config := sarama.NewConfig()
	if len(os.Args) > 2 {
		var err error
		config.Version, err = sarama.ParseKafkaVersion(os.Args[2])
		scenario.Must(err)
	}
	// SyncProducer demands the first. Without the second, errors are only logged, to nowhere.
	config.Producer.Return.Successes = true
	config.Consumer.Return.Errors = true
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	scenario.Group(client{os.Args[1:2], config}, "sarama")
}
