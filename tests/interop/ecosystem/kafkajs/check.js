// Checks kafkajs. The argument is the address.
const assert = require('node:assert/strict')
const { Kafka, Partitioners, logLevel } = require('kafkajs')

const PARTITIONS = 3
const PER_ROUND = 300
const kafka = new Kafka({ brokers: [process.argv[2]], logLevel: logLevel.WARN })
const topic = `kafkajs-${Date.now()}`
const groupId = `${topic}-group`

async function produce(first) {
  const messages = Array.from({ length: PER_ROUND }, (_, i) => ({
    key: `key-${first + i}`,
    value: `value-${first + i}`,
  }))
  // Naming the default only silences a warning.
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner })
  await producer.connect()
  await producer.send({ topic, messages })
  await producer.disconnect()
  return messages
}

// Has a new member read as many records as are due, commit and leave.
async function expect(due) {
  const consumer = kafka.consumer({ groupId })
  await consumer.connect()
  // So that a lost commit shows as records read twice.
  await consumer.subscribe({ topic, fromBeginning: true })
  const read = []
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => reject(payload.error))
    const eachMessage = async ({ message }) => {
      read.push({ key: `${message.key}`, value: `${message.value}` })
      if (read.length === due.length) resolve()
    }
    consumer.run({ eachMessage }).catch(reject)
  })
  await consumer.disconnect()
  const sorted = (records) => records.map(({ key, value }) => `${key}=${value}`).sort()
  assert.deepEqual(sorted(read), sorted(due))
}

function byPartition(entries) {
  const offsets = []
  for (const { partition, offset } of entries) offsets[partition] = Number(offset)
  return offsets
}

async function main() {
  const admin = kafka.admin()
  await admin.connect()
  assert(await admin.createTopics({ topics: [{ topic, numPartitions: PARTITIONS }] }))
  const committed = async (options) => {
    const [{ partitions }] = await admin.fetchOffsets({ groupId, topics: [topic], ...options })
    return byPartition(partitions)
  }
  const everywhere = (offset) => Array(PARTITIONS).fill(offset)

  const first = await produce(0)
  await expect(first)
  const second = await produce(PER_ROUND)
  await expect(second)
  const ends = byPartition(await admin.fetchTopicOffsets(topic))
  assert.equal(ends.reduce((sum, end) => sum + end), 2 * PER_ROUND)
  assert.deepEqual(await committed(), ends)
  console.log('  a second member resumes after the commit')

  // A reset commits -2 or -1, as ListOffsets spells the two ends. Kafka stores them as they are.
  await admin.resetOffsets({ groupId, topic, earliest: true })
  assert.deepEqual(await committed(), everywhere(-2))
  await expect([...first, ...second])
  console.log('  after a reset to the earliest, a member reads everything again')

  // So that the latest is not what the group had committed anyway.
  await produce(2 * PER_ROUND)
  await admin.resetOffsets({ groupId, topic, earliest: false })
  assert.deepEqual(await committed(), everywhere(-1))
  const latest = byPartition(await admin.fetchTopicOffsets(topic))
  assert.deepEqual(await committed({ resolveOffsets: true }), latest)
  await expect(await produce(3 * PER_ROUND))
  console.log('  after a reset to the latest, a member reads only what is new')
  await admin.disconnect()
}

// Node also exits when nothing is left to settle a promise, and that must not pass.
process.exitCode = 1
main().then(
  () => process.exit(0),
  (error) => {
    console.error(error)
    process.exit(1)
  },
)
