#!/bin/sh
# Stands in for NVIDIA's diagnostics. To rehearse a broken GPU, create /.sandbox/broken-gpu on a node.
systemctl is-active --quiet nvidia-dcgm || { echo "Error: unable to establish a connection to the specified host"; exit 255; }
[ -e /.sandbox/broken-gpu ] && { echo "dcgmi $*: Fail"; exit 226; }
echo "dcgmi $*: Pass"
