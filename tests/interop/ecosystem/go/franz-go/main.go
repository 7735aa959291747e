// Checks franz-go. The argument is the address.
package main

import (
	"context"
	"os"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"ecosystem/scenario"
)

var ctx = context.Background()

type client struct{ address string }

func (c client) connect(options ...kgo.Opt) *kgo.Client {
	connected, err := kgo.NewClient(append(options, kgo.SeedBrokers(c.address))...)
	scenario.Must(err)
	return connected
}

func (c client) CreateTopic(topic string) {
	admin := kadm.NewClient(c.connect())
	defer admin.Close()
	_, err := admin.CreateTopic(ctx, scenario.Partitions, -1, nil, topic)
	scenario.Must(err)
}

func (c client) Produce(topic string, records []scenario.Record) {
	producer := c.connect(kgo.DefaultProduceTopic(topic))
	defer producer.Close()
	var messages []*kgo.Record
	for _, record := range records {
		messages = append(messages, kgo.KeyStringRecord(record.Key, record.Value))
	}
	scenario.Must(producer.ProduceSync(ctx, messages...).FirstErr())
}

func (c client) Consume(topic, group string, count int) (read []scenario.Record) {
	consumer := c.connect(kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic))
	defer consumer.Close()
	for len(read) < count {
		fetches := consumer.PollFetches(ctx)
		scenario.Must(fetches.Err())
		for _, record := range fetches.Records() {
			read = append(read, scenario.Record{
				Partition: int(record.Partition),
				Offset:    record.Offset,
				Key:       string(record.Key),
				Value:     string(record.Value),
			})
		}
	}
	scenario.Must(consumer.CommitUncommittedOffsets(ctx))
	return read
}

func main() {
	scenario.Group(client{os.Args[1]}, "franz-go")
}
