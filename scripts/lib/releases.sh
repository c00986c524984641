# shellcheck shell=bash
# PyTorch's releases, each in an environment of its own, and a wheel for them. Source setup.sh first.
# PYTHON names the interpreter, and pip's own variables another index.

releases_python=${PYTHON:-python3}

python_tag() { "$releases_python" -c 'import sys; print(sys.implementation.cache_tag)'; }

# newest_release: prints its version.
newest_release() {
  "$releases_python" -m pip index versions torch 2>/dev/null | sed -n '1s/.*(\(.*\))/\1/p' | grep . ||
    fail "pip's index has no PyTorch for $releases_python"
}

# provide_release VERSION|oldest|newest: sets release_python to a Python that has it, and no Ringlet.
provide_release() {
  local version=$1 folder
  # shellcheck disable=SC2154 # from setup.sh
  case $version in
    oldest) version=$oldest_torch.0 ;;
    newest) version=$(newest_release) ;;
    [0-9]*) ;;
    *) fail "\"$version\" is not a release of PyTorch: give one such as 2.13.0, or oldest or newest" ;;
  esac
  folder=$PWD/build/pytorch/$version-$(python_tag)
  release_python=$folder/bin/python
  [[ -e $folder/complete ]] && return
  say "Installing PyTorch $version (several GB) into $folder"
  "$releases_python" -m venv --clear "$folder"
  "$release_python" -m pip install --quiet --no-compile "torch==$version" scikit-learn pytest \
    expecttest jax
  touch "$folder/complete"
}

# Builds the wheel that `pip wheel` would, for this machine only. Sets plain_wheel to its path, and
# wheel_tools to an environment with the tools for wheels.
build_plain_wheel() {
  local folder werror=false
  folder=$PWD/build/wheel-$(python_tag)
  wheel_tools=$folder-tools
  [[ -e $wheel_tools/bin/pip ]] || "$releases_python" -m venv "$wheel_tools"
  "$wheel_tools/bin/python" -m pip install --quiet 'meson-python>=0.16' 'nanobind>=3.1,<4' patchelf \
    'auditwheel>=6.4' wheel
  # With the Meson and the flags of build/release, nearly every file is in the caches already.
  [[ -x $MESON ]] || MESON=$wheel_tools/bin/meson
  if grep -qs -- ' -Werror ' build/release/build.ninja; then werror=true; fi
  say "Building the wheel in $folder"
  rm -rf "$folder-plain"
  PATH=$wheel_tools/bin:$PATH "$wheel_tools/bin/python" -m pip wheel --quiet --no-deps \
    --no-build-isolation --wheel-dir "$folder-plain" --config-settings=build-dir="$folder" \
    --config-settings=setup-args=-Dwerror=$werror \
    --config-settings=compile-args=-j"${JOBS:-$(nproc)}" .
  # shellcheck disable=SC2034 # for the caller
  plain_wheel=$(echo "$folder-plain"/ringlet-*.whl)
}
