import sys

from graphpress.cli.main import main

sys.exit(main())
