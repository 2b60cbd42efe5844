#!/usr/bin/env bash
# Tests the Swift logic against vectors from Python, and parses the Apple-only code. Needs promptmoge[device] installed.
# With no swift on PATH, it sets up Debian 13's in a chroot under $SWIFT_ROOT, which takes root and 3.4 GB.
# EXPORT may name an export of A or B to test with; otherwise a miniature one is made.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if ! command -v swift >/dev/null; then
  root=${SWIFT_ROOT:-$HOME/.cache/promptmoge/swift}
  if [ ! -e "$root/ready" ]; then
    command -v debootstrap >/dev/null || { apt-get update -qq && apt-get install -y -qq debootstrap; }
    mkdir -p "$root"
    debootstrap --variant=minbase trixie "$root"
    DEBIAN_FRONTEND=noninteractive chroot "$root" apt-get install -y -qq --no-install-recommends \
      swiftlang swiftlang-dev libc6-dev libstdc++-14-dev git
    touch "$root/ready"
  fi
  rmdir "$work"
  work=$(mktemp -d -p "$root/tmp")
fi

in_toolchain() {
  if [ -z "${root:-}" ]; then
    (cd "$work" && sh -c "$1")
  else
    unshare -m chroot "$root" sh -c "mount -t proc proc /proc && cd /tmp/${work##*/} && $1"
  fi
}

cp -R "$repository/Package.swift" "$repository/apple" "$work"
if [ -z "${EXPORT:-}" ]; then
  promptmoge train miniature --out "$work/trained"
  promptmoge compress "$work/trained" --to A --steps 100 --rooms 12 --out "$work/compressed"
  promptmoge convert --format coreml --model "$work/compressed" --sensor 24 32 --out "$work/vectors"
else
  cp -R "$EXPORT" "$work/vectors"
fi
python3 "$repository/apple/vectors.py" write "$work/vectors"
# Swift 6's mode makes an error of any value that crosses threads unsafely. Linux's XCTest cannot run in it.
in_toolchain 'swift build --build-tests --scratch-path strict -Xswiftc -swift-version -Xswiftc 6'
in_toolchain 'VECTORS=$PWD/vectors swift test'
in_toolchain 'for file in apple/Sources/PromptMoGe/*.swift apple/Demo.swiftpm/*.swift apple/Demo.swiftpm/Sources/*.swift
  do sed -e "s/^#if os(iOS)/#if true/" -e "s/^#if canImport(CoreML)/#if true/" "$file" >parsed.swift
  swiftc -parse parsed.swift || { echo "in $file"; exit 1; }; done'
python3 "$repository/apple/vectors.py" verify "$work/vectors"
echo "The Swift checks passed"
