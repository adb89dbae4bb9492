- id: fx-plan-validate
  name: fx plan validate
  description: Checks every OpenFL workspace in the repository.
  entry: .ci/pre-commit-hook
  language: script
  # A plan's findings depend on the files around it, so a change to any of them checks it again.
  files: (^|/)(plan|src|save)/
  pass_filenames: false
