"""Two loopback servers on free ports: moto's, and one that answers for a `FakeBraket`."""

import json
import logging
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from moto.moto_api._internal.models import moto_api_backend
from moto.server import ThreadedMotoServer

from tests.fake_aws.clock import Clock
from tests.fake_aws.rules import AwsError
from tests.fake_aws.service import FakeBraket, LostReply


@dataclass
class Call:
    """What a route's handler gets, before the groups of its pattern."""

    region: str
    body: dict
    size: int


class Servers:
    def __enter__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self._moto.start()
        self._clock = Clock()
        self._braket = _Server(("127.0.0.1", 0), _Handler)
        threading.Thread(target=self._braket.serve_forever, daemon=True).start()
        self.moto_url = f"http://127.0.0.1:{self._moto.get_host_and_port()[1]}"
        self.braket_url = f"http://127.0.0.1:{self._braket.server_port}"
        return self

    def __exit__(self, *exception):
        self._braket.shutdown()
        self._braket.server_close()
        self._moto.stop()

    def reset(self):
        """Forget everything, and return the new service."""
        moto_api_backend.reset()
        self._clock.skipped = 0.0
        self._braket.service = FakeBraket(self._clock)
        return self._braket.service


class _Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        """A client that was killed leaves a broken connection behind."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        region = re.search(r"Credential=[^/]+/\d+/([^/]+)/", self.headers["Authorization"])[1]
        call = Call(region, json.loads(content or "{}"), len(content))
        status, headers = 200, {}
        try:
            reply = self.server.service.handle(
                self.command, unquote(urlsplit(self.path).path), call
            )
        except LostReply:
            self.close_connection = True
            return
        except AwsError as error:
            status, reply = error.status, {"message": error.message}
            headers = {"x-amzn-ErrorType": error.code}
        except Exception as error:
            logging.exception("The fake service is broken")
            status, reply = 400, {"message": repr(error)}
            headers = {"x-amzn-ErrorType": "BrokenFake"}
        data = json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def date_time_string(self, timestamp=None):
        return super().date_time_string(self.server.service.clock.now().timestamp())

    def log_message(self, *arguments):
        pass
