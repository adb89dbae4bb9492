name: Validate OpenFL plans
description: Checks every OpenFL workspace in a repository with fx, and annotates what it finds.

inputs:
  path:
    description: The folders to search for workspaces, one on each line.
    default: "."
  openfl:
    description: The release of OpenFL, such as "1.7". Without it each plan gets its best fit.
    default: ""
  strict:
    description: Whether a warning fails the step too.
    default: "false"
  ignore:
    description: The rules to silence, separated by commas.
    default: ""
  sarif:
    description: A file to write the findings to as SARIF, besides annotating them.
    default: ""
  tarball:
    description: The file that 'make portable' made. Without it the action builds fx.
    default: ""

runs:
  using: composite
  steps:
    # The inputs travel in the environment, so that the shell never reads them as code.
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/run.sh"'
      env:
        INPUT_PATH: ${{ inputs.path }}
        INPUT_OPENFL: ${{ inputs.openfl }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_IGNORE: ${{ inputs.ignore }}
        INPUT_SARIF: ${{ inputs.sarif }}
        INPUT_TARBALL: ${{ inputs.tarball }}
