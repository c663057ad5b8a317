#!/bin/sh
# apt and dpkg, with a repository that has every name at every version. A package is its line of the database.
status=var/lib/dpkg/status
put() { lines=$(grep -v "^$1	" $status; [ -z "$2" ] || cat "$2"); echo "$lines" | sort >$status; }
case $* in *--print-uris*) exit ;; esac
for word; do
  case $0:$word in
    *dpkg-query:*) exec cat $status ;;
    *dpkg-deb:/*) cat ".$word" ;;
    *dpkg:*:all) put "${word%:*}" ;;
    *apt-get:/*) put "$(cut -f1 ".$word")" ".$word" ;;
    *apt-get:Dir::Cache::archives=*) folder=.${word#*=} ;;
    *apt-get:*) [ -z "$folder" ] || echo "$word=1" | awk -F= '{ print $1 "\tall\t" $2 "\tinstalled\t\t" }' >"$folder/$word.deb" ;;
  esac
done
