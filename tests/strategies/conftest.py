import pytest
from made import save_npz, stripes


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    x, y = stripes(210, size=(8, 8), bands=1)
    path = tmp_path_factory.mktemp("data") / "data.npz"
    return save_npz(path, x_train=x[:150], y_train=y[:150], x_test=x[150:], y_test=y[150:])
