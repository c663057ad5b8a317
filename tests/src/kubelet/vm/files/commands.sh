#!/bin/sh
# Runs one command for a test. Its first line of input is the command in base64, and the rest is the command's.
read -r line
errors=/run/commands-$$
cat | sh -c "$(echo "$line" | base64 -d)" 2>"$errors"
status=$?
[ $status = 0 ] || cat "$errors"
rm "$errors"
printf '\nstatus %s' $status
