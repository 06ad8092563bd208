"""All that talks to Ray: load, drains, the mark of ownership and `ray status`. It never imports Ray."""

import os

# gRPC reads these once, when it is imported. With its fork handlers on, raylets that this process
# starts die within seconds; and its own log would repeat, on the terminal, errors that we report.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
