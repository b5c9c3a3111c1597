"""The page on which clips are heard, corrected and dropped: as a file in a prepared corpus, and as it is served."""

import json
import logging
import os
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from filelock import FileLock

from tts_trainer.audio.io import encode_audio
from tts_trainer.data.cache import short_digest
from tts_trainer.data.check.findings import spelt_out
from tts_trainer.data.manifests.corrections import Correction, is_correction
from tts_trainer.data.manifests.current_list import (
    LIST,
    PAGE,
    CurrentList,
    PreparedList,
    append_corrections,
    rows_by_folder,
)
from tts_trainer.data.manifests.layouts import read_uncorrected
from tts_trainer.data.manifests.listing import ReadOptions
from tts_trainer.data.manifests.locating import WORK_FOLDER, is_prepared
from tts_trainer.data.report.markup import opening_of, render
from tts_trainer.data.settings import LONGEST_CLIP_SECONDS
from tts_trainer.errors import DataError, UserError
from tts_trainer.files import write_text

logger = logging.getLogger(__name__)

EDITS = "proofread-edits.jsonl"  # where the served page's corrections go first
MOST_CLIPS, MOST_REQUEST_BYTES, PLAYED_RATE = 50_000, 2**24, 48_000
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "connect-src 'self'; media-src blob:; frame-ancestors 'none'",
}


@contextmanager
def editing(folder: Path, options: ReadOptions) -> Iterator[PreparedList]:
    """Yields a prepared corpus's current list to one writer at a time, and then stores it with its page."""
    with _lock_of(folder):
        current = PreparedList(folder, options)
        yield current
        current.store()
        write_text(folder / PAGE, _page(folder, {"": current}, current.facts["id"], served=False), durable=False)


class Proofreader:
    """A corpus of any layout, as the served page sees it. A clip's name begins with the folder of its list."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options, self.root = path, options, path if path.is_dir() else path.parent
        self._lock = threading.Lock()
        self.lists = self._read()
        if (count := sum(len(current.clips) for current in self.lists.values())) > MOST_CLIPS:
            raise DataError(f"{path} has {count:,} clips, and a page holds {MOST_CLIPS:,}. Give a part of it.")
        for current in self.lists.values():
            _require_writable(current.folder)

    def page(self) -> str:
        with self._lock:
            self.lists = self._read()
            ids = [current.facts["id"] for current in self.lists.values() if current.own]
            return _page(self.root, self.lists, short_digest(ascii((self.path, ids)).encode()), served=True)

    def sound(self, name: str) -> bytes | None:
        """Returns a listed clip as WAV. It is decoded, so no other kind of file can be read through this."""
        prefix, own = self._find(name)
        if not (current := self.lists.get(prefix)) or own not in current.clips:
            return None
        wave = opening_of(current.source_of(own), PLAYED_RATE, LONGEST_CLIP_SECONDS)
        return None if wave is None else encode_audio(wave, PLAYED_RATE, ".wav")

    def save(self, items: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Stores corrections, and returns their clips as they are now, with what kept them out of the list."""
        places, warning = [self._find(item["audio"]) for item in items], ""
        with self._lock:
            for prefix in {prefix for prefix, _ in places} & self.lists.keys():
                current = self.lists[prefix]
                _require_writable(current.folder)
                new = [item | {"audio": own} for item, (at, own) in zip(items, places, strict=True) if at == prefix]
                with _lock_of(current.folder):
                    append_corrections(current.folder / EDITS, new)
                current.merge(Correction(item, current.folder / EDITS, 0) for item in new)
                try:
                    if current.own:
                        with editing(current.folder, self.options) as current:
                            self.lists[prefix] = current
                except (DataError, OSError) as error:
                    warning = f"Your edits are safe in {EDITS}, but not yet in {LIST}. {error}"
            clips = ((prefix, self.lists[prefix].clips.get(own)) for prefix, own in places if prefix in self.lists)
            return {"clips": [vars(c) | {"audio": prefix + c.audio} for prefix, c in clips if c], "warning": warning}

    def _find(self, name: str) -> tuple[str, str]:
        prefix = max(filter(name.startswith, self.lists), key=len, default="")
        return prefix, name.removeprefix(prefix)

    def _read(self) -> dict[str, CurrentList]:
        if is_prepared(self.root) and self.path in (self.root, self.root / LIST):
            return {"": self._prepared(self.root)}
        lists: dict[str, CurrentList] = {}
        for folder, rows in rows_by_folder(read_uncorrected(self.path, self.options)).items():
            prefix = "" if folder == self.root else f"{spelt_out(os.path.relpath(folder, self.root))}/"
            own = is_prepared(folder) and rows[0].file == str(folder / LIST)
            lists[prefix] = self._prepared(folder) if own else CurrentList(folder, rows, own=False)
        return lists

    def _prepared(self, folder: Path) -> CurrentList:
        _require_writable(folder)
        try:
            with editing(folder, self.options) as current:
                return current
        except (DataError, OSError) as error:
            current = PreparedList(folder, self.options)
            logger.warning("Edits will wait in %s, where training reads them too. %s", EDITS, error)
            return current


