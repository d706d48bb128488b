"""Entra's refusal of a token for one service, to a caller who is signed in to ARM."""

from dataclasses import dataclass, field

from provision.model.problems import Problem
from provision.model.refusal import Refusal


@dataclass
class TokenRefusal(Refusal):
    """Counts as a 401 from the service, and so spoils only what needs that service."""

    problem: Problem = field(kw_only=True)

    @classmethod
    def of(cls, code: str, problem: Problem) -> "TokenRefusal":
        # Those who keep only a refusal's message must still show the cure.
        cure = " ".join([problem.next_step, ", then ".join(f"`{line}`" for line in problem.commands)]).strip()
        return cls("Entra", 401, code, f"{problem.cause} {cure.removesuffix('.')}.", problem=problem)
