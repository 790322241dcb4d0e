#!/usr/bin/env bash
# The study on MIRACL-VC1 and UTD-MHAD in docs/results.md: about 100 minutes on 2 cores.
# Run it again to go on.
#
#     study/run.sh DATA OUT [JOBS]
#
# DATA has the folders miracl/ and utd-mhad/. Each holds the videos, and a labels.csv whose first
# three columns are the path, the label and the person.
#
# The main comparison is C2D against C2D with one embedded Gaussian block, over seeds 0 to 5, on
# each data set. A gain counts if its 95% interval over people and seeds lies above zero. All other
# rows are exploratory.
set -euo pipefail
data=$1 out=$2 jobs=${3:-2}
export OMP_NUM_THREADS=1

# sweep DATA_SET FOLDS SWEEP SEEDS
sweep() {
  mkdir -p "$out/$1"
  cut -d, -f1-3 "$data/$1/labels.csv" > "$out/$1/people.csv" # without any split: folds replace it
  nlnet sweep "$3" --config-dir "$(dirname "$0")" --jobs "$jobs" "seed=$4" "data.folds=$2" \
    data=list "data.root=$data/$1" "data.list=$out/$1/people.csv" "run_dir=$out/$1/$3"
}

sweep miracl 3 main 3,4,5
sweep utd-mhad 2 main 3,4,5
sweep utd-mhad 2 utd_mhad 0,1,2
sweep miracl 3 miracl 0,1,2
sweep miracl 3 larger 0
sweep utd-mhad 2 larger 0
