package main

import (
	"fmt"
	"log"
	"math/rand"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"ecosystem/scenario"
)

const (
	segmentBytes = 1 << 20
	valueBytes   = 1000
	written      = 6000
	keys         = 10
)

func (c client) compact(topic string) {
	response, err := c.requests().IncrementalAlterConfigs(ctx, &kafka.IncrementalAlterConfigsRequest{
		Resources: []kafka.IncrementalAlterConfigsRequestResource{{
			ResourceType: kafka.ResourceTypeTopic,
			ResourceName: topic,
			Configs:      []kafka.IncrementalAlterConfigsRequestConfig{{Name: "cleanup.policy", Value: "compact"}},
		}},
	})
	scenario.Must(err)
	scenario.Must(response.Resources[0].Error)
}

// The offsets that are left, by another library than the one being checked.
func (c client) survivors(topic string) (offsets []int64) {
	consumer, err := kgo.NewClient(kgo.SeedBrokers(c.address), kgo.ConsumeTopics(topic))
	scenario.Must(err)
	defer consumer.Close()
	for !slices.Contains(offsets, written-1) {
		fetches := consumer.PollFetches(ctx)
		scenario.Must(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) { offsets = append(offsets, record.Offset) })
	}
	return offsets
}

// Reader panics if it is served a run of empty batches.
func (c client) checkCompacted() {
	topic := scenario.Unique("kafka-go-compacted")
	c.create(topic, 1, kafka.ConfigEntry{ConfigName: "segment.bytes", ConfigValue: fmt.Sprint(segmentBytes)})

	random, value := rand.New(rand.NewSource(1)), make([]byte, valueBytes)
	sent := make([]scenario.Record, written)
	latest := map[string]int64{}
	for i := range sent {
		key := i % keys
		// One key stops halfway, which leaves a record with a gap on either side.
		if key == 0 && i > written/2 {
			key = 1
		}
		random.Read(value)
		sent[i] = scenario.Record{Offset: int64(i), Key: fmt.Sprint("key-", key), Value: string(value)}
		latest[sent[i].Key] = int64(i)
	}
	c.writeAcknowledged(topic, sent)
	// Only now, so that one pass leaves an empty batch for each segment. Later passes would merge them.
	c.compact(topic)

	// The last segment is never compacted.
	const most = segmentBytes/valueBytes + keys
	for deadline := time.Now().Add(30 * time.Second); len(c.survivors(topic)) > most; {
		if time.Now().After(deadline) {
			log.Fatalf("%s was not compacted", topic)
		}
		time.Sleep(200 * time.Millisecond)
	}

	// Not closed, because that would wait ten seconds for its last fetch.
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{c.address}, Topic: topic})
	read := map[int64]bool{}
	for last := int64(-1); last < written-1; {
		message, err := reader.ReadMessage(ctx)
		scenario.Must(err)
		if message.Offset <= last || recordOf(message) != sent[message.Offset] {
			log.Fatalf("a wrong record at offset %d, after %d", message.Offset, last)
		}
		last = message.Offset
		read[last] = true
	}
	due := c.survivors(topic)
	for _, offset := range latest {
		due = append(due, offset)
	}
	for _, offset := range due {
		if !read[offset] {
			log.Fatalf("Reader did not give offset %d", offset)
		}
	}
	fmt.Printf("  Reader gives the %d records that compaction left of %d\n", len(read), written)
}
