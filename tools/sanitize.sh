#!/bin/sh
# Runs the GPU templates' tests under compute-sanitizer. Arguments go to pytest.
# Its Python backtraces are off: they keep tensors alive, which tests of memory report as leaks.
set -eu
export INGLE_TEST_DEVICES=cuda
for check in ${CHECKS:-memcheck racecheck}; do
    compute-sanitizer --tool "$check" --show-backtrace no --error-exitcode 1 \
        "${PYTHON:-python}" -m pytest -q tests/engine/gpu "$@"
done
