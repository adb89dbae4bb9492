#!/usr/bin/env bash
# The action's one step. action.yml describes the INPUT_ variables.
set -euo pipefail
source_folder=$(cd "$(dirname "$0")/../../.." && pwd)

options=(--recursive)
[ -z "$INPUT_OPENFL" ] || options+=("--openfl=$INPUT_OPENFL")
[ -z "$INPUT_IGNORE" ] || options+=("--ignore=$INPUT_IGNORE")
case $INPUT_STRICT in
true) options+=(--strict) ;;
false) ;;
*)
    echo "::error::the input 'strict' must be true or false"
    exit 2
    ;;
esac
mapfile -t folders < <(grep . <<<"$INPUT_PATH")

if [ -n "$INPUT_TARBALL" ]; then
    unpacked=$(mktemp -d "$RUNNER_TEMP/fx.XXXXXX")
    tar --extract --gzip --strip-components 1 --directory "$unpacked" <"$INPUT_TARBALL"
    fx=$unpacked/bin/fx
else
    "$source_folder/.ci/install-packages" build
    make -s -C "$source_folder" BUILD=build build/fx
    fx=$source_folder/build/fx
fi

if [ -n "$INPUT_SARIF" ]; then
    # The run below gives the verdict, and repeats any message.
    "$fx" plan validate "${options[@]}" --format sarif -- "${folders[@]}" >"$INPUT_SARIF" 2>/dev/null ||
        [ -s "$INPUT_SARIF" ] || rm "$INPUT_SARIF"
fi
exec "$fx" plan validate "${options[@]}" --format github -- "${folders[@]}"
