// Package scenario has the check that every Go client goes through.
package scenario

import (
	"fmt"
	"log"
	"slices"
	"time"
)

// Partitions is how many a Client gives a topic.
const Partitions = 3

const perRound = 300

// Record is what was read, in no client's own terms.
type Record struct {
	Partition  int
	Offset     int64
	Key, Value string
}

// Client adapts a library. Its methods end the program if they fail.
type Client interface {
	CreateTopic(topic string)
	// Produce sends the keys and values, and leaves the partitions to the library.
	Produce(topic string, records []Record)
	// Consume joins as a new member, reads count records, commits and leaves. Where there is no
	// commit it starts from the beginning, so that a lost one shows as records read twice.
	Consume(topic, group string, count int) []Record
}

// Must ends the program on an error, and names the caller's line.
func Must(err error) {
	if err != nil {
		log.SetFlags(log.Lshortfile)
		_ = log.Output(2, err.Error())
		log.Fatal("failed")
	}
}

// Unique gives a name that no earlier client has used on this endpoint.
func Unique(prefix string) string {
	return fmt.Sprintf("%s-%d", prefix, time.Now().UnixNano())
}

// Group has two members in turn each read what was produced since the last commit.
func Group(client Client, name string) {
	topic, group := Unique(name), Unique(name+"-group")
	client.CreateTopic(topic)
	var next [Partitions]int64
	for member := range 2 {
		sent := make([]Record, perRound)
		for i := range sent {
			n := member*perRound + i
			sent[i] = Record{Key: fmt.Sprint("key-", n), Value: fmt.Sprint("value-", n)}
		}
		client.Produce(topic, sent)

		var read []Record
		for _, record := range client.Consume(topic, group, perRound) {
			if due := next[record.Partition]; record.Offset != due {
				log.Fatalf("member %d read %+v where offset %d was due", member, record, due)
			}
			next[record.Partition]++
			read = append(read, Record{Key: record.Key, Value: record.Value})
		}
		missing := slices.IndexFunc(sent, func(r Record) bool { return !slices.Contains(read, r) })
		if missing >= 0 {
			log.Fatalf("member %d did not read %+v", member, sent[missing])
		}
		if len(read) != len(sent) {
			log.Fatalf("member %d read %d records of %d", member, len(read), len(sent))
		}
	}
	if slices.Contains(next[:], 0) {
		log.Fatalf("a partition was not used: they end at %v", next)
	}
	fmt.Println("  a second member resumes after the commit")
}
