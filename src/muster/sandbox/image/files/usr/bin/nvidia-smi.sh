#!/bin/sh
[ -s /.sandbox/gpus ] || { echo "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver." >&2; exit 9; }
case $* in *-pm*) echo "All done." ;; *) cat /.sandbox/gpus ;; esac
