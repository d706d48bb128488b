"""Example paths for a `path_regex`, by which rules are compared before any file exists.

Each example is checked with the real engine, so a misread pattern gives too few and never a wrong one.
"""

import random
import re
import string
from functools import lru_cache

from provision.gitops.sops.patterns import PatternSet, matches, why_bad_regex

# How Secret manifests are named, the most usual first.
SECRET_PATHS = tuple(
    f"{stem}.{extension}"
    for extension in ("yaml", "yml")
    for stem in (
        *("secret", "secrets", "secret.enc", "secret.sops", "secrets.enc", "secrets.sops", "secret.encrypted"),
        *("x.secret", "x-secret", "x.secrets", "secrets/x.enc", "secrets/x"),
    )
)
_LIMIT = 48
_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*+\]|\(\?[imsU-]*\)|\((?:\?(?:P?<\w+>|[imsU-]*:))?"
    r"|(?:[*+?]|\{\d+(?:,\d*)?\})\??|\\[pPx]\{[^}]*\}|\\[pP].|\\x..|\\.|.",
    re.DOTALL,
)
_REPEAT = re.compile(r"[*+?]|\{\d")
_EMPTY = re.compile(r"[$^]|\\[AzbB]|\(\?[imsU-]*\)")
_ALPHABET = "x" + string.ascii_letters + string.digits + "-_./ " + string.punctuation
_NAMES = ("x", "secret.yaml", "secret.enc.yaml", "secret.sops.yaml", "x.yaml", "x.yml")
_FILLERS = (*_NAMES, "x/x", "secret", "secret.enc", "secret.sops")
_ENDINGS = ("", ".yaml", *_NAMES, *(f"/{name}" for name in _NAMES))
_OTHER_KIND = re.compile(r"\.(tfvars|tfstate|tf|env|json|ini|toml|conf|properties|pem|key|txt|bin|ya?ml)")


@lru_cache(maxsize=4096)
def examples(pattern: str) -> tuple[str, ...]:
    starts = (start + stem for stem in _stems(pattern) for start in _starts(pattern, stem))
    padded = (start + end for start in starts for end in _ENDINGS)
    paths = (path for path in dict.fromkeys(padded) if not {"", ".", ".."} & set(path.split("/")))
    return tuple(path for path in paths if matches(pattern, path))


@lru_cache(maxsize=4096)
def typical(pattern: str) -> tuple[str, ...]:
    """The YAML files among the examples, if there are any: those are what the key is for."""
    return tuple(filter(is_yaml, examples(pattern))) or examples(pattern)


def is_yaml(path: str) -> bool:
    stem, _, extension = path.rpartition(".")
    return extension in ("yaml", "yml") and not _OTHER_KIND.search(stem)


def within(inner: str, outer: str) -> bool:
    return bool(typical(inner)) and all(matches(outer, path) for path in typical(inner))


def narrower(inner: str, outer: str) -> bool:
    return within(inner, outer) and not within(outer, inner)


def is_catch_all(pattern: str) -> bool:
    """Whether it takes a Secret with a usual name whatever its folder."""
    return any(matches(pattern, f"x/{path}") for path in SECRET_PATHS)


def other_kinds(pattern: str) -> list[str]:
    """The examples that are not YAML."""
    return [path for path in examples(pattern) if ".yaml" not in path and ".yml" not in path]


def why_misses(pattern: str) -> str | None:
    """For a valid pattern that was written like a shell's path, and so misses the files that it spells."""
    if re.search(r"/\*(\*|\\?\.\w)", pattern):
        return f"{pattern} is read as a regular expression, in which /* means any number of slashes. Write /.* instead."
    for stem in _stems(pattern):
        start = re.match(r"(\.{0,2}/)*", stem)
        rest = stem[start.end() :] if start else stem
        # `/apps/` may well be meant for the middle of a path.
        meant = (rest, f"x{stem}") if stem.startswith("/") else (rest,)
        if rest != stem and not any(matches(pattern, path + end) for path in meant for end in _ENDINGS):
            return f"No path starts with {stem}: sops tries {pattern} on paths such as apps/secret.yaml."
    return None


