#!/usr/bin/env bash
# Test and time sdkt-plugin on this machine's GPU, with no network. See run.sh --help.
exec "${PYTHON:-python3}" "$(dirname "${BASH_SOURCE[0]}")/benchmarks/kit/run.py" "$@"
