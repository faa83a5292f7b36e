#!/usr/bin/env bash
# Builds the C library and installs it, with its headers, its CMake and pkg-config files, and the
# `finddb` command, which compiles and times kernels for a host that names it as its worker.
#
#   bindings/c/install.sh PREFIX [OPTION FOR CARGO...]
#
# PROFILE names a cargo profile other than release. The installed tree can be moved.
set -euo pipefail
mkdir -p "${1:?usage: bindings/c/install.sh PREFIX [OPTION FOR CARGO...]}"
prefix=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")"

profile=${PROFILE:-release}
cargo build --locked --profile "$profile" -p finddb-c "$@"
cargo build --locked --profile "$profile" -p finddb --bin finddb "$@"
target=$(cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')
[ "$profile" = dev ] && profile=debug
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

install -Dm644 -t "$prefix/include" ../../include/finddb.{h,hpp}
install -Dm644 -t "$prefix/include/finddb" ../../include/finddb/*.hpp
install -Dm755 -t "$prefix/bin" "$target/$profile/finddb"
install -Dm644 "$target/$profile/libfinddb_c.a" "$prefix/lib/libfinddb.a"
install -Dm755 "$target/$profile/libfinddb_c.so" "$prefix/lib/libfinddb.so.0"
ln -sf libfinddb.so.0 "$prefix/lib/libfinddb.so"
fill() { sed "s/@VERSION@/$version/" "packaging/$1" | install -Dm644 /dev/stdin "$prefix/lib/$2/$1"; }
fill finddb.pc pkgconfig
fill finddb-config.cmake cmake/finddb
fill finddb-config-version.cmake cmake/finddb
