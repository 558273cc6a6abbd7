"""The recipes in docs/functions.md run as written, on a real network, model and server."""

import io
import json
import shlex
import string
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from helpers import blocks, write_colours
from PIL import Image
from test_docs import ROOT

import brittle

PAGE = ROOT / "docs/functions.md"


@pytest.fixture
def follow(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    write_colours(Path("photos"), ["blue", "green", "red"], 2)

    def run(file):
        (source,) = (block for block in blocks(PAGE, "python") if block.startswith(f"# {file}"))
        (line,) = (block for block in blocks(PAGE, "console") if file in block)
        Path(file).write_text(source)
        done = cli(*shlex.split(line)[2:])
        assert done.code == 0, done.err
        return brittle.load(line.split()[-1])

    return run


def test_keras(follow, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    monkeypatch.setenv("KERAS_HOME", "keras")
    import keras

    layers = keras.layers
    head = layers.Dense(3, activation="softmax", use_bias=False)
    steps = [layers.Rescaling(1 / 255), layers.GlobalAveragePooling2D(), head]
    network = keras.Sequential([keras.Input((6, 8, 3)), *steps])
    head.set_weights([20 * np.eye(3)[::-1]])
    network.save("model.keras")
    result = follow("keras_model.py")
    assert result.accuracy(0) == 1 and result.run.model.input_shape == [3, 6, 8]
    assert 14 < 255 * result.distances.median() < 25  # each colour leads by 35 levels


def test_clip(follow):
    from transformers import CLIPConfig, CLIPModel, CLIPTokenizer

    tiny = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    tiny["num_attention_heads"] = 2
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    tokens = {token: i for i, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    ends = {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    config = CLIPConfig(
        text_config=tiny | ends | {"vocab_size": len(tokens)},
        vision_config=tiny | {"image_size": 16, "patch_size": 8},
    )
    folder = "openai/clip-vit-base-patch32"  # a folder of that name comes before the hub
    CLIPModel(config).save_pretrained(folder)
    CLIPTokenizer(tokens, []).save_pretrained(folder)
    result = follow("zero_shot.py")
    assert result.run.model.classes == ["blue", "green", "red"] and result.run.provenance.backwards
    assert result.accuracy(0) > result.accuracy("32/255")


def test_an_endpoint(follow, monkeypatch):
    requests = []

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            picture = Image.open(io.BytesIO(self.rfile.read(int(self.headers["Content-Length"]))))
            requests.append(picture.format)
            label = ["red", "green", "blue"][np.asarray(picture).mean((0, 1)).argmax()]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"label": label}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try:
            result = follow("endpoint.py")
            assert requests == ["PNG"] * result.queries.sum() and result.queries.max() <= 100
            assert brittle.verify(result).valid == 3
        finally:
            server.shutdown()
