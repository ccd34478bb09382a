import sys

from angelia.doors.cli.main import main

sys.exit(main())
