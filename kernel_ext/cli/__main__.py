import sys

from kernel_ext.cli import main

sys.exit(main())
