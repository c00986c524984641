#!/usr/bin/env bash
# check_symbols.sh LIBRARY        prints its SONAME and exported symbols, to keep at a release
# check_symbols.sh LIBRARY LIST   fails if a line of such a list is no longer true
set -euo pipefail
export LC_ALL=C

# A symbol whose version is no longer the default (@ for @@) still serves compiled programs.
exports() {
  {
    objdump --private-headers "$1" | awk '$1 == "SONAME" { print $1, $2 }'
    nm --dynamic --defined-only --with-symbol-versions "$1" | awk '$2 != "A" { print $3 }'
  } | sed 's/@@/@/' | sort -u
}

if (($# == 1)); then
  exports "$1"
  exit
fi
present=$(exports "$1")
missing=$(comm -13 - "$2" <<<"$present")
if [[ -n $missing ]]; then
  echo "$1 lacks what was released:" >&2
  c++filt <<<"$missing" >&2
  exit 1
fi
