"""Which files a folder or an index leads to."""

import json
import os

import numpy as np
import pytest

import ingle
from ingle import store

INDEX = json.dumps({"weight_map": {"x": "shard.safetensors"}})
needs_links = pytest.mark.skipif(os.name == "nt", reason="making a link takes a privilege")


@pytest.fixture
def folder(tmp_path):
    """An empty model folder, beside a folder of blobs that holds a shard and its index."""
    store.save(tmp_path / "blobs" / "1", {"x": np.ones(1)})
    (tmp_path / "blobs" / "2").write_text(INDEX)
    (tmp_path / "model").mkdir()
    return tmp_path / "model"


@needs_links
def test_shards_may_be_links_to_where_their_index_is(folder):
    (folder / "shard.safetensors").symlink_to("../blobs/1")
    (folder / "model.safetensors.index.json").symlink_to("../blobs/2")
    assert list(store.open(folder)) == ["x"]


@needs_links
@pytest.mark.parametrize("hops", [1, 2])
def test_a_shard_may_not_lead_out_of_the_folder(folder, hops):
    (folder / "inner").mkdir()
    (folder / "inner" / "index").write_text(INDEX)
    (folder / "inner" / "shard").symlink_to("../../blobs/1")
    (folder / "model.safetensors.index.json").symlink_to("inner/index")
    (folder / "shard.safetensors").symlink_to("../blobs/1" if hops == 1 else "inner/shard")
    with pytest.raises(ingle.DataError, match="link to a file outside its folder"):
        store.open(folder)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="makes a pipe")
def test_a_shard_that_is_a_pipe_is_not_waited_for(folder):
    os.mkfifo(folder / "shard.safetensors")
    (folder / "model.safetensors.index.json").write_text(INDEX)
    with pytest.raises(ingle.DataError, match="isn't a regular file"):
        store.open(folder)


def test_a_folder_prefers_safetensors_and_does_not_guess(folder):
    np.savez(folder / "a.npz", a=1)
    np.savez(folder / "b.npz", b=1)
    with pytest.raises(ingle.DataError, match=r"holds a.npz, b.npz; name one"):
        store.open(folder)
    store.save(folder / "c.safetensors", {"c": np.ones(1)})
    assert list(store.open(folder)) == ["c"]
