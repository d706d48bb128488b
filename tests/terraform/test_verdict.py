"""Plans that the pinned engines do not produce, or that come from elsewhere."""

import pytest

from provision.model.problems import BadInput
from provision.terraform.engine import Diagnostic, PlanRun
from provision.terraform.saved_plan import read_saved_plan
from provision.terraform.verdict import judge

KEY = 'module.a["x.y"].azurerm_key_vault_key.sops[0]'


def plan(*changes, **rest):
    entries = [{"address": address, "mode": "managed", "change": change} for address, change in changes]
    return PlanRun({"resource_changes": entries, **rest}, True)


def update(before, after, **marks):
    return {"actions": ["update"], "before": before, "after": after, **marks}


def test_a_key_in_a_module_is_recognised():
    (verdict,) = judge(plan((KEY, {"actions": ["create", "delete"]})), [], strict=False).resources

    assert (verdict.action, verdict.fails, verdict.loses_secrets) == ("replace", True, True)


def test_the_keys_of_a_sensitive_map_are_hidden_too():
    change = update({"tags": {"canary": "1"}}, {"tags": {"a": "2"}}, after_sensitive={"tags": True})

    verdict = judge(plan((KEY, change)), [], strict=False)

    assert [difference.attribute for difference in verdict.resources[0].differences] == ["tags"]
    assert "canary" not in repr(verdict)


def test_values_of_other_providers_are_never_shown():
    verdict = judge(plan(("helm_release.x", update({"values": ["canary"]}, {"values": []}))), [], strict=False)

    assert verdict.ok
    assert "canary" not in repr(verdict)


def test_a_value_that_only_becomes_sensitive_is_called_that():
    change = update({"name": "canary"}, {"name": "canary"}, after_sensitive={"name": True})

    (difference,) = judge(plan((KEY, change)), [], strict=False).resources[0].differences

    assert (difference.attribute, difference.marking_only, difference.before) == ("name", True, None)


def test_a_sensitive_variable_is_scrubbed_from_errors():
    variables = {
        "variables": {"v": {"value": ["canary"]}},
        "configuration": {"root_module": {"variables": {"v": {"sensitive": True}}}},
    }
    run = PlanRun(variables, False, (Diagnostic("error", "bad name", 'got "canary"'),))

    assert judge(run, [], strict=False).diagnostics[0].detail == 'got "(sensitive)"'


@pytest.mark.parametrize(
    ("target", "ignored"),
    [('a.b["one"]', False), ('a.b[ "one" ]', False), ('a.b["two"]', True), ("a.b", True), ("a.b[each.key]", False)],
)
def test_ignored_imports(target, ignored):
    verdict = judge(plan(('a.b["one"]', {"actions": ["no-op"]})), [target], strict=False)

    assert verdict.ok is not ignored


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not one JSON document"),
        (b'{"@level": "info"}\n{"@level": "info"}', "not one JSON document"),
        (b'{"format_version": "1.0", "values": {}}', "not a plan"),
        (b'{"format_version": "2.0", "planned_values": {}}', "only 1.x"),
        (b'{"format_version": "1.2", "planned_values": {}, "resource_changes": [{}]}', "incomplete"),
        (b"\x80\x81\x82\x83", "neither a saved plan nor JSON"),
    ],
)
def test_what_is_not_a_plan(tmp_path, content, cause):
    (tmp_path / "plan").write_bytes(content)

    with pytest.raises(BadInput, match=cause):
        read_saved_plan(tmp_path / "plan", engine=None)
