import shutil
import tarfile
import unicodedata
import zipfile

import numpy as np
import pytest
from made import answers, evaluate, read, save_folders, stripes

from avidity.data import archives
from avidity.errors import AvidityError

X, Y = stripes(12)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("inner", [".", "photos", "photos/train", "train"])
def test_an_archive_reads_as_its_folder(tmp_path, kind, inner):
    folder = save_folders(tmp_path / "packed" / inner, X, Y, names=("é", "猫", "10"))
    save_folders(tmp_path / "packed" / "__MACOSX", X, Y)
    (tmp_path / "packed" / "LICENSE").write_text("CC BY")
    packed = read(shutil.make_archive(tmp_path / "data", kind, tmp_path / "packed"))
    assert (packed.digest, packed.record.notes) == (read(folder).digest, [])


def test_evaluate_and_predict_take_an_archive_whose_accents_were_written_by_a_mac(photos, photo_run, tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for path in photos.rglob("*.png"):
            archive.write(path, unicodedata.normalize("NFD", str(path.relative_to(photos))))
    assert evaluate(photo_run, str(tmp_path / "data.zip")).nll == evaluate(photo_run, str(photos)).nll
    assert np.allclose(answers(photo_run, tmp_path / "data.zip"), answers(photo_run, photos), atol=1e-5)


def test_names_and_links_lead_nowhere(tmp_path):
    save_folders(tmp_path / "in", X, Y)
    (tmp_path / "in" / "rows" / "link.png").symlink_to(tmp_path / "in" / "rows" / "000.png")
    with tarfile.open(tmp_path / "links.tar", "w") as archive:
        archive.add(tmp_path / "in", "in")
    assert "link.png: it is a link" in read(tmp_path / "links.tar").record.skipped[0]
    with zipfile.ZipFile(tmp_path / "climbs.zip", "w") as archive:
        archive.writestr("../out.png", "x")
    with pytest.raises(AvidityError, match="leads out of the archive"):
        read(tmp_path / "climbs.zip")


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_cut_off_or_oversized_archive_is_refused(tmp_path, kind, monkeypatch):
    path = tmp_path / shutil.make_archive(tmp_path / "data", kind, save_folders(tmp_path / "in", X, Y))
    with monkeypatch.context() as patch, pytest.raises(AvidityError, match="is too large at"):
        patch.setattr(archives, "MOST_UNPACKED_BYTES", 1000)
        read(path)
    whole = path.read_bytes()
    for length in range(512, 4096, 512):
        path.write_bytes(whole[:length])
        with pytest.raises(AvidityError, match="Copy it again"):
            read(path)