class Server(ThreadingHTTPServer):
    """Listens on loopback alone. Every address begins with a token, which other users and other sites do not know."""

    allow_reuse_address = os.name == "posix"  # on Windows it would share a port that is in use

    def __init__(self, proofreader: Proofreader, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.proofreader, self.token = proofreader, secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.token}/"


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def do_GET(self) -> None:
        try:
            self._route()
        except (UserError, OSError) as error:
            with suppress(OSError):  # the browser may be what has gone
                self._answer(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))

    do_POST = do_GET

    def log_message(self, format: str, *arguments: Any) -> None:
        """Logs nothing, since each line would hold the token."""

    def _route(self) -> None:
        host, url, proofreader = self.headers.get("Host", ""), urlsplit(self.path), self.server.proofreader
        token, _, action = url.path.removeprefix("/").partition("/")
        is_local = host.partition(":")[0] in ("127.0.0.1", "localhost")  # at any port, since ssh may forward another
        is_own_page = self.headers.get("Origin", f"http://{host}") == f"http://{host}"
        if not (is_local and is_own_page and secrets.compare_digest(token.encode(), self.server.token.encode())):
            self._answer(HTTPStatus.FORBIDDEN, "Open the address that the running proofread command printed.")
        elif (self.command, action) == ("GET", ""):
            self._answer(HTTPStatus.OK, proofreader.page(), "text/html; charset=utf-8")
        elif (self.command, action) == ("POST", "corrections"):
            if (items := self._corrections()) is None:
                self._answer(HTTPStatus.BAD_REQUEST, "These are not corrections as the page sends them.")
            else:
                self._answer(HTTPStatus.OK, json.dumps(proofreader.save(items)), "application/json")
        elif action == "clip" and (sound := proofreader.sound(parse_qs(url.query).get("name", [""])[0])):
            self._answer(HTTPStatus.OK, sound, "audio/wav")
        else:
            self._answer(HTTPStatus.NOT_FOUND, "There is no such clip.")

    def _corrections(self) -> list[dict[str, Any]] | None:
        with suppress(ValueError, RecursionError):
            if 0 < (length := int(self.headers.get("Content-Length", ""))) <= MOST_REQUEST_BYTES:
                items = json.loads(self.rfile.read(length))
                if isinstance(items, list) and all(is_correction(item) and "was" in item for item in items):
                    return items
        return None

    def _answer(self, status: HTTPStatus, body: str | bytes, kind: str = "text/plain; charset=utf-8") -> None:
        body = body.encode("utf-8", "backslashreplace") if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def _require_writable(folder: Path) -> None:
    if not folder.is_dir():
        raise UserError(f"{folder} has been moved or renamed. Put it back, and the page saves the waiting edits.")
    if not os.access(folder, os.W_OK):
        raise UserError(f"{folder} is read-only, and corrections are kept there. Proofread a copy.")


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder / WORK_FOLDER / "list.lock" if is_prepared(folder) else folder / ".proofread.lock")


def _page(folder: Path, lists: dict[str, CurrentList], key: str, served: bool) -> str:
    """`key` names the corpus in the browser's storage, where edits wait until the list has them."""
    notes = []
    for current in lists.values():
        notes += [f"{one.file}: {one.cause}" for one in current.problems() if one.code != "conflict"]
        notes += current.facts["notes"] + [
            note for one in current.facts["recordings"].values() for note in one["notes"]
        ]
    corpus = {
        "key": key,
        "served": served,
        "hadOldPage": any(current.facts.get("had_old_page") for current in lists.values()),
        "merged": sorted(name for current in lists.values() for name in current.ids if name),
        "clips": [vars(c) | {"audio": prefix + c.audio} for prefix, one in lists.items() for c in one.clips.values()],
    }
    return render("proofreading.html", f"Proofreading {spelt_out(folder.name)}", corpus=corpus, notes=notes)
