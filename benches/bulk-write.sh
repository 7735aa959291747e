#!/usr/bin/env bash
# Synced 1 KiB appends over 4 partitions against fio's direct sequential write, interleaved.
# Usage: benches/bulk-write.sh [DIR [ROUNDS [SIZE_MIB [LOADGEN_OPTION...]]]]. Needs fio and jq.
set -euo pipefail
cd "$(dirname "$0")/.."
parent=${1:-target} rounds=${2:-5} size_mib=${3:-2048}
shift $(($# < 3 ? $# : 3))

cargo build --quiet --release -p uringlog-loadgen
scratch=$(mktemp -d "$parent/bulk-write.XXXXXX")
trap 'rm -rf "$scratch"' EXIT

# The device may still be discarding what was just removed.
settle() { rm -rf "$scratch/data" && sync && sleep 2; }

for _ in $(seq "$rounds"); do
    settle
    fio --name=bulk --filename="$scratch/data" --size="${size_mib}M" --rw=write --bs=1M \
        --ioengine=io_uring --iodepth=8 --direct=1 --fallocate=native --end_fsync=1 \
        --output-format=json | jq '{fio: .jobs[0].write.bw_bytes}'
    settle
    "${CARGO_TARGET_DIR:-target}/release/uringlog-loadgen" write --dir "$scratch/data" \
        --size "${size_mib}MiB" --partitions 4 --record-size 1KiB --ack synced --json - "$@" |
        jq '{uringlog: .bytes_per_sec, resident: .peak_resident_bytes}'
done | jq --slurp --raw-output '
    def figures(field; unit): map(field // empty | . / unit | round) | sort;
    def median: .[length / 2 | floor];
    def spread: "median \(median), from \(first) to \(last)";
    figures(.fio; 1e6) as $fio | figures(.uringlog; 1e6) as $ours |
    "fio, MB/s:                 \($fio | spread)",
    "uringlog, MB/s of values:  \($ours | spread)",
    "ratio of medians:          \(($ours | median) / ($fio | median) * 100 | round / 100)",
    "peak resident memory, MiB: \(figures(.resident; 1048576) | spread)"'
