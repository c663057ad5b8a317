#!/bin/sh
# grubby and GRUB's own programs, for one entry whose arguments are kept sorted.
entry=boot/loader/entries/a.conf
args=$(sed -n 's/^options //p' $entry)
case $1:$2 in
  --target=*) exit ;;
  --info=*) printf 'args="%s"\nid="a"\n' "$args"; exit ;;
  *:set) echo "$3" >".$1"; exit ;;
  *:unset) : >".$1"; exit ;;
  *:--remove-args=*) gone=${2#*=} new= ;;
  *:--args=*) gone=$(echo "${2#*=}" | sed 's/=[^ ]*//g') new=${2#*=} ;;
esac
args=$(echo "$args" | xargs -n1 | grep -vxE "($(echo "$gone" | tr ' ' '|'))(=.*)?")
printf 'linux /vmlinuz\noptions %s\n' "$(echo "$args $new" | xargs -n1 | sort | xargs)" >$entry
