#!/bin/sh
# The real iptables, if the host's kernel can tell users' packets apart. An instance cannot load the modules for it.
real=/usr/sbin/${0##*/}-nft
works=/run/${0##*/}-works
if [ -e "$works" ] || ! [ -w /run ]; then exec "$real" "$@"; fi
if unshare --net "$real" --append OUTPUT --match owner --uid-owner 0 --jump REJECT 2>/dev/null; then
  : >"$works"
  exec "$real" "$@"
fi
echo "${0##*/}: the host's kernel lacks the owner match, so no rule is set and every user can read instance metadata" >&2
