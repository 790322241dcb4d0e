#!/usr/bin/env bash
# The paper's Tables 2a to 2d on a folder of videos for each class, with three seeds.
# The network is a C2D ResNet-18 unless you set `model`.
# Jobs spread over this machine's GPUs. Run it again after an interruption.
#
#   scripts/ablations.sh videos/ [key=value ...]
set -uo pipefail
root=${1:?Give the folder of videos.}
trap 'exit 130' INT # or Ctrl-C would only skip to the next sweep

status=0
for sweep in variants stages blocks extents; do
  nlnet sweep "$sweep" model=c2d_r18 data=folder data.root="$root" "${@:2}" || status=1
done
exit "$status"
