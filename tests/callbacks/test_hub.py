"""The real huggingface_hub client, against a stand-in server on loopback."""

import base64
import json
import os
import shlex
import subprocess
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import patch

import pytest
from huggingface_hub import HfApi, constants

from rlmodules.errors import ConfigError
from tests import runs

UPLOAD = "--callbacks.hub callbacks.HubUpload"
STALE = "adapter_config.json", "model-00001-of-00002.safetensors", "special_tokens_map.json", "merged/tokenizer.json"


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        if "/tree/" in self.path:
            return self.reply([{"type": "file", "path": path, "size": 1, "oid": "0"} for path in self.server.files])
        self.reply({"id": "me/my-run", "private": self.server.private})

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/repos/create":
            server.created = json.loads(body)
            self.reply({"url": f"{server.url}/me/{server.created['name']}"})
        elif "/preupload/" in self.path:
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            self.reply({"files": [{"path": file["path"]} | mode for file in json.loads(body)["files"]]})
        elif "/commit/" in self.path and server.broken:
            self.reply({"error": "quota exceeded"}, 403)
        elif "/commit/" in self.path:
            for entry in map(json.loads, body.splitlines()):
                if entry["key"] == "file":
                    server.files[entry["value"]["path"]] = base64.b64decode(entry["value"]["content"])
                elif entry["key"] == "deletedFile":
                    del server.files[entry["value"]["path"]]
            self.reply({"commitUrl": f"{server.url}/me/my-run/commit/{'0' * 40}", "commitOid": "0" * 40})
        else:
            self.reply({})

    def reply(self, content, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


@pytest.fixture
def hub():
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.url, server.files = f"http://127.0.0.1:{server.server_port}", {}
        server.private, server.broken = True, False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def upload(hub, model, folder, flags="", token="none"):
    """What the callback says."""
    said = []
    with (
        patch.multiple(constants, ENDPOINT=hub.url, HF_HUB_DISABLE_XET=True, HF_HUB_OFFLINE=False),
        patch.multiple("callbacks.hub", rank_zero_info=said.append, rank_zero_warn=said.append),
        patch("callbacks.hub.get_token", return_value=token),
        patch("callbacks.hub.HfApi", partial(HfApi, endpoint=hub.url, token="none")),
    ):
        runs.in_process(runs.arguments(model, folder, [UPLOAD, flags]))
    return "\n".join(said)


def test_the_final_model_goes_to_a_private_repository_named_after_the_run(hub, llama, tmp_path):
    others = ["LICENSE", "models/v1/model.safetensors", "adapter_math/adapter_config.json"]
    hub.files = dict.fromkeys([*STALE, *others], b"earlier")
    assert "Uploaded to" in upload(hub, llama, tmp_path / "my-run")
    assert {hub.files.pop(name) for name in others} == {b"earlier"}
    assert hub.created["name"] == "my-run"
    assert hub.created.get("private") is True or hub.created["visibility"] == "private"
    assert hub.files == {path.name: path.read_bytes() for path in (tmp_path / "my-run/final").iterdir()}
    assert b"| Steps | 2 |" in hub.files["README.md"] and b"val/accuracy" in hub.files["README.md"]
    assert not any(llama.encode() in content for content in hub.files.values())


def test_a_public_adapter_does_not_show_the_path_of_its_base(hub, llama, tmp_path):
    hub.private = False
    upload(
        hub,
        llama,
        tmp_path / "my-run",
        "--callbacks.hub.private false --model.lora.rank 2 --callbacks.export.merge true",
    )
    final = tmp_path / "my-run/final"
    assert hub.files["merged/model.safetensors"] == (final / "merged/model.safetensors").read_bytes()
    assert json.loads(hub.files["adapter_config.json"])["r"] == 2
    assert not any(llama.encode() in content for content in hub.files.values())
    assert llama in (final / "adapter_config.json").read_text()


@pytest.mark.parametrize(("fault", "reason"), [({"broken": True}, "quota exceeded"), ({"private": False}, "is public")])
def test_a_failed_upload_loses_nothing(hub, llama, tmp_path, fault, reason):
    vars(hub).update(fault)
    output = upload(hub, llama, tmp_path / "my-run")
    assert reason in output and ("To try again: hf upload" in output) == hub.broken
    assert not hub.files
    assert (tmp_path / "my-run/final/model.safetensors").exists() and runs.Folder(tmp_path / "my-run").weights()


def test_the_command_to_try_again_also_removes_an_earlier_model(hub, llama, tmp_path):
    hub.broken, hub.files = True, dict.fromkeys(STALE, b"earlier")
    output = upload(hub, llama, tmp_path / "my run", "--callbacks.hub.repo_id me/my-run")
    program, *words = shlex.split(output.partition("To try again: ")[2].splitlines()[0])
    hub.broken = False
    env = {"HF_ENDPOINT": hub.url, "HF_TOKEN": "none", "HF_HUB_OFFLINE": "0", "HF_HOME": str(tmp_path)}
    env |= dict.fromkeys(["HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_UPDATE_CHECK", "HF_HUB_DISABLE_TELEMETRY"], "1")
    subprocess.run([Path(sys.executable).with_name(program), *words], env=os.environ | env, check=True)
    assert hub.files == {path.name: path.read_bytes() for path in (tmp_path / "my run/final").iterdir()}


def test_an_adapter_does_not_replace_a_whole_model(hub, llama, tmp_path):
    hub.files = dict(before := {"config.json": b"{}", "model.safetensors": b"weights"})
    assert "holds a whole model" in upload(hub, llama, tmp_path / "my-run", "--model.lora.rank 2")
    assert hub.files == before


@pytest.mark.parametrize(("name", "token", "cause"), [("lr=1", "none", "repo_id"), ("my-run", None, "hf auth login")])
def test_an_upload_that_must_fail_is_refused_before_training(hub, llama, tmp_path, name, token, cause):
    with pytest.raises(ConfigError, match=cause):
        upload(hub, llama, tmp_path / name, token=token)
    with pytest.raises(ConfigError, match="what the run starts from"):
        upload(hub, "me/base", tmp_path / name, "--callbacks.hub.repo_id me/Base")
    assert not (tmp_path / name / "rollouts").exists()
