#!/bin/sh
# Pipelines, subshells, redirections and command substitution, with megabytes of output.
# shellcheck disable=SC2030,SC2031,SC2116 # What these warn of is what the script shows.
set -eu
cd "$(mktemp -d)"

seq 1 500000 | sort -r | tr 0-9 a-j | sha256sum
big=$(seq 1 600000)
echo "${#big} bytes in a variable"
echo "$big" | (
  read -r first
  echo "first: $first"
  tail -n 1
)

x=parent
(
  x=child
  echo "$x"
)
echo "$x"

# Both ends are forked copies of the shell, which take turns.
i=0
while [ $i -lt 20000 ]; do
  echo "line $i of a pipeline between two subshells"
  i=$((i + 1))
done | {
  count=0
  while read -r _; do count=$((count + 1)); done
  echo "$count lines"
}

{
  echo out
  echo error >&2
} >file 2>&1
cat - file <<END
nested: $(echo "$(printf %s "$(echo deep)")er")
END
(exit 7) || echo "status $?"
yes | head -n 1
sleep 30 &
kill $!
wait $! 2>/dev/null || echo "killed: $?"
rm -r "$PWD"
