# Sourced by the other scripts, from the project's root: puts the installed tools first.
# shellcheck shell=bash
PATH="$PWD/.venv/bin:$PWD/.tools/current/bin:$PWD/.tools/az/only:$PATH"
if [[ -f .tools/current/terraformrc ]]; then
  export TF_CLI_CONFIG_FILE="$PWD/.tools/current/terraformrc"
fi
# Without cached bytecode every start of az or provision compiles it anew, which is most of its time.
unset PYTHONDONTWRITEBYTECODE
