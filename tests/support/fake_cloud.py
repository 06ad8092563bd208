"""What the fake clouds share: a server on loopback, and the faults that a network adds."""

import threading
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Refusal(Exception):
    """An error of the cloud's own, by its code."""

    def __init__(self, code, message=""):
        self.code = code
        self.message = message or f"The fake cloud answers {code}"


@dataclass
class Hold:
    """A call that hangs until it is released."""

    after: bool
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)

    def release(self):
        self.released.set()

    def hang(self):
        self.reached.set()
        self.released.wait()


LOST_REPLY = object()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.cloud.exchange(self)
        if reply is LOST_REPLY:
            self.close_connection = True
            return
        status, content_type, body = reply
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_DELETE = do_POST

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # The caller was killed, or gave up.
            return

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


class FakeCloud:
    """Subclasses give `action(request)`, `answer(action, request)` and `refuse(action, refusal)`."""

    def __init__(self):
        self.calls = Counter()
        self.latency_s = 0
        self.lock = threading.RLock()
        self._faults = defaultdict(deque)
        self._holds = []
        self._server = Server(("127.0.0.1", 0), Handler)
        self._server.cloud = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        for hold in self._holds:
            hold.release()
        self._server.shutdown()
        self._server.server_close()

    def allow(self, action, times=1):
        """Let these calls pass before the faults that are added next."""
        self._faults[action] += [None] * times

    def fail(self, action, code, times=1, message=""):
        self._faults[action] += [Refusal(code, message)] * times

    def lose_reply(self, action, times=1):
        """The call takes effect, and then the connection breaks."""
        self._faults[action] += [LOST_REPLY] * times

    def hold(self, action, after=True):
        """The next such call hangs, after or before it takes effect."""
        self._holds.append(hold := Hold(after))
        self._faults[action].append(hold)
        return hold

    def exchange(self, request):
        action = self.action(request)
        with self.lock:
            self.calls[action] += 1
            fault = self._faults[action].popleft() if self._faults[action] else None
        time.sleep(self.latency_s / 2)
        if isinstance(fault, Hold) and not fault.after:
            fault.hang()
        try:
            with self.lock:
                refused = isinstance(fault, Refusal)
                reply = self.refuse(action, fault) if refused else self.answer(action, request)
        except Refusal as refusal:
            reply = self.refuse(action, refusal)
        if isinstance(fault, Hold) and fault.after:
            fault.hang()
        time.sleep(self.latency_s / 2)
        return LOST_REPLY if fault is LOST_REPLY else reply
