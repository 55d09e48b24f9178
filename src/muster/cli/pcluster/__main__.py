import sys

from muster.cli.pcluster import main

sys.exit(main())
