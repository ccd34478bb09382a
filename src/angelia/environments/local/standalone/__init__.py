"""Code that also runs after the agent is gone, so it imports only the standard library and itself."""

import os
import sys


def program(module: str) -> list[str]:
    """The command line that runs `main` of a module here, in a bare interpreter."""
    parent = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    code = f"import sys; sys.path.append({parent!a}); from standalone.{module} import main; main()"
    return [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", "-c", code]
