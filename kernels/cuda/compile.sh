#!/usr/bin/env bash
# Runs nvcc for meson.build: compile.sh SOURCE_ROOT SOURCE FATBIN DEPFILE NVCC OPTION...
#
# The PTX and the report of ptxas stay in NAME.kept beside NAME.fatbin, for tests/gpu/test_compiled.py.
# ccache cannot keep a fatbin. So if FATBIN_CACHE names a folder, the results are kept there, under
# a hash of the compiler's version, the options and every file that it reads.
set -euo pipefail
root=$1 source=$2 fatbin=$3 depfile=$4
shift 4
kept=${fatbin%.fatbin}.kept
rm -rf "$kept"

compile() {
  local status=0
  mkdir "$kept"
  "$@" --fatbin --keep --keep-dir "$kept" --resource-usage -MD -MF "$depfile" -o "$fatbin" "$source" \
    >"$kept/log" 2>&1 || status=$?
  grep -Ev '^ptxas info|bytes stack frame' "$kept/log" >&2 || true
  find "$kept" -type f ! -name '*.ptx' ! -name log -delete
  return "$status"
}

if [[ -z ${FATBIN_CACHE:-} ]]; then
  compile "$@"
  exit
fi

"$@" -M -MT "$fatbin" -MF "$depfile" "$source"
key=$({
  "$1" --version
  echo "${*//"$root"/}"
  sed -e '1s/^[^:]*://' -e 's/\\$//' "$depfile" | xargs cat
} | sha256sum)
entry=$FATBIN_CACHE/${key%% *}.tar
if [[ -f $entry ]]; then
  tar -xmf "$entry" -C "$(dirname "$fatbin")"
else
  compile "$@"
  mkdir -p "$FATBIN_CACHE"
  tar -cf "$entry.$$" -C "$(dirname "$fatbin")" "${fatbin##*/}" "${kept##*/}"
  mv "$entry.$$" "$entry"
fi
