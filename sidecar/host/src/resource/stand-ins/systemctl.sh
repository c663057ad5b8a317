#!/bin/sh
# Whether a unit runs or is masked is a link in /units.
for unit; do :; done
wanted=etc/systemd/system/a.wants/$unit
is() { [ -L "units/$unit.$1" ]; }
case $1 in
  show) if is running; then echo ActiveState=active; else echo ActiveState=inactive; fi ;;
  is-enabled) if is masked; then echo masked; elif [ -L "$wanted" ]; then echo enabled; else echo disabled; fi ;;
  start) ! is masked && ln -s . "units/$unit.running" ;;
  enable) ! is masked && ln -s . "$wanted" ;;
  mask) ln -s . "units/$unit.masked" ;;
  stop) rm "units/$unit.running" ;;
  disable) rm "$wanted" ;;
  unmask) rm "units/$unit.masked" ;;
esac
