"""`python -m icl_opt`, the same as `icl-opt`."""

import sys

from icl_opt.cli import main

if __name__ == "__main__":
    sys.exit(main())
