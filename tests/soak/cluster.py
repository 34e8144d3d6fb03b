"""Two replicas on one data folder: a steady one, and a victim that is killed and started again."""

import http.client
import signal
import threading
import time
from collections import Counter
from contextlib import closing

from tests.servers import Server
from tests.soak.messages import EMPTY, Failure, Reply, require

TIMEOUT_SECONDS = 30


class Lost(Exception):
    """The replica was stopped on purpose and has exited, so what it did of a request is final."""


class Replica(Server):
    """One life of one process."""

    def __init__(self, lives, folder, **settings):
        self.name, self.is_stopping, self.process = folder.name, False, None
        self.requests, self.changing = 0, threading.Event()  # the latter is set by each write
        self._connections, self._lock = {}, threading.Lock()  # a connection for each thread
        lives.append(self)  # first, so that it is ended even if its start is interrupted
        super().__init__(folder, **settings)

    def ask(self, method, path, body=EMPTY):
        request, thread = f"{method} {path} on {self.name}", threading.get_ident()
        if thread not in self._connections:
            self._connections[thread] = self._connection()
        connection, sent = self._connections[thread], time.monotonic()
        if method != "GET" and not path.endswith(("/execute", "/infer", "/index")):
            self.changing.set()
        try:
            self._begin(connection)
            connection.request(method, path, *body)
            response = connection.getresponse()
            reply = Reply(request, response, response.read(), sent, time.monotonic())
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise self._unanswered(request, error) from None
        if reply.status >= 500:
            raise Failure(f"server error: {reply}")
        return reply

    def hang_up(self, method, path, body, seconds, share=1.0):
        """Sends that share of the body, waits, and closes the connection."""
        with closing(self._connection()) as connection:
            headers = {**body.headers, "Content-Length": str(len(body.content))}
            try:
                self._begin(connection)
                sent = body.content[: int(share * len(body.content))]
                connection.request(method, path, sent, headers)
            except OSError as error:
                raise self._unanswered(f"{method} {path} on {self.name}", error) from None
            time.sleep(seconds)

    def metric(self, name):
        """The sum over its labels."""
        lines = self.ask("GET", "/metrics").expect(200).content.decode().splitlines()
        values = [float(x.split()[-1]) for x in lines if x.startswith((f"{name} ", f"{name}{{"))]
        require(values, f"{self.name} has no metric {name}")
        return sum(values)

    def stop(self, number):
        self.is_stopping = True
        self.process.send_signal(number)
        status = self.process.wait(TIMEOUT_SECONDS)
        wanted = 0 if number == signal.SIGTERM else -number
        require(status == wanted, f"{self.name} exited with {status} after {number.name}")
        self.check_log()

    def check_log(self):
        """It also shows a 500 that went to a client who had left."""
        log = self.stderr.read_text()
        require("Traceback" not in log, f"traceback in the log of {self.name}:\n{log[-4000:]}")

    def close(self):
        self.is_stopping = True
        if self.process:
            self.kill()
        for connection in list(self._connections.values()):
            connection.close()

    def _connection(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)

    def _begin(self, connection):
        if self.is_stopping and connection.sock is None:  # its port may be another program's by now
            raise ConnectionRefusedError
        with self._lock:
            self.requests += 1

    def _unanswered(self, request, error):
        if not self.is_stopping:
            return Failure(f"no answer: {request} ended in {error!r}")
        self.process.wait(TIMEOUT_SECONDS)
        return Lost()


class Cluster:
    def __init__(self, folder):
        self.folder, self.data_dir = folder, folder / "data"
        self.repository = folder / "repository"
        self.counts, self._lock, self._lives = Counter(), threading.Lock(), []
        self.steady = self.victim = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for replica in self._lives:
            replica.close()

    def start(self):
        self.steady = self._started("steady")
        self.start_victim()

    def start_victim(self):
        if self.victim:
            self.victim.close()
        self.victim = self._started(f"victim-{len(self._lives)}")

    def running(self):
        return [x for x in (self.steady, self.victim) if not x.is_stopping]

    def pick(self, rng):
        replicas = self.running()
        return replicas[int(rng.random() * len(replicas))]

    def count(self, operation):
        with self._lock:
            self.counts[operation] += 1

    def _started(self, name):
        return Replica(
            self._lives,
            self.folder / name,
            data_dir=self.data_dir,
            model_repository=self.repository,
            repository_poll_seconds=0.2,
            num_threads=2,
            cache_capacity=12,  # fewer than are in use, so that it is full early, and evicts
        )
