"""The text of `provision --help`."""

COMMANDS = {
    "bootstrap": "Create or adopt the chain from account to key; write Terraform.",
    "import": "Write Terraform for the workload identities of a cluster.",
    "verify": "Run a real plan and check that it holds imports only.",
    "doctor": "Name the broken link between a pod and its key.",
    "demo": "See it work on a local stand-in for Azure.",
    "sandbox": "Run a command, or a shell, against that stand-in.",
}
_LISTING = "\n".join(f"  {name:11}{summary}" for name, summary in COMMANDS.items())

OVERVIEW = f"""\
Usage: provision [--version] COMMAND [ARGS]...

  Set up Azure workload identity for AKS, and hand it to Terraform with a plan
  of imports only. `provision COMMAND --help` lists a command's flags.

Commands:
{_LISTING}

Examples:
  provision demo
  provision doctor --cluster civic-aks -g civic

Shell completion, for your shell's start-up file:
  eval "$(_PROVISION_COMPLETE=bash_source provision)"    # or zsh_source
  _PROVISION_COMPLETE=fish_source provision | source"""
