"""The writer and the reader, with real Terraform as the judge of what text means."""

import json
import random
import unicodedata

from provision.terraform.hcl import Attribute, Block, Expression, Template, render_file
from provision.terraform.hcl_reader import parse
from provision.terraform.labels import Names
from tests.awkward import awkward_text


def test_awkward_text_stays_text(shell):
    generator = random.Random(7)
    maps = [{awkward_text(generator): awkward_text(generator) for _ in range(4)} for _ in range(400)]
    maps = [{unicodedata.normalize("NFC", key): value for key, value in entries.items()} for entries in maps]
    blocks = [Block("output", (f"o{number}",), [Attribute("value", entries)]) for number, entries in enumerate(maps)]
    text = render_file("Test", blocks)
    (shell.folder / "terraform").mkdir()
    (shell.folder / "terraform/main.tf").write_text(text)

    shell.terraform("fmt", "-check", "-diff")
    shell.terraform("apply", "-auto-approve")

    outputs = json.loads(shell.terraform("output", "-json").stdout)
    for number, entries in enumerate(maps):
        assert outputs[f"o{number}"]["value"] == {
            key: unicodedata.normalize("NFC", text) for key, text in entries.items()
        }
    parsed, error = parse(text.encode(), "main.tf")
    assert (error, [block.get("value") for block in parsed]) == (None, maps)


def test_reading_keeps_code_and_text_apart():
    source = '\ufeffa "b" c {\r\n  x = " ${ d.e.id }/keys/$${k} "\r\n'
    source += "  y = [1, true, null, f(1)] # c\r\n  z = { (k) = 1 }\r\n}\r\n"

    (block,), error = parse(source.encode(), "main.tf")

    assert (error, block.labels, block.attributes["y"].line) == (None, ("b", "c"), 3)
    assert block.get("x") == Template((" ", Expression("d.e.id"), "/keys/${k} "))
    assert block.get("y") == [1, True, None, Expression("f(1)")]
    assert isinstance(block.get("z"), Expression)


def test_a_syntax_error_has_a_line():
    assert parse(b"locals {\n  a = 1\n  b = = 2\n}\n", "main.tf")[1] == 3


def test_labels_and_file_names_are_valid_and_unique():
    names = Names(["t.a_b", "identity-a.tf"])

    assert [names.label(name, "t.") for name in ("A-b", "a.b", "9é", "--")] == ["t.a_b_2", "t.a_b_3", "t._9e", "t.this"]
    assert [names.file(name) for name in ("identity-A", "x_override")] == ["identity-a-2.tf", "x-override.tf"]
