"""`provision bootstrap`: its flags, and the Spec that they make."""

from typing import Any

import click

from provision.cli import options
from provision.cli.report import Report

EXAMPLE = """\b
Example:
  provision bootstrap --cluster civic-aks -g civic --service-account argocd/aks-argocd \\
      --identity argocd --vault civic-argocd --key sops-key --out terraform
"""


@click.command(
    cls=options.PassesArgumentsOn,
    epilog=EXAMPLE,
    short_help="Create or adopt a workload's identity, vault and key, and write Terraform.",
)
@options.cluster_options
@click.option("--service-account", required=True, metavar="NS/NAME", help="The account that the pods run as.")
@click.option("--identity", metavar="NAME|ID", help="Default: the one that the account uses, else NS-NAME.")
@click.option("--credential", metavar="NAME", help="Name for a new federated credential.")
@click.option("--vault", metavar="NAME|ID", help="The Key Vault. Without it there is no vault, key or vault grant.")
@click.option("--key", metavar="NAME", help="The SOPS key. Default: sops-key.")
@click.option("--rbac", is_flag=True, help="A new vault uses roles instead of access policies.")
@click.option("--no-purge-protection", is_flag=True, help="A new vault can be purged once deleted.")
@click.option("--role", "roles", multiple=True, metavar="ROLE@SCOPE", help="A role for the identity. Repeatable.")
@click.option(
    "--operator", "operators", multiple=True, metavar="me|ID", help="Who may encrypt and plan the key. Repeatable."
)
@click.option("--tag", "tags", multiple=True, metavar="NAME=VALUE", help="A tag for new objects. Repeatable.")
@click.option("--rebind", is_flag=True, help="Move an account that is wired to another identity.")
@click.option("--recover", is_flag=True, help="Bring back a soft-deleted vault or key.")
@click.option(
    "--defer-grants", is_flag=True, help="Leave role assignments to an administrator, and print the commands."
)
@click.option("--code-only", is_flag=True, help="Change nothing: write Terraform whose apply completes the chain.")
@options.output_options
@click.option("--subscription", metavar="ID", help=options.DEFAULT_SUBSCRIPTION)
@options.connection_options
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@options.json_option
def bootstrap(
    service_account: str,
    identity: str | None,
    credential: str | None,
    vault: str | None,
    key: str | None,
    rbac: bool,
    no_purge_protection: bool,
    roles: tuple[str, ...],
    operators: tuple[str, ...],
    tags: tuple[str, ...],
    rebind: bool,
    recover: bool,
    defer_grants: bool,
    code_only: bool,
    yes: bool,
    as_json: bool,
    **rest: Any,
) -> None:
    """Create what is missing of the chain from a ServiceAccount to its SOPS key, adopt what exists, and write
    Terraform whose first plan is imports only. Shows its plan and asks first. Never deletes anything."""
    from provision.model import names
    from provision.model.spec import Spec, Workload
    from provision.model.spec_reader import SpecReader

    shared = options.Shared(**rest)
    with Report("bootstrap", as_json=as_json) as report:
        read = SpecReader()
        workload = Workload(
            account=read.account(service_account),
            identity=None if identity is None else read.identity(identity),
            credential=None if credential is None else read.name(names.CREDENTIAL, credential),
            vault=None if vault is None else read.vault(vault),
            key=None if key is None else read.name(names.KEY, key),
            roles=read.roles(roles),
            tags=read.tags(tags),
            rbac=rbac,
            purge_protection=not no_purge_protection,
        )
        spec = Spec(
            cluster=read.name(names.CLUSTER, shared.cluster),
            resource_group=read.name(names.GROUP, shared.resource_group),
            workloads=(workload,),
            operators=read.operators(operators),
            rebind=rebind,
            recover=recover,
            defer_grants=defer_grants,
            code_only=code_only,
        )
        if shared.subscription is not None:
            read.subscription(shared.subscription)
        vault_flags = {
            "--key": key,
            "--rbac": rbac,
            "--no-purge-protection": no_purge_protection,
            "--operator": operators,
        }
        for flag in (flag for flag, given in vault_flags.items() if given and vault is None):
            read.reject(flag, "It is about a vault, and none is named.", "Add --vault NAME.")
        for flag in (flag for flag, given in {"--recover": recover, "--defer-grants": defer_grants}.items() if given):
            if code_only:
                read.reject(flag, "It is about writes to Azure, and --code-only makes none.", "Leave one of them out.")
        read.finish()

        from provision.cli.bootstrap_run import BootstrapRun

        BootstrapRun(report, shared, spec, yes=yes).run()
