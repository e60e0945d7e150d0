"""Helpers for the scripts that play a harness with a login."""

import json
import os
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

API = os.environ["API"]
FILE = Path.home() / ".agent/auth.json"


def call(path: str, token: str = "", body: bytes | None = None, **headers: str) -> tuple[int, str]:
    if token:
        headers["Authorization"] = f"Bearer {token}"
    try:
        response = urllib.request.urlopen(urllib.request.Request(path if "://" in path else API + path, body, headers))
    except urllib.error.HTTPError as error:
        response = error
    return response.status, response.read().decode()


def post(path: str, **fields: str) -> tuple[int, str]:
    return call(path, body=urlencode({"client_id": "client"} | fields).encode())


def saved() -> Any:
    return json.loads(FILE.read_text())["tokens"]


def save(answer: tuple[int, str]) -> Any:
    """Replaces the file in one step, as careful harnesses do."""
    assert answer[0] == 200, answer
    draft = FILE.with_name(os.urandom(8).hex())
    draft.write_text(json.dumps({"tokens": json.loads(answer[1])}))
    draft.rename(FILE)
    return json.loads(answer[1])


def log_in() -> Any:
    return save(post("/oauth/token", grant_type="authorization_code", code="mock-code"))


def refresh() -> Any:
    return save(post("/oauth/token", grant_type="refresh_token", refresh_token=saved()["refresh_token"]))


def use() -> int:
    return call("/v1/userinfo", saved()["access_token"])[0]
