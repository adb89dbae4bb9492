#!/bin/sh
# Usage: tests/demo.sh FX FOLDER
# Runs the main job on a fresh copy of the example workspace, then through each of fx's pipelines.
set -eu

program=$1
folder=$2

fx() {
    printf '\n$ fx %s\n' "$*"
    "$program" "$@"
}

# The plan names the pipeline; pack runs it forward, and save runs it backward.
through() {
    name=$1 template=$2 settings=$3
    printf '\n# plan/%s.yaml names %s %s\n' "$name" "$template" "$settings"
    sed -e "s|openfl.pipelines.KCPipeline|$template|" -e "s|{n_clusters: 6}|$settings|" \
        plan/plan.yaml >"plan/$name.yaml"
    fx model pack -p "plan/$name.yaml" -i model.safetensors -o "save/$name.pbuf"
    fx model save -p "plan/$name.yaml" -i "save/$name.pbuf" -o "$name.safetensors" --quiet
    if [ "$name" != quantize ]; then
        cmp model.safetensors "$name.safetensors"
        echo "The model came back bit for bit."
    fi
}

rm -rf "$folder"
cp -R "$(dirname "$0")/../plans/templates/example" "$folder"
cd "$folder"

fx model inspect save/best.pbuf
fx model save -i save/best.pbuf -o model.pt
fx model save -i best -o model.safetensors --quiet
fx key generate -o keys/model.key

through none openfl.pipelines.NoCompressionPipeline '{}'
through zstd fx_pipelines.ZstdPipeline '{}'
through encrypted fx_pipelines.EncryptedPipeline '{key_file: keys/model.key}'
through quantize fx_pipelines.QuantizePipeline '{bits: 4}'

printf '\n# A round as its difference from the one before, at one bit a value\n'
fx model save -i last -o next.safetensors --quiet
fx model pack -i next.safetensors --base best -o step.pbuf --pipeline quantize:bits=1
fx model diff next.safetensors step.pbuf --base best --min-snr 3

printf '\nThe workspace is in %s.\n' "$folder"
