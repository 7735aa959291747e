#!/usr/bin/env bash
# Times `produce` and `consume` on lines of 100 B, and gives the median of five runs of each.
# It needs GNU time. The argument is the number of lines.
set -euo pipefail
cd "$(dirname "$0")/.."
lines=${1:-5000000}
target=${CARGO_TARGET_DIR:-target}
cargo build --release --quiet --bin uringlog
scratch=$(mktemp -d "$target/commands.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
uringlog=("$target/release/uringlog" --dir "$scratch/data")
seq -f '%099.0f' "$lines" >"$scratch/lines"
sed 's/.*/{"value":"&"}/' "$scratch/lines" >"$scratch/json"

# Takes a name and a command, which prints to the file `out`.
measure() {
    command time -f '%e %M' -a -o "$scratch/$1.times" "${uringlog[@]}" "${@:2}" >"$scratch/out"
}

for _ in 1 2 3 4 5; do
    for format in lines json; do
        rm -rf "$scratch/data" "$scratch/out"
        sync
        measure "produce-$format" produce t "$scratch/$format" --format "$format"
        measure "consume-$format" consume t --format "$format"
        [ "$(wc -l <"$scratch/out")" = "$lines" ]
        [ "$format" = json ] || cmp "$scratch/out" "$scratch/lines"
    done
done
for times in "$scratch"/*.times; do
    sort -n "$times" | awk -v name="$(basename "$times" .times)" -v lines="$lines" \
        'NR == 3 { printf "%s: %.2f million records a second, %d MiB resident\n", name, lines / $1 / 1e6, $2 / 1024 }'
done
