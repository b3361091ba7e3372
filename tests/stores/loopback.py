"""One way to put files in any store, and an HTTPS server that can be made to misbehave."""

import shutil
import ssl
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.certificates import Authority


class Uploads:
    def upload(self, key, folder):
        for file in sorted(folder.rglob("*")):
            if file.is_file():
                self.put(f"{key}/{file.relative_to(folder)}", file.read_bytes())
        return f"{self.url}/{key}"


class Bucket(Uploads):
    def __init__(self, url, filesystem):
        self.url, self._filesystem = url, filesystem

    def put(self, key, content):
        self._filesystem.pipe_file(f"{self.url}/{key}", content)
        return f"{self.url}/{key}"

    def delete(self, key):
        for name in self._filesystem.find(f"{self.url}/{key}"):
            self._filesystem.rm_file(name)


class Site(Uploads):
    """`status` replaces every answer, `demand` is a check of each request, and `cut` names a file that breaks off."""

    def __init__(self, folder, authority):
        self.folder, self.authority, self.url, self.requests = folder, authority, None, []
        self.status, self.demand, self.cut, self.has_index_pages = None, lambda request: True, None, True

    def put(self, key, content):
        (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / key).write_bytes(content)
        return f"{self.url}/{key}"

    def delete(self, key):
        (shutil.rmtree if (self.folder / key).is_dir() else type(self.folder).unlink)(self.folder / key)


class _Handler(SimpleHTTPRequestHandler):
    disable_nagle_algorithm = True
    protocol_version = "HTTP/1.1"

    def __init__(self, site, *arguments):
        self._site = site
        super().__init__(*arguments, directory=site.folder)

    def send_head(self):
        self._site.requests.append((self.command, urlsplit(self.path).path))
        if status := self._site.status or (None if self._site.demand(self) else 403):
            return self.send_error(status)
        return super().send_head()

    def list_directory(self, path):
        return super().list_directory(path) if self._site.has_index_pages else self.send_error(403)

    def copyfile(self, source, target):
        self.close_connection = urlsplit(self.path).path.endswith(self._site.cut or "?")
        target.write(source.read(100 if self.close_connection else -1))

    def log_message(self, *_):
        pass


@contextmanager
def running_site(folder):
    authority, context = Authority(folder, "authority"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue(folder / "site.pem", folder / "site.key").values())
    site = Site(folder / "site", authority.file)
    site.folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, site)) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        site.url = f"https://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield site
        finally:
            server.shutdown()
