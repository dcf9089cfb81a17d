"""The `mmrl` command."""

import errno
import sys

from mmrl.cli.commands import app
from mmrl.console import printable
from mmrl.errors import RunError, UserError


def main() -> None:
    try:
        app(prog_name="mmrl")
    except (UserError, RunError, OSError) as error:
        print(f"mmrl: {printable(str(error))}", file=sys.stderr)
        sys.exit(1 if isinstance(error, RunError) or getattr(error, "errno", None) == errno.ENOSPC else 2)
