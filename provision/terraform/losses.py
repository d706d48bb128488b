"""What the next plan of a root would destroy. Nothing is written to a root that is about to lose a key or a vault."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from provision.model.commands import command
from provision.model.problems import Problem
from provision.terraform.claims import Claims
from provision.terraform.existing.view import PlanView
from provision.terraform.hcl import Attribute, Block, Expression, render_block
from provision.terraform.match import finder_by_import_id
from provision.terraform.resource import KEY, KINDS, VAULT, Resource
from provision.terraform.root import RootModule
from provision.terraform.state import State, Stored
from provision.terraform.verdict import judge

# A group is deleted with whatever is in it.
_HOLDS_SECRETS = (KEY, VAULT, "azurerm_resource_group")


def losses_in_plan(view: PlanView, tried: Collection[str]) -> dict[str, Problem]:
    """`tried` holds the addresses of trial imports, which are not written if they would replace anything."""
    losses = {}
    for verdict in judge(view.run, (), strict=False).resources:
        if verdict.loses_secrets and verdict.action in ("destroy", "replace") and verdict.address not in tried:
            cause = "The next apply would DESTROY it, and nothing that was encrypted with it could be read again."
            next_step = "Do not apply. Correct the code until `provision verify` shows no loss, then run this again."
            losses[verdict.address] = Problem("would-destroy", verdict.address, cause, next_step)
    return losses


def without_prevent_destroy(state: State, root: RootModule) -> list[str]:
    """The keys and vaults of the state that any edit or drift could destroy, which only a plan would show."""

    def is_protected(block: Block) -> bool:
        return any(lifecycle.get("prevent_destroy") is True for lifecycle in block.blocks("lifecycle"))

    held = (address for address, stored in state.instances.items() if stored.type in (KEY, VAULT))
    return [
        address for address in held if address in root.declarations and not is_protected(root.declarations[address])
    ]


def orphans(
    claims: Claims, root: RootModule, resources: Sequence[Resource], written: Collection[str]
) -> Iterator[Problem]:
    """What is in the state and would be in no block, once those with the `written` addresses are added.

    Its code is `would-destroy` for what may hold a key, for one of the run's own objects, and for anything at all in
    a folder that could not be planned without the new files. Any other may be a removal that its team means.
    """
    find = finder_by_import_id(resources)
    kept = {*root.declarations, *root.forgotten, *written}
    for address, stored in claims.state.instances.items() if claims.state else ():
        if address not in kept and address.partition("[")[0] not in kept:
            live = find(stored.type, stored.id) if stored.id else None
            code = "would-destroy" if live or stored.type in _HOLDS_SECRETS or not root.source_files else "stale"
            yield _orphan(code, stored, claims.address_of(live) if live else None, root.declarations)


def _orphan(code: str, stored: Stored, renamed_to: str | None, declarations: Mapping[str, Block]) -> Problem:
    kind = KINDS.get(stored.type, "resource")
    cause = f"The state holds this {kind} and no block declares it, so the next apply would DESTROY it."
    if renamed_to and renamed_to in declarations:
        move = Block(
            "moved", body=[Attribute("from", Expression(stored.address)), Attribute("to", Expression(renamed_to))]
        )
        next_step = f"It seems to have been renamed to {renamed_to}. Add this beside that block:"
        return Problem(
            code, declarations[renamed_to].place, f"{stored.address}: {cause}", next_step, tuple(render_block(move))
        )
    next_step = (
        "Put its block back from git. To leave the object as it is and manage it here no longer, "
        "run in the Terraform folder:"
    )
    return Problem(code, stored.address, cause, next_step, (command("terraform", "state", "rm", stored.address),))
