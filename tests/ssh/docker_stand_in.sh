#!/bin/bash
# Stands in for docker and podman: answers questions, and records each call that would do something.
record() { printf '%s\0' "${0##*/}" "$@" >>~/calls; printf '\n\0' >>~/calls; }
case "$1 $*" in
  "inspect "*State.Running*) [ -e ~/container ] && echo true || { echo "Error: No such object" >&2; exit 1; } ;;
  "inspect "*Config.Env*) echo '["PATH=/usr/bin", "HOME=/home/ray"]' ;;
  "inspect "*Config.Image*) echo "\"$(tail -n 2 ~/container | head -n 1)\"" ;;
  "inspect "*Mounts*) echo "[$(sed -n 's|^/tmp/.*:\(.*\)|{"Destination": "\1"}|p' ~/container | paste -sd,)]" ;;
  "image "*) [ -e ~/image ] ;;
  "info "*) echo 'map[nvidia:{nvidia-container-runtime []} runc:{runc []}]' ;;
  "exec "*"printenv HOME") echo /home/ray ;;
  "run "*) record "$@"; printf '%s\n' "$@" >~/container ;;
  "rm "*) record "$@"; rm ~/container ;;
  *) record "$@" ;;
esac