def shared(one: str, other: str, patterns: PatternSet) -> list[str]:
    """Paths that both patterns match. Often one is about the folder and the other about the name."""
    paths: list[str] = []
    for outer, inner in ((one, other), (other, one)):
        paths += typical(outer) if inner in patterns.matching_any("", typical(outer)) else ()
    for outer, inner in ((one, other), (other, one)):
        names = _names(inner)
        folders = (folder for folder in _folders(outer) if inner in patterns.matching_any(folder, names))
        paths += [folder + name for folder in folders for name in names]
    return [path for path in paths if {one, other} <= patterns.matching(path)]


def folder_of(path: str) -> str:
    return path[: path.rfind("/") + 1]


@lru_cache(maxsize=4096)
def _folders(pattern: str) -> tuple[str, ...]:
    return tuple(_some([folder_of(path) for path in typical(pattern)]))


@lru_cache(maxsize=4096)
def _names(pattern: str) -> tuple[str, ...]:
    return tuple(_some([path.removeprefix(folder_of(path)) for path in typical(pattern)]))


def _starts(pattern: str, stem: str) -> list[str]:
    """What may stand before the stem: nothing, in an anchored pattern."""
    return [start for start in ("x", "", "x/") if matches(pattern, start + stem) or not matches(pattern, stem)]


@lru_cache(maxsize=4096)
def _stems(pattern: str) -> list[str]:
    # Of each open group: its finished alternatives, and the parts of the current one, each with its spellings.
    groups: list[tuple[list[str], list[list[str]]]] = [([], [])]
    previous = ""
    for token in _TOKEN.findall(pattern):
        finished, parts = groups[-1]
        if _EMPTY.fullmatch(token):
            parts.append([""])
        elif token.startswith("("):
            groups.append(([], []))
        elif token == ")" and len(groups) > 1:
            groups.pop()
            groups[-1][1].append(finished + _joined(parts))
        elif token == "|":
            finished += _joined(parts)
            parts.clear()
        elif parts and _REPEAT.match(token):
            parts[-1] = _repeated(parts[-1], previous, token)
        else:
            parts.append(_spellings(token))
        previous = token
    return _some(groups[0][0] + _joined(groups[0][1]))


@lru_cache(maxsize=4096)
def _spellings(atom: str) -> list[str]:
    if atom.startswith(r"\Q"):
        return [atom[2:].removesuffix(r"\E")]
    if len(atom) == 1:
        return [atom]  # a bare dot is nearly always meant as one
    found = list(dict.fromkeys(letter for letter in _ALPHABET + atom if _is_all(atom, letter)))
    return found[:1] + found[1:][-1:] if len(found) < 27 else found[:1]


def _repeated(once: list[str], atom: str, repeat: str) -> list[str]:
    count = re.match(r"\{(\d+)", repeat)
    least = int(count[1]) if count else int(repeat[0] == "+")
    fillers = [filler for filler in _FILLERS if _is_all(atom + repeat, filler)]
    plain = [] if atom == "." and fillers else [text * max(least, 1) for text in once]
    return fillers + plain + ([] if least else [""])


@lru_cache(maxsize=4096)
def _is_all(pattern: str, text: str) -> bool:
    whole = f"^{pattern}$"
    return why_bad_regex(whole) is None and matches(whole, text)


def _joined(parts: list[list[str]]) -> list[str]:
    texts = [""]
    for part in parts:
        texts = _some([text + spelling for text in texts for spelling in part])
    return texts


def _some(texts: list[str]) -> list[str]:
    texts = list(dict.fromkeys(texts))
    return texts if len(texts) <= _LIMIT else [texts[0], *random.Random(0).sample(texts[1:], _LIMIT - 1)]
