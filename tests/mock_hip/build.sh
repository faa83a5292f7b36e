#!/usr/bin/env bash
# Builds the emulated GPU as DIR/libmock_hip.so, for tests in other languages.
set -euo pipefail
mkdir -p "${1:?usage: tests/mock_hip/build.sh DIR}"
cp "$(dirname "$0")"/*.{h,cpp} "$1"
cd "$1"
g++ -std=c++17 -shared -fPIC -fno-gnu-unique -Wl,-Bsymbolic -D__HIP_PLATFORM_AMD__ \
    -DBUILD_DIR="\"$PWD\"" library.cpp -o libmock_hip.so
