//! An embeddable, partitioned, append-only log whose files are Apache Kafka's.
