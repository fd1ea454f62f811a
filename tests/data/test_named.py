"""The real files are large, so small ones in the official layouts are served from loopback."""

import gzip
import hashlib
import pickle
import shutil
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from made import idx_bytes, read, save_folders, stripes
from scipy.io import savemat
from torchvision import datasets

from avidity.data import named
from avidity.errors import AvidityError

X, Y = stripes(12, size=(32, 32))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AVIDITY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def site(tmp_path):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def saved(path, content=None):
    """Its name and checksum, as torchvision lists them."""
    if content:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    return [path.name, hashlib.md5(path.read_bytes()).hexdigest()]


@pytest.mark.parametrize(
    ("name", "source", "classes"),
    [
        ("mnist", datasets.MNIST, [0, 1, 2]),
        ("Fashion_MNIST", datasets.FashionMNIST, ["T-shirt/top", "Trouser", "Pullover"]),
    ],
)
def test_mnists_are_downloaded_once(tmp_path, site, monkeypatch, name, source, classes):
    arrays = {"images": X[..., 0], "labels": Y}
    files = [
        saved(tmp_path / file, gzip.compress(idx_bytes(arrays[file.split("-")[1]]))) for file, _ in source.resources
    ]
    monkeypatch.setattr(source, "resources", files)
    monkeypatch.setattr(source, "mirrors", [site])
    data = read(name)
    assert np.array_equal(data.store.pixels, X[..., :1])
    assert [data.classes[label] for label in data.labels] == [classes[label] for label in Y]
    monkeypatch.setattr(source, "mirrors", [])
    assert read(name).digest == data.digest


@pytest.mark.parametrize(("name", "key"), [("cifar10", "labels"), ("cifar100", "fine_labels")])
def test_cifars(tmp_path, site, monkeypatch, name, key):
    source = getattr(datasets, name.upper())
    folder, batch = tmp_path / source.base_folder, {"data": X.transpose(0, 3, 1, 2).reshape(12, -1), key: Y.tolist()}
    for listing in ("train_list", "test_list"):
        monkeypatch.setattr(source, listing, [saved(folder / getattr(source, listing)[0][0], pickle.dumps(batch))])
    names = saved(folder / source.meta["filename"], pickle.dumps({source.meta["key"]: ["ant", "bee", "cat"]}))
    monkeypatch.setattr(source, "meta", source.meta | {"md5": names[1]})
    shutil.make_archive(tmp_path / source.filename.removesuffix(".tar.gz"), "gztar", tmp_path, source.base_folder)
    monkeypatch.setattr(source, "url", site + source.filename)
    monkeypatch.setattr(source, "tgz_md5", saved(tmp_path / source.filename)[1])
    data = read(name)
    assert (data.classes, data.labels.tolist()) == (("ant", "bee", "cat"), Y.tolist())
    assert np.array_equal(data.store.pixels, X)


def test_svhn_calls_its_tenth_class_zero(tmp_path, site, monkeypatch):
    savemat(path := tmp_path / "train_32x32.mat", {"X": X.transpose(1, 2, 3, 0), "y": np.where(Y, Y, 10)[:, None]})
    monkeypatch.setattr(datasets.SVHN, "split_list", {"train": [site + path.name, *saved(path)]})
    data = read("svhn")
    assert (data.classes, data.labels.tolist()) == ((0, 1, 2), Y.tolist())
    assert np.array_equal(data.store.pixels, X)


def test_cinic_s_valid_folder_is_the_validation_part(tmp_path):
    for seed, part in enumerate(("train", "valid", "test")):
        save_folders(tmp_path / "CINIC-10" / part, *stripes(30, seed=seed), names=("airplane", "bird", "cat"))
    data = read(tmp_path / "CINIC-10")
    assert (len(data.labels), data.split(0).scoring.tolist()) == (60, list(range(30, 60)))


@pytest.mark.parametrize(("listens", "cause"), [(False, "refused"), (True, "nothing arrived")])
def test_offline_or_stalled_a_name_fails_with_what_to_do(monkeypatch, listens, cause):
    monkeypatch.setattr(named, "_LONGEST_STALL", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        monkeypatch.setattr(datasets.MNIST, "mirrors", [f"http://127.0.0.1:{silent.getsockname()[1]}/"])
        with pytest.raises(AvidityError, match=f"Cannot download mnist .*{cause}.* give the images as"):
            read("mnist")
