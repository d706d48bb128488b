"""The tags of a new object that several workloads share."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from provision.model.ids import ResourceId
from provision.model.spec import Target
from provision.model.spec_reader import MAX_TAGS
from provision.reconcile.steps import Tags


def agreed_tags(targets: Iterable[Target]) -> dict[ResourceId, tuple[Tags, list[str]]]:
    """For each identity, vault and key: its tags, and the names of those that it cannot have."""
    wishes = defaultdict(list)
    for target in targets:
        for about in filter(None, (target.identity, target.vault, target.key)):
            wishes[about].append(target.workload.tags)
    return {about: _agree(tag_sets) for about, tag_sets in wishes.items()}


def _agree(tag_sets: list[Mapping[str, str]]) -> tuple[Tags, list[str]]:
    stated = defaultdict(list)
    for tags in tag_sets:
        for name, value in tags.items():
            stated[name.lower()].append((name, value))
    agreed = [pairs for pairs in stated.values() if len({value for _, value in pairs}) == 1]
    if len(agreed) > MAX_TAGS:
        agreed = [pairs for pairs in agreed if len(pairs) == len(tag_sets)]
    return tuple(sorted(map(min, agreed))), sorted(min(pairs)[0] for pairs in stated.values() if pairs not in agreed)
