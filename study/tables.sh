#!/usr/bin/env bash
# Prints every table behind the study in docs/results.md.
#
#     study/tables.sh OUT
#
# OUT is the folder that grid.sh and run.sh wrote, or the one in results.tar.xz.
set -euo pipefail
cd "$1"
table() { nlnet table --columns seeds,top1,difference "$@"; }

# tables DATA_SET SWEEP PEOPLE, where PEOPLE had no part in choosing the recipe.
tables() {
  rows=$1/$2
  for people in "" "--groups=$3"; do
    table "$1/main" "$rows/c2d" "$rows/embedded_gaussian" $people
    table "$rows" $people
    nlnet table "$1/larger" --columns top1,interval $people
  done
  table "$rows/no_reach" "$rows/embedded_gaussian" --baseline no_reach
  table "$rows/time" "$rows/embedded_gaussian" --baseline time
  table "$rows/i3d" "$rows/embedded_gaussian" --baseline i3d
  table "$rows/time_code" "$rows/position" --baseline time_code
}

nlnet table grid/grid_recipe --columns top1
table grid/grid
table grid/grid/no_reach grid/grid/embedded_gaussian --baseline no_reach
table grid/grid/{embedded_gaussian,gaussian,dot_product,concatenation} --baseline embedded_gaussian
table grid/grid/c2d grid/grid_placement --baseline grid/grid/c2d/seed100
table grid/grid/embedded_gaussian grid/grid_placement --baseline grid/grid/embedded_gaussian/seed100
tables miracl miracl F04,F08,F11,M02,M08
tables utd-mhad utd_mhad s2,s4,s6,s8
if [ -d default ]; then nlnet table default --columns top1,interval,difference; fi
