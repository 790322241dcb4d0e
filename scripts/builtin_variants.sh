#!/usr/bin/env bash
# The baseline and the four pairwise functions on the built-in task, with five seeds each.
# Further arguments are options for every job, such as run_dir=runs/variants.
set -euo pipefail

nlnet train -m \
  model.nl=none,gaussian,embedded_gaussian,dot_product,concatenation \
  seed=0,1,2,3,4 \
  "$@"
