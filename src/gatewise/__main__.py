"""`python -m gatewise`, which is also how `torchrun -m gatewise` starts each process."""

import sys

from gatewise.cli import main

if __name__ == "__main__":
    sys.exit(main())
