"""`python -m finddb`."""

import sys

from ._command import installed_script, run

sys.exit(run(installed_script() or "finddb"))
