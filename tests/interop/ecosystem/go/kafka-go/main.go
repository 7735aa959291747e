// Checks kafka-go. The argument is the address.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"slices"

	"github.com/segmentio/kafka-go"

	"ecosystem/scenario"
)

var ctx = context.Background()

type client struct{ address string }

func (c client) requests() *kafka.Client {
	return &kafka.Client{Addr: kafka.TCP(c.address)}
}

func (c client) create(topic string, partitions int, settings ...kafka.ConfigEntry) {
	response, err := c.requests().CreateTopics(ctx, &kafka.CreateTopicsRequest{
		Topics: []kafka.TopicConfig{
			{Topic: topic, NumPartitions: partitions, ReplicationFactor: 1, ConfigEntries: settings},
		},
	})
	scenario.Must(err)
	scenario.Must(response.Errors[topic])
}

func (c client) CreateTopic(topic string) {
	c.create(topic, scenario.Partitions)
}

func messagesOf(records []scenario.Record) (messages []kafka.Message) {
	for _, record := range records {
		messages = append(messages, kafka.Message{Key: []byte(record.Key), Value: []byte(record.Value)})
	}
	return messages
}

func recordOf(m kafka.Message) scenario.Record {
	return scenario.Record{Partition: m.Partition, Offset: m.Offset, Key: string(m.Key), Value: string(m.Value)}
}

// By default the writer asks for no acknowledgement, so the records may be stored after this returns.
func (c client) Produce(topic string, records []scenario.Record) {
	writer := kafka.Writer{Addr: kafka.TCP(c.address), Topic: topic}
	scenario.Must(writer.WriteMessages(ctx, messagesOf(records)...))
	scenario.Must(writer.Close())
}

func (c client) Consume(topic, group string, count int) (read []scenario.Record) {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{c.address}, Topic: topic, GroupID: group})
	for range count {
		// This commits each record too.
		message, err := reader.ReadMessage(ctx)
		scenario.Must(err)
		read = append(read, recordOf(message))
	}
	scenario.Must(reader.Close())
	return read
}

// Client.Fetch has its own encoder and decoder, and a later version of the request than Reader's.
func (c client) checkFetch() {
	topic := scenario.Unique("kafka-go-fetch")
	c.create(topic, 1)
	sent := make([]scenario.Record, 300)
	for i := range sent {
		sent[i] = scenario.Record{Offset: int64(i), Key: fmt.Sprint("key-", i), Value: fmt.Sprint("value-", i)}
	}
	c.writeAcknowledged(topic, sent)

	var read []scenario.Record
	for len(read) < len(sent) {
		// There is no default for the limit.
		request := kafka.FetchRequest{Topic: topic, Offset: int64(len(read)), MaxBytes: 1 << 20}
		response, err := c.requests().Fetch(ctx, &request)
		scenario.Must(err)
		scenario.Must(response.Error)
		for {
			record, err := response.Records.ReadRecord()
			if err == io.EOF {
				break
			}
			scenario.Must(err)
			key, err := kafka.ReadAll(record.Key)
			scenario.Must(err)
			value, err := kafka.ReadAll(record.Value)
			scenario.Must(err)
			read = append(read, scenario.Record{Offset: record.Offset, Key: string(key), Value: string(value)})
		}
		if response.HighWatermark != int64(len(sent)) || int64(len(read)) == request.Offset {
			log.Fatalf("%+v gave %+v, and %d records so far", request, response, len(read))
		}
	}
	if !slices.Equal(read, sent) {
		log.Fatalf("Client.Fetch gave %+v", read)
	}
	fmt.Println("  Client.Fetch gives what was written")
}

func (c client) writeAcknowledged(topic string, records []scenario.Record) {
	writer := kafka.Writer{Addr: kafka.TCP(c.address), Topic: topic, RequiredAcks: kafka.RequireAll}
	scenario.Must(writer.WriteMessages(ctx, messagesOf(records)...))
	scenario.Must(writer.Close())
}

func main() {
	c := client{os.Args[1]}
	scenario.Group(c, "kafka-go")
	c.checkFetch()
	c.checkCompacted()
}
