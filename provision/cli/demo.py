"""`provision demo`."""

import click


@click.command(epilog="\b\nExample:\n  provision demo")
def demo() -> None:
    """Finish a half-made estate in the sandbox, show the Terraform, let the real engine judge it, and have doctor
    find a fault. Needs no Azure account, sends nothing off this machine, and leaves nothing behind."""
    from provision.cli.demo_story import tell_story

    tell_story()
