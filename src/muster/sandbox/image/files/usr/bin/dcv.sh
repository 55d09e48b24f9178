#!/bin/bash
# Stands in for Amazon DCV, which is not free to fetch: it keeps a list of sessions, and shows no desktop.
set -eu
systemctl is-active --quiet dcvserver || { echo "Could not get the system bus: is the dcvserver service running?" >&2; exit 1; }
case $1 in
  create-session) echo "${*:2}" >"/run/dcv/${*: -1}" ;;
  describe-session) cat "/run/dcv/$2" ;;
  list-sessions) ls /run/dcv ;;
  *) echo "The sandbox's dcv has no '$1'." >&2 && exit 1 ;;
esac
