"""Records docs/run.svg from a real run. Usage: provision sandbox --estate founding -- python scripts/picture.py"""

import io
import os
import pty
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

WIDTH = 118
COMMANDS = (
    "provision bootstrap --cluster civic-aks -g civic --service-account argocd/aks-argocd \\\n"
    "    --identity argocd --vault civic-argocd --yes",
    "provision verify terraform",
)


def on_a_terminal(command: str, folder: str) -> str:
    """Only stdout, which leaves the spinner out."""
    ours, theirs = pty.openpty()
    environment = {**os.environ, "COLUMNS": str(WIDTH), "TERM": "xterm", "NO_COLOR": ""}
    process = subprocess.Popen(["sh", "-c", command], cwd=folder, env=environment, stdout=theirs)
    os.close(theirs)
    shown = b""
    try:
        while chunk := os.read(ours, 4096):
            shown += chunk
    except OSError:  # how Linux says that the other side has closed
        pass
    if process.wait():
        sys.exit(f"{command} failed")
    return shown.decode().replace("\r\n", "\n")


def main() -> None:
    if "provision-sandbox-" not in os.environ.get("SSL_CERT_FILE", ""):
        sys.exit(__doc__)
    console = Console(record=True, width=WIDTH, file=io.StringIO(), color_system="standard")
    with tempfile.TemporaryDirectory() as folder:
        for command in COMMANDS:
            console.print(Text(f"$ {command}", "bold"))
            console.print(Text.from_ansi(on_a_terminal(command, folder)), no_wrap=True, overflow="ellipsis")
    svg = console.export_svg(title="provision")
    # Without its web fonts, so that the picture loads nothing.
    start, end = svg.index("@font-face"), svg.index(".terminal-", svg.rindex("@font-face"))
    (Path(__file__).parent.parent / "docs/run.svg").write_text(svg[:start] + svg[end:], encoding="utf-8")


if __name__ == "__main__":
    main()
