# shellcheck shell=bash
# What scripts/check-wheel runs in its root. /pytorch is empty, or has PyTorch and what it needs.
set -euo pipefail
export RINGLET_SOCKET_IFNAME=lo RINGLET_CACHE_DIR=/cache

if type -P cc c++ gcc g++ clang++ || ldconfig -p | grep -E 'lib(fmt|sodium|hwloc|pugixml|hwy)'; then
  echo "The root is not minimal: it has the above" >&2
  exit 1
fi
python3 -m venv /venv
PATH=/venv/bin:$PATH
pip install --quiet --no-index --find-links /wheels ringlet numpy
ringlet doctor
ringlet run -n 2 python -c '
import numpy, ringlet
with ringlet.Communicator.from_environment() as comm:
    array = numpy.arange(1_000_000) * (comm.rank + 1)
    comm.all_reduce(array)
assert comm.size == 2 and (array == 3 * numpy.arange(1_000_000)).all()
print(f"rank {comm.rank} has the right sum")'

if [[ -d /pytorch/torch ]]; then
  echo /pytorch >"$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/pytorch.pth"
  ringlet run -n 2 python /train_digits.py --width 256 --json /trained.json
  python -c 'import json; assert json.load(open("/trained.json"))["accuracy"] > 0.85'
fi
