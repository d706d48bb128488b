"""The `provision` program."""

import gc
import sys

import click

from provision.cli.bootstrap import bootstrap
from provision.cli.demo import demo
from provision.cli.doctor import doctor
from provision.cli.import_ import import_
from provision.cli.sandbox import sandbox
from provision.cli.verify import verify

COMPLETION = """\b
Shell completion, for your shell's start-up file:
  eval "$(_PROVISION_COMPLETE=bash_source provision)"     (or zsh_source)
  _PROVISION_COMPLETE=fish_source provision | source
"""


@click.group(epilog=COMPLETION, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="provision", prog_name="provision")
def program() -> None:
    """Set up Azure workload identity for AKS, and hand it to Terraform with a plan of imports only.

    New here? `provision demo` shows it on a local stand-in for Azure.
    """


for command in (bootstrap, import_, verify, doctor, demo, sandbox):
    program.add_command(command)


def main() -> None:
    # Loading the SDKs makes many objects and no garbage, so the default threshold only costs time.
    gc.set_threshold(100_000)
    try:
        sys.exit(program.main(prog_name="provision", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        if "--json" in sys.argv:
            from provision.cli.report import Report
            from provision.model.problems import Problem

            report = Report(sys.argv[1], as_json=True)
            report.problems.append(Problem("invalid-input", "command line", error.format_message(), "See --help."))
            report.print_document()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(1)
