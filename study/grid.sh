#!/usr/bin/env bash
# The study on GRID in docs/results.md. Run it again to go on.
#
#     study/grid.sh GRID OUT [JOBS]
#
# GRID holds videos/<sentence>.mp4, and a labels.csv with the columns path, start, end and label.
# grid_split.csv divides the sentences at random. The recipe was chosen on val, and the study is
# scored on test. Twelve seeds is the number for which the sweep predicts intervals of ±1.1 points.
set -euo pipefail
data=$1 out=$2/grid jobs=${3:-2} study=$(dirname "$0")
export OMP_NUM_THREADS=1

mkdir -p "$out"
awk -F, -v OFS=, 'NR == FNR { of["videos/" $1 ".mp4"] = $2; next } { print $0, FNR == 1 ? "split" : of[$1] }' \
  "$study/grid_split.csv" "$data/labels.csv" > "$out/split.csv"

# sweep SWEEP OPTIONS...
sweep() {
  nlnet sweep "$@" --config-dir "$study" --jobs "$jobs" data.workers=0 \
    data=list "data.root=$data" "data.list=$out/split.csv" "run_dir=$out/$1"
}

sweep grid_recipe seed=0 data.score_on=val
for name in grid grid_placement; do
  sweep "$name" 'seed=range(100,112)'
done
