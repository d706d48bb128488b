"""Turns what a user typed into the parts of a Spec, and keeps every mistake so that all are told at once."""

from collections.abc import Iterable

from provision.model import ids, names
from provision.model.ids import AccountName, ResourceId, is_guid
from provision.model.objects import OPERATOR_TAG
from provision.model.problems import BadInput, Problem
from provision.model.spec import ME, RoleRequest

# Vaults and keys take 15 tags, and a new vault needs one for its operator.
MAX_TAGS = 14
MAX_TAG_VALUE = 256


class SpecReader:
    def __init__(self) -> None:
        self._problems: list[Problem] = []

    def finish(self) -> None:
        if self._problems:
            raise BadInput(*self._problems)

    def reject(self, subject: str, cause: str, next_step: str) -> None:
        self._problems.append(Problem("invalid-input", subject, cause, next_step))

    def name(self, rule: names.NameRule, text: str) -> str:
        if not rule.accepts(text):
            self.reject(f"{rule.kind} {text!r}", "This is not a valid name.", f"Use {rule.wording}.")
        return text

    def subscription(self, text: str) -> str:
        if not is_guid(text):
            self.reject(f"subscription {text!r}", "This is not a subscription ID.", "`az account list` shows the IDs.")
        return text.lower()

    def account(self, text: str) -> AccountName:
        namespace, slash, name = text.partition("/")
        if not slash:
            self.reject(f"service account {text!r}", "The namespace is missing.", "Write it as NAMESPACE/NAME.")
            return AccountName("", text)
        return AccountName(self.name(names.NAMESPACE, namespace), self.name(names.ACCOUNT, name))

    def group(self, text: str) -> str | ResourceId:
        if "/" not in text:
            return self.name(names.GROUP, text)
        group = _parse_id(text)
        if group is None or not group.group or group != group.group_id:
            cause = "This is neither a name nor the ID of a resource group."
            self.reject(f"resource group {text!r}", cause, "Give its name, or /subscriptions/ID/resourceGroups/GROUP.")
        return group or text

    def identity(self, text: str) -> str | ResourceId:
        return self._name_or_id(names.IDENTITY, ids.IDENTITY, text)

    def vault(self, text: str) -> str | ResourceId:
        return self._name_or_id(names.VAULT, ids.VAULT, text)

    def roles(self, texts: Iterable[str]) -> tuple[RoleRequest, ...]:
        requests = []
        for text in texts:
            role, _, scope_text = text.rpartition("@")
            scope = _parse_id(scope_text.strip())
            if role.strip() and scope:
                is_definition_id = "/roledefinitions/" in role.lower()
                requests.append(RoleRequest((role.rsplit("/", 1)[-1] if is_definition_id else role).strip(), scope))
            else:
                self.reject(
                    f"role {text!r}",
                    "This is not a role followed by @ and the resource ID of its scope.",
                    "Write it like 'Reader@/subscriptions/ID/resourceGroups/GROUP'.",
                )
        return tuple(dict.fromkeys(requests))

    def operators(self, texts: Iterable[str]) -> tuple[str, ...]:
        operators = tuple(dict.fromkeys(text.lower() for text in texts))
        for operator in operators:
            if operator != ME and not is_guid(operator):
                self.reject(
                    f"operator {operator!r}",
                    "An operator is `me` or an Entra object ID.",
                    "For an application, `az ad sp show --id CLIENT_ID --query id` prints it.",
                )
        return operators

    def tags(self, texts: Iterable[str]) -> dict[str, str]:
        tags: dict[str, str] = {}
        for text in texts:
            name, equals, value = text.partition("=")
            subject = f"tag {name!r}"
            if not equals:
                self.reject(subject, "It has no value.", "Write it as NAME=VALUE.")
            elif name.lower() == OPERATOR_TAG:
                self.reject(subject, "This tag records who created a vault.", "Choose another name.")
            elif name.lower() in map(str.lower, tags):
                self.reject(subject, "It is given twice; Azure ignores the case of tag names.", "Give it once.")
            elif len(value) > MAX_TAG_VALUE:
                self.reject(subject, f"Its value has {len(value)} characters.", f"Use at most {MAX_TAG_VALUE}.")
            else:
                tags[self.name(names.TAG, name)] = value
        if len(tags) > MAX_TAGS:
            self.reject("tags", f"There are {len(tags)}, more than a vault takes.", f"Use at most {MAX_TAGS}.")
        return tags

    def _name_or_id(self, rule: names.NameRule, resource_type: str, text: str) -> str | ResourceId:
        if "/" not in text:
            return self.name(rule, text)
        resource_id = _parse_id(text)
        if resource_id is None or not resource_id.is_a(resource_type):
            self.reject(
                f"{rule.kind} {text!r}",
                f"This is neither a name nor the resource ID of a {resource_type}.",
                f"Give its name, or /subscriptions/ID/resourceGroups/GROUP/providers/{resource_type}/NAME.",
            )
            return text
        self.name(rule, resource_id.name)
        return resource_id


def _parse_id(text: str) -> ResourceId | None:
    try:
        resource_id = ResourceId.parse(text)
    except ValueError:
        return None
    # The ID becomes part of a URL.
    plain = not any(mark in text for mark in "?#%\\") and not {".", ".."} & set(resource_id.segments)
    valid_subscription = not resource_id.subscription or is_guid(resource_id.subscription)
    valid_group = not resource_id.group or names.GROUP.accepts(resource_id.group)
    return resource_id if resource_id.segments and plain and valid_subscription and valid_group else None
