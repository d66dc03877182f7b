"""The TAGME entity linker, a web service. Only ``entities="tagme"`` sends texts there, and only in training."""

import hashlib
import json
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from ..._progress import Advance, silent
from ...data.table import quoted
from ...errors import InputError, UnavailableError
from ...text.store import Store
from .annotations import Annotations

ADDRESS = "https://tagme.d4science.org/tagme/tag"
TIMEOUT = 30.0
PAUSES = (1.0, 2.0, 4.0, 8.0, 16.0)  # seconds before each retry
LONGEST_PAUSE = 120.0
CONNECTIONS = 4
_MOST_BYTES = 32 << 20
_GROUP = 256
_FIELDS = ("spot", "title", "rho", "link_probability", "abstract")


class _NoRedirects(HTTPRedirectHandler):
    """A redirected POST would lose its form, and the texts are meant for one address only."""

    def redirect_request(self, *args: Any, **options: Any) -> None:
        return None


class _Client:
    """No message or cache entry holds the token. Nor does any hold an error page, which might repeat it."""

    def __init__(self, language: str) -> None:
        self.address, self.language = os.environ.get("TAGME_URL") or ADDRESS, language
        if not self.address.startswith(("https://", "http://")):
            raise InputError(f"TAGME_URL must start with https:// or http://. Unset it to use {ADDRESS}.")
        self.store = Store("tagme")
        self.stop = threading.Event()
        self.opener = build_opener(_NoRedirects)
        self.failure: UnavailableError | None = None

    def key(self, text: str) -> bytes:
        return hashlib.sha256(ascii((urlsplit(self.address)[:3], self.language, text)).encode()).digest()

    def fetch(self, text: str) -> bytes:
        """One text's annotations as JSON, cached as soon as they arrive. The first failure stops all threads."""
        try:
            answer = self._ask_patiently(text)
        except UnavailableError as error:
            self.failure = self.failure or error
            self.stop.set()
            raise self.failure from None
        self.store.put([(self.key(text), answer)])
        return answer

    def _ask_patiently(self, text: str) -> bytes:
        cause, pause = "it was interrupted", 0.0
        for next_pause in (*PAUSES, 0.0):
            if self.stop.wait(pause):
                break
            pause = next_pause
            try:
                return self._ask(text)
            except HTTPError as error:
                error.close()
                cause = f"it answered with status {error.code}"
                if error.code in (401, 403):
                    raise UnavailableError(f"TAGME refused the token ({cause}). Check TAGME_TOKEN.") from None
                if error.code < 500 and error.code not in (408, 429):
                    break
                if (asked := error.headers.get("Retry-After", "")).isdecimal():
                    pause = max(pause, min(float(asked), LONGEST_PAUSE))
            except (OSError, HTTPException) as error:
                cause = f"the connection failed with {type(getattr(error, 'reason', error)).__name__}"
            except (ValueError, KeyError, TypeError, RecursionError):
                cause = "its answer was not a list of annotations"
        raise UnavailableError(
            f"TAGME could not annotate {quoted([text])}: {cause}. Its earlier answers are cached, "
            "so run again to go on, or use --entities corpus."
        )

    def _ask(self, text: str) -> bytes:
        token = os.environ.get("TAGME_TOKEN", "").strip()
        if not token:
            raise UnavailableError(
                "TAGME needs the token of a D4Science account in the environment variable TAGME_TOKEN. "
                "--entities corpus needs no account."
            )
        form = {"text": text, "lang": self.language, "include_abstract": "true", "gcube-token": token}
        request = Request(self.address, urlencode(form, errors="replace").encode(), {"Accept": "application/json"})
        with self.opener.open(request, timeout=TIMEOUT) as response:
            annotations = json.loads(response.read(_MOST_BYTES))["annotations"]
        Annotations().take(annotations, 0)  # nothing unreadable may be cached
        return json.dumps([{name: found[name] for name in _FIELDS if name in found} for found in annotations]).encode()


def annotate(texts: Sequence[str], language: str, min_rho: float, advance: Advance = silent) -> Annotations:
    """Ask TAGME for each distinct text that is not in the cache."""
    client, found = _Client(language), Annotations()
    distinct = list(dict.fromkeys(text for text in texts if text.strip()))
    mentions = {}
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        try:
            for start in range(0, len(distinct), _GROUP):
                group = {client.key(text): text for text in distinct[start : start + _GROUP]}
                cached = dict(client.store.get(list(group)))
                asked = {key: pool.submit(client.fetch, text) for key, text in group.items() if key not in cached}
                for key, text in group.items():
                    mentions[text] = found.take(json.loads(cached.get(key) or asked[key].result()), min_rho)
                    advance(len(mentions), len(distinct))
        finally:
            client.stop.set()
    found.mentions = [mentions.get(text, []) for text in texts]
    return found
