#!/bin/sh
# modprobe and rmmod, for a kernel that is a folder.
case $0:$1 in
  *:--dry-run) echo "insmod $3.ko" ;;
  *modprobe:*) mkdir "sys/module/$1" && ln -s ../../../usr/bin/rmmod "sys/module/$1/initstate" ;;
  *) rm -r "sys/module/$1" ;;
esac
