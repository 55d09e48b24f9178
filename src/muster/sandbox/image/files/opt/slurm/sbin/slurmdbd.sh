#!/bin/bash
# The distribution's slurmdbd looks for its file in /etc/slurm.
ln -sf /opt/slurm/etc/slurmdbd.conf /etc/slurm
exec /usr/sbin/slurmdbd "$@"
